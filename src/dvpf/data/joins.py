"""Join a table of labels to the rows: by a key wherever there is one, and by position only where there is none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.importers.text import is_count, is_number
from dvpf.data.labels import IDENTITY, class_key
from dvpf.data.names import FILE_COLUMNS, column_key, locate, names_a_key
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn

_INDEX = "the index"
_PROBED_ROWS = 200
_LEAST_DISTINCT_SHARE = 0.9  # a key with a slip in it is a key still
_ROW_NUMBER = r"(row|line|position|(embedding|vector|faiss)_(row|index|idx))(_?(id|index|idx|number|no|num))?"
_LEAST_ROWS_TO_TELL = 12  # in fewer, any column of classes may happen to have no repeat
_LEAST_SHARE_OF_ROW_NUMBERS = 0.9


@dataclass(frozen=True)
class _Column:
    """A column that may be a key."""

    name: str
    column: pa.ChunkedArray

    @property
    def key(self) -> str:
        return column_key(self.name)

    @cached_property
    def values(self) -> list[str]:
        return [class_key(value) for value in self.column.to_pylist()]

    def _has_distinct(self, share: float) -> bool:
        # Most columns show repeats in their first rows, which spares reading the rest.
        return all(len(part.unique()) >= share * len(part) for part in (self.column[:_PROBED_ROWS], self.column))

    @cached_property
    def is_unique(self) -> bool:
        return self._has_distinct(1)

    @cached_property
    def is_nearly_unique(self) -> bool:
        return self._has_distinct(_LEAST_DISTINCT_SHARE)

    @cached_property
    def is_text(self) -> bool:
        head = self.column[:_PROBED_ROWS].drop_null().to_pylist()
        return not all(is_number(class_key(value)) for value in head)

    @property
    def counts_rows(self) -> bool:
        """Whether it is an index that only counts from 0."""
        return self.name == _INDEX and self.values == list(map(str, range(len(self.values))))

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The values, if they name each row by a whole number."""
        if self.is_text or not self.is_nearly_unique or not all(map(is_count, self.values)):
            return None
        return np.array(self.values, np.int64)

    @property
    def is_shuffled(self) -> bool:
        return self.numbers is not None and bool((np.diff(self.numbers) < 0).any())

    @property
    def names_rows(self) -> bool:
        """Whether it seems meant to tell the rows apart."""
        is_key = self.is_text or names_a_key(self.name) or (len(self.column) >= 100 and self.is_shuffled)
        return self.is_nearly_unique and not self.counts_rows and is_key


@dataclass(frozen=True)
class _Match:
    how: str
    rows: np.ndarray  # for each row, its label row or -1
    mine: _Column
    owner: str | None = None  # the label column that names several rows at once by the start of their names

    @property
    def share(self) -> float:
        return float((self.rows >= 0).mean())


def _plain_columns(table: Table) -> list[_Column]:
    unusable = pa.types.is_nested, pa.types.is_null, pa.types.is_float16
    columns = [_Column(name, column) for name, column in table.columns.items()]
    found = [one for one in columns if not any(is_kind(one.column.type) for is_kind in unusable)]
    return found if table.index is None else [*found, _Column(_INDEX, pa.chunked_array([table.index]))]


def _match(mine: _Column, theirs: _Column, source: str) -> _Match:
    position = {value: row for row, value in enumerate(theirs.values) if value}
    rows = np.array([position.get(value, -1) for value in mine.values])
    is_text = mine.is_text or theirs.is_text
    repeats_a_key = len(position) < len(theirs.values) and (is_text or (rows >= 0).mean() > 0.5)
    if repeats_a_key or (is_text and (rows < 0).any()):
        rows = locate(mine.values, theirs.values, source)  # stems against file names, or paths of different depth
    other = "" if mine.name == theirs.name else f" and the labels' {theirs.name.removeprefix('the ')}"
    return _Match(f"by {mine.name}{other}", rows, mine)


def _match_starts(mine: _Column, theirs: _Column) -> _Match:
    """Match names by their start or by a folder, where Kaldi and VoxCeleb put an utterance's speaker."""
    position = {value: row for row, value in enumerate(theirs.values) if value}

    def owner(name: str) -> int:
        *folders, last = re.split(r"[/\\]", name)
        starts = [last[: end.start()] for end in re.finditer(r"[-_.]", last)]
        return next((position[part] for part in [*folders, *reversed(starts)] if part in position), -1)

    how = f"by the start of {mine.name} and the labels' {theirs.name}"
    return _Match(how, np.array([owner(name) for name in mine.values]), mine, theirs.name)


def _may_correspond(mine: _Column, theirs: _Column, is_longer: bool) -> bool:
    """Whether columns of different names may be one key. Small numbers, which coincide by accident, must name rows."""
    names_rows = mine.is_text or mine.is_nearly_unique or (is_longer and IDENTITY in (mine.key, theirs.key))
    return names_rows and theirs.is_nearly_unique and not theirs.counts_rows and not mine.counts_rows


def _candidates(table: Table, labels: Table) -> Iterator[list[_Match]]:
    """Yield the matches of each kind, the surest kind first."""
    pairs = list(product(_plain_columns(table), _plain_columns(labels)))
    by_name = [_match(a, b, labels.name) for a, b in pairs if a.key == b.key and b.is_unique and a.name != _INDEX]
    yield [match for match in by_name if match.share > 0]
    unlike = [(a, b) for a, b in pairs if a.key != b.key and _may_correspond(a, b, len(table) > len(labels))]
    yield [match for a, b in unlike if (match := _match(a, b, labels.name)).share > 0.5]
    indexes = [(a, b) for a, b in pairs if a.name == _INDEX and a.is_unique and b.is_unique and not b.is_text]
    yield [match for a, b in indexes if (match := _match(a, b, labels.name)).share == 1]
    owners = [(a, b) for a, b in pairs if b.key == IDENTITY or (b.is_text and len(table) != len(labels))]
    yield [match for a, b in owners if a.is_text and b.is_unique and (match := _match_starts(a, b)).share > 0.5]
    yield by_name
    yield _by_row_numbers(table, labels)


def _by_row_numbers(table: Table, labels: Table) -> list[_Match]:
    """Match by a column called `row` on one side, which counts the rows of the other from 0 or from 1."""
    for side, other in ((labels, table), (table, labels)):
        for column in _plain_columns(side):
            if not re.fullmatch(_ROW_NUMBER, column.key) or column.numbers is None:
                continue
            first = min(int(column.numbers.min()), 1)
            counted = _Column("the row number", pa.chunked_array([first + np.arange(len(other))]))
            match = _match(counted, column, labels.name) if side is labels else _match(column, counted, labels.name)
            if match.share > 0.5:
                return [match]
    return []


def _match_by_key(table: Table, labels: Table) -> _Match | None:
    if (name := table.file_column) and labels.file_column:
        rows = locate(table.files(), labels.files(), labels.name)
        return _Match("by file name", rows, _Column(name, table.column(name)))
    for matches in filter(None, _candidates(table, labels)):
        best = max(matches, key=lambda match: match.share)
        for other in matches:
            if other.share == 1 and not np.array_equal(other.rows, best.rows):
                raise DvpfError(
                    f"{labels.name} matches {table.name} one way {best.how} and another way {other.how}. "
                    "Keep only the right key in the label file."
                )
        return best
    return None


def _check_row_numbers(table: Table, labels: Table) -> None:
    """Refuse or doubt row numbers out of order: the labels were shuffled, alone or together with the rows."""
    for column in (column for column in _plain_columns(labels) if column.is_shuffled):
        is_key = names_a_key(column.name) or len(table) >= _LEAST_ROWS_TO_TELL
        share = np.isin(column.numbers, np.arange(len(table) + 1)).mean()  # type: ignore[arg-type]
        counts_these_rows = is_key and share >= _LEAST_SHARE_OF_ROW_NUMBERS
        if counts_these_rows and Path(labels.name).is_file():
            raise DvpfError(
                f"{labels.name} has shuffled row numbers ({column.name}), and {table.name} has no key to match them "
                "to. If they count its rows, call that column 'row'. If the two files are in the same order, drop it."
            )
        if counts_these_rows or column.name == _INDEX:
            warn(
                f"{column.name.capitalize()} of {labels.name} is shuffled, and {table.name} has nothing to match it "
                "to, so they are joined by position. That is right only if both were shuffled together; otherwise "
                "sort the labels by it."
            )


def _check_position(table: Table, labels: Table) -> None:
    """Refuse to go by position where anything shows the two to be in different orders, or to have been meant not to."""
    mine = _plain_columns(table)
    theirs = _plain_columns(labels)
    for a, b in product(mine, theirs):
        if a.key == b.key and a.name != _INDEX and a.values != b.values:
            raise DvpfError(
                f"{table.name} and {labels.name} disagree in column {a.name!r}, so their rows cannot be matched. "
                "Give both a column that identifies each row, or rename that one."
            )
    if len(labels) != len(table):
        raise DvpfError(
            f"{labels.name} has {len(labels)} rows of labels for the {len(table)} rows of {table.name}. "
            "Give one row per vector, in the same order, or give both a column that identifies each row."
        )
    named = [[column for column in side if column.names_rows] for side in (mine, theirs)]
    if all(named) and len(table) >= _LEAST_ROWS_TO_TELL:
        a, b = named[0][0], named[1][0]
        raise DvpfError(
            f"{table.name} names its rows like {a.values[0]!r} ({a.name}) and {labels.name} like {b.values[0]!r} "
            f"({b.name}), and the two do not match. Make them match or, if the order is the same, drop that "
            "label column."
        )
    _check_row_numbers(table, labels)


def join_labels(table: Table, labels: Table, *, partial: bool = False) -> Table:
    """Add the label table's columns. With `partial`, some rows may have no label row."""
    match = _match_by_key(table, labels)
    columns = labels.columns
    if match is None:
        _check_position(table, labels)
    else:
        if (match.rows < 0).all() if partial else (match.rows < 0).any():
            row = int(np.argmax(match.rows < 0))
            key = match.mine.column[row].as_py()
            raise DvpfError(f"{labels.name} has no row for {key!r} ({table.place(row)}). Add it there.")
        if match.mine.counts_rows and (np.diff(match.rows) != 1).any():
            warn(
                f"{labels.name} was matched to the row numbers of {table.name}, {match.how}. If the two were "
                "in the same order already, reset the labels' index."
            )
        if match.owner and not (table.find(IDENTITY) or labels.find(IDENTITY)):
            warn(f"If {match.owner!r} in {labels.name} names people, give it as --identity to split by person.")
        columns = {name: column.take(pa.array(match.rows, mask=match.rows < 0)) for name, column in columns.items()}
    kept = {name: c for name, c in table.columns.items() if name in FILE_COLUMNS or not labels.find(name)}
    joined = f"{Path(labels.name).name} to {Path(table.name).name}: {'by position' if match is None else match.how}"
    return replace(table, columns={**columns, **kept}, joins=(*table.joins, joined))
