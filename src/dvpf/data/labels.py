"""Read a column as classes, forgiving letter case and stray spaces, or as numbers such as age in years."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dvpf.data.importers.text import is_number, to_number
from dvpf.data.names import column_key, natural_order
from dvpf.data.table import Table, with_spans
from dvpf.errors import DvpfError, listing, warn
from dvpf_gallery.identities import stands_for_unknown

MISSING = -1
IDENTITY = "identity"
# What the face detector adds to a table. None of it is a label.
FACE_COLUMNS = ("face_left", "face_top", "face_width", "face_height", "face_score", "photo_turn", "face_count")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = re.compile(r"(\d{1,2})-([a-z]{3})|([a-z]{3})-(\d{1,2})", re.IGNORECASE)
_MANY_CLASSES = 50
_LEAST_NEGATIVE_VALUES = 4  # fewer are taken for codes
MAYBE_MISSING = {"None", "NA"}  # what Python and R write for a gap, and yet each may be a class
_COUNT_AS_MISSING = "a blank, NaN, 'Unknown' and a negative code such as -1 count as missing"
RANGES = 5
_LEAST_ROWS_PER_EXACT_VALUE = 4
_MOST_WHOLE_CLASSES = 20  # with this many values or fewer, a column of numbers holds classes
_MOST_FRACTIONAL_CLASSES = 10
_NAMES_A_QUANTITY = re.compile(r"(^|_)(age|years?|income|salary|height|weight|score|bmi)($|_)")
_NAMES_A_CODE = re.compile(rf"(^|_)({IDENTITY}|id|code|class|label|person|subject|speaker|user|zip)($|_)")
MAX_CLASSES = 20_000


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    codes: np.ndarray  # int64, MISSING where a row has no label

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes != MISSING], minlength=len(self.classes))


def plain_text(value: object) -> str:
    """Return a cell as text with single spaces, or "" for a gap."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = "" if value is None or value != value else " ".join(unicodedata.normalize("NFKC", str(value)).split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)  # pandas writes 1 as 1.0 once a column has a gap


def class_key(value: object) -> str:
    """Return the spelling by which classes match."""
    text = plain_text(value).casefold()
    return text.removesuffix(".") or text


def _undo_dates(texts: list[str], where: str) -> list[str]:
    """Turn 03-Sep back into the range 3-9, if other ranges in the column show that a spreadsheet changed it."""
    if not any(re.fullmatch(r"\d+-\d+", text) for text in texts):
        return texts
    mended = {}
    for text in texts:
        if (date := _DATE.fullmatch(text)) and (month := (date[2] or date[3]).lower()) in _MONTHS:
            low, high = sorted([int(date[1] or date[4]), _MONTHS.index(month) + 1])
            mended[text] = f"{low}-{high}"
    if mended:
        readings = ", ".join(f"{date!r} as {span!r}" for date, span in mended.items())
        warn(f"{where}: a spreadsheet turned ranges into dates; reading {readings}.")
    return [mended.get(text, text) for text in texts]


def _codes_for_unknown(texts: set[str], of_people: bool) -> set[str]:
    """Return the texts that stand for a gap, as -9 does in surveys. In ±1 and on a scale, negatives are values."""
    unknown = set(filter(stands_for_unknown, texts))
    if of_people:
        return unknown | (texts & MAYBE_MISSING)
    signed = {text: text.replace("\u2212", "-") for text in texts}
    negative = {text for text, number in signed.items() if number.startswith("-") and is_number(number)}
    others = {text.removeprefix("+") for text in texts - negative - unknown - {""}}
    sizes = {signed[text][1:] for text in negative}
    has_fractions = not all(map(str.isdigit, sizes))
    is_scale = has_fractions or len(sizes) >= _LEAST_NEGATIVE_VALUES or ("2" in sizes and {"0", "2"} <= others)
    if is_scale or (len(sizes) == 1 and others <= sizes):
        return unknown - negative
    return unknown | negative


def _distinct_texts(table: Table, name: str) -> tuple[list[str], np.ndarray]:
    """Return the column's distinct values as text, and each row's position among them."""
    column = table.column(name) if table.find(name) else pa.chunked_array([pa.nulls(len(table))])
    if pa.types.is_nested(column.type):
        raise DvpfError(f"{table.name}: column {name!r} holds lists. Give one class per row.")
    column = column.cast(pa.string()) if pa.types.is_null(column.type) else column
    column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    encoded = pc.dictionary_encode(column.combine_chunks(), null_encoding="encode")
    texts = [plain_text(value) for value in encoded.dictionary.to_pylist()]
    return _undo_dates(texts, f"{table.name}, column {name!r}"), encoded.indices.to_numpy()


def read_classes(tables: Sequence[Table], name: str, known: Sequence[str] = (), *, of_people: bool = False) -> Labels:
    """Read a column's classes over all the tables. `known` classes keep their place; a table may lack the column."""
    if not any(table.find(name) for table in tables):
        tables[0].column(name)  # which refuses it, and lists the columns
    encoded = [_distinct_texts(table, name) for table in tables]
    present = {*known, *(text for texts, _ in encoded for text in texts)}
    unknown = _codes_for_unknown(present, of_people) - set(known)
    encoded = [(["" if text in unknown else text for text in texts], indices) for texts, indices in encoded]
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for texts, indices in encoded:
        for text, count in zip(texts, np.bincount(indices), strict=True):
            spellings[class_key(text)][text] += int(count)
    new = sorted(set(spellings) - {"", *map(class_key, known)}, key=natural_order)
    classes = [*known, *(spellings[key].most_common(1)[0][0] for key in new)]
    code = {class_key(text): number for number, text in enumerate(classes)}
    codes = [np.array([code.get(class_key(t), MISSING) for t in texts])[indices] for texts, indices in encoded]
    return Labels(classes, np.concatenate(codes).astype(np.int64))


def require_complete(tables: Sequence[Table], name: str, labels: Labels) -> None:
    for span, table in with_spans(tables):
        gaps = np.flatnonzero(labels.codes[span] == MISSING)
        if len(gaps) and table.find(name):
            raise DvpfError(
                f"{table.place(int(gaps[0]))}: the label in column {name!r} is missing ({len(gaps):,} such rows; "
                f"{_COUNT_AS_MISSING}). Fill those in, drop the rows, or rename a class that is real."
            )


def missing_labels(tables: Sequence[Table], name: str, labels: Labels, consequence: str) -> list[str]:
    """Return warnings about rows that lack the label, among the tables that have its column."""
    has_column = np.repeat([bool(table.find(name)) for table in tables], list(map(len, tables)))
    found = []
    if count := (labels.codes[has_column] == MISSING).sum():
        found.append(f"{count:,} of {has_column.sum():,} rows have no {name}; {_COUNT_AS_MISSING}. {consequence}")
    if doubtful := sorted(MAYBE_MISSING.intersection(labels.classes)):
        found.append(f"{listing(doubtful)} is read as a class of {name}. If it stands for a gap, blank those cells.")
    return found


def check_named_alike(tables: Sequence[Table], name: str, labels: Labels) -> None:
    """Refuse or doubt sources that name their classes differently. 'Male' and 'Man' would be two classes."""
    parts = [labels.codes[span] for span, _ in with_spans(tables)]
    classes = [{labels.classes[code] for code in np.unique(codes[codes != MISSING])} for codes in parts]
    for (first, one), (second, other) in combinations(zip(tables, classes, strict=True), 2):
        if not (1 < len(one) <= _MANY_CLASSES and 1 < len(other) <= _MANY_CLASSES and one - other and other - one):
            continue
        found = (
            f"Column {name!r} has {listing(sorted(one - other), 4)} only in {first.name}, and "
            f"{listing(sorted(other - one), 4)} only in {second.name}."
        )
        if not one & other:
            raise DvpfError(f"{found} Give each class one name. If they are all different classes, join the tables.")
        warn(f"{found} If those name the same classes, give each class one name.")


def read_attribute(
    tables: Sequence[Table], name: str, known: Sequence[str] = (), *, may_have_gaps: bool = False
) -> Labels:
    """Read a column to hide or to keep, and refuse one whose classes cannot be learnt."""
    labels = read_classes(tables, name, known)
    if not may_have_gaps:
        require_complete(tables, name, labels)
    where = f"{tables[0].name}: column {name!r}"
    classes = labels.classes
    counts = labels.counts()
    if (counts > 0).sum() < 2:
        only = listing(np.array(classes)[counts > 0])
        gaps = f" ({_COUNT_AS_MISSING})" * bool((labels.codes == MISSING).any())
        raise DvpfError(f"{where} has only one class, {only}{gaps}. Give rows of at least two classes.")
    fractions = sum(is_number(text) and not text.lstrip("+-").isdigit() for text in classes)
    if fractions > _MANY_CLASSES or (fractions > 10 and counts.sum() < 2 * len(classes)):
        raise DvpfError(
            f"{where} is continuous ({len(classes):,} values). Cut it into a few ranges, as `dvpf train --bins 5` does."
        )
    if counts[counts > 1].sum() < counts.sum() / 4:
        raise DvpfError(
            f"{where} looks like a row id: {len(classes):,} values in {counts.sum():,} rows. "
            "Choose a column whose classes each have several rows."
        )
    if len(classes) > MAX_CLASSES:
        raise DvpfError(f"{where} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge or drop some.")
    return labels


def read_identities(tables: Sequence[Table], name: str | None = None) -> np.ndarray | None:
    """Return a number per person, MISSING where unknown, or None if the default column is absent."""
    if name is None and not any(table.find(IDENTITY) for table in tables):
        return None
    name = name or IDENTITY
    people = read_classes(tables, name, of_people=True)
    for message in missing_labels(tables, name, people, "Each such row counts as a person of its own."):
        warn(message)
    columns = [table.column(name) for table in tables if table.find(name)]
    spellings = {plain_text(value) for column in columns for value in column.unique().to_pylist()}
    if merged := spellings - {"", *people.classes} - _codes_for_unknown(spellings, of_people=True):
        warn(f"Column {name!r}: {listing(sorted(merged), 3)} each count as the person whose name differs only in case.")
    return people.codes


def person_column(sensitive: Sequence[str], identity: str | None) -> str | None:
    """Return the sensitive column that names people, if one does."""
    return next((name for name in sensitive if column_key(name) == column_key(identity or IDENTITY)), None)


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
        """Return classes of about equal size, named by the least and the greatest value in each."""
        known = ~np.isnan(self.values)
        edges = np.unique(np.quantile(self.values[known], np.arange(1, count) / count, method="lower"))
        edges = edges[edges < self.values[known].max()]
        if not len(edges):  # nearly all rows have the greatest value
            edges = np.unique(self.values[known])[-2:-1]
        codes = np.where(known, np.searchsorted(edges, self.values), MISSING)
        inside = (self.values[codes == code] for code in range(len(edges) + 1))
        return Labels([f"{values.min():.8g} to {values.max():.8g}" for values in inside], codes)


def read_numbers(tables: Sequence[Table], name: str) -> Numbers | None:
    """Read the column as numbers, or return None unless it holds many different ones and nothing else."""
    if _NAMES_A_CODE.search(column_key(name)):
        return None
    labels = read_classes(tables, name)
    if not all(is_number(text) and not re.match(r"0\d", text) for text in labels.classes):
        return None
    distinct = np.array([to_number(text) for text in labels.classes])
    is_whole = bool((distinct == distinct.round()).all())
    if len(np.unique(distinct)) <= (_MOST_WHOLE_CLASSES if is_whole else _MOST_FRACTIONAL_CLASSES):
        return None
    counts_up = is_whole and distinct.min() in (0, 1) and np.ptp(distinct) < 1.1 * len(distinct)
    may_be_codes = counts_up and not _NAMES_A_QUANTITY.search(column_key(name))
    return Numbers(np.append(distinct, np.nan)[labels.codes], is_whole, may_be_codes)


def read_in_ranges(tables: Sequence[Table], name: str, count: int = RANGES) -> Labels | None:
    """Return the column's ranges if it holds a quantity, or None if it holds classes or `count` is 0."""
    numbers = read_numbers(tables, name) if count else None
    return None if numbers is None or numbers.may_be_codes else numbers.ranges(count)
