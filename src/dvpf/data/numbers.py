"""Attributes that are numbers, such as age in years, and their ranges."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dvpf.data.importers.choice import column_key
from dvpf.data.importers.text import is_number
from dvpf.data.labels import IDENTITY, MISSING, Labels, read_classes
from dvpf.data.table import Table

RANGES = 5
_LEAST_ROWS_PER_EXACT_VALUE = 4
_MOST_WHOLE_CLASSES = 20  # with this many values or fewer, a column of numbers holds classes
_MOST_FRACTIONAL_CLASSES = 10
_NAMES_A_QUANTITY = re.compile(r"(^|_)(age|years?|income|salary|height|weight|score|bmi)($|_)")
_NAMES_A_CODE = re.compile(rf"(^|_)({IDENTITY}|id|code|class|label|person|subject|speaker|user|zip)($|_)")


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN where a row has none
    is_whole: bool
    may_be_codes: bool  # whole numbers that could just as well number classes

    @property
    def has_exact_classes(self) -> bool:
        """Whether each value has the rows to be attacked as a class."""
        known = self.values[~np.isnan(self.values)]
        return self.is_whole and len(np.unique(known)) <= len(known) / _LEAST_ROWS_PER_EXACT_VALUE

    def ranges(self, count: int = RANGES) -> Labels:
        """Classes of about equal size, named by the least and the greatest value in each."""
        known = ~np.isnan(self.values)
        edges = np.unique(np.quantile(self.values[known], np.arange(1, count) / count, method="lower"))
        edges = edges[edges < self.values[known].max()]
        if not len(edges):  # nearly all rows have the greatest value
            edges = np.unique(self.values[known])[-2:-1]
        codes = np.where(known, np.searchsorted(edges, self.values), MISSING)
        inside = (self.values[codes == code] for code in range(len(edges) + 1))
        return Labels([f"{values.min():.8g} to {values.max():.8g}" for values in inside], codes)


def read_numbers(tables: Sequence[Table], name: str) -> Numbers | None:
    """None unless the column holds many different numbers and nothing else."""
    if _NAMES_A_CODE.search(column_key(name)):
        return None
    labels = read_classes(tables, name)
    if not all(is_number(text) and not re.match(r"0\d", text) for text in labels.classes):
        return None
    distinct = np.array([float(text.replace("\u2212", "-").replace(",", ".")) for text in labels.classes])
    is_whole = bool((distinct == distinct.round()).all())
    if len(np.unique(distinct)) <= (_MOST_WHOLE_CLASSES if is_whole else _MOST_FRACTIONAL_CLASSES):
        return None
    counts_up = is_whole and distinct.min() in (0, 1) and np.ptp(distinct) < 1.1 * len(distinct)
    may_be_codes = counts_up and not _NAMES_A_QUANTITY.search(column_key(name))
    return Numbers(np.append(distinct, np.nan)[labels.codes], is_whole, may_be_codes)


def read_in_ranges(tables: Sequence[Table], name: str, count: int = RANGES) -> Labels | None:
    """The column's ranges if it holds a quantity; None if it holds classes, or `count` is 0."""
    numbers = read_numbers(tables, name) if count else None
    return None if numbers is None or numbers.may_be_codes else numbers.ranges(count)
