"""Match a table of labels to the rows. A key is used wherever it is; position only where there is none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.importers.text import is_number
from dvpf.data.labels import IDENTITY, class_key
from dvpf.data.names import FILE_COLUMNS, column_key, locate, names_a_key
from dvpf.data.table import Table, file_column
from dvpf.errors import DvpfError, warn

INDEX = "the index"
_PROBED_ROWS = 200
_LEAST_DISTINCT_SHARE = 0.9  # a key with a slip in it is a key still
_ROW_NUMBER = re.compile(
    r"(row|line|position|(embedding|vector|faiss)_(row|index|idx))(_?(id|index|idx|number|no|num))?"
)
_LEAST_ROWS_TO_TELL = 12  # in fewer, any column of classes may happen to have no repeat
_LEAST_SHARE_OF_ROW_NUMBERS = 0.9


@dataclass(frozen=True)
class Column:
    name: str
    column: pa.ChunkedArray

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
        return not all(
            is_number(class_key(value)) for value in self.column[:_PROBED_ROWS].to_pylist() if value is not None
        )

    @property
    def counts_rows(self) -> bool:
        return self.name == INDEX and self.values == list(map(str, range(len(self.values))))

    @property
    def names_people(self) -> bool:
        return column_key(self.name) == IDENTITY

    @property
    def is_called_row_number(self) -> bool:
        return _ROW_NUMBER.fullmatch(column_key(self.name)) is not None

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """If it names each row by a whole number."""
        if self.is_text or not self.is_nearly_unique:
            return None
        are_whole = all(value.isascii() and value.isdecimal() and len(value) < 19 for value in self.values)
        return np.array(self.values, np.int64) if are_whole else None


@dataclass(frozen=True)
class Match:
    how: str
    rows: np.ndarray  # for each row, its label row or -1
    mine: Column
    owner: str | None = None  # the label column that names several rows at once by the start of their names

    @property
    def share(self) -> float:
        return float((self.rows >= 0).mean())


def plain_columns(table: Table) -> list[Column]:
    found = [
        Column(name, column)
        for name, column in table.columns.items()
        if not pa.types.is_nested(column.type)
        and not pa.types.is_null(column.type)
        and not pa.types.is_float16(column.type)
    ]
    return found if table.index is None else [*found, Column(INDEX, pa.chunked_array([table.index]))]


def _match(mine: Column, theirs: Column, source: str) -> Match:
    position = {value: row for row, value in enumerate(theirs.values) if value}
    rows = np.array([position.get(value, -1) for value in mine.values])
    is_text = mine.is_text or theirs.is_text
    repeats_a_key = len(position) < len(theirs.values) and (is_text or (rows >= 0).mean() > 0.5)
    if repeats_a_key or (is_text and (rows < 0).any()):
        rows = locate(mine.values, theirs.values, source)  # stems against file names, or paths of different depth
    how = (
        f"by {mine.name}"
        if mine.name == theirs.name
        else f"by {mine.name} and the labels' {theirs.name.removeprefix('the ')}"
    )
    return Match(how, rows, mine)


def _match_starts(mine: Column, theirs: Column) -> Match:
    """Kaldi and VoxCeleb begin an utterance's name, or one of its folders, with its speaker."""
    position = {value: row for row, value in enumerate(theirs.values) if value}

    def owner(name: str) -> int:
        *folders, last = re.split(r"[/\\]", name)
        starts = [last[: end.start()] for end in re.finditer(r"[-_.]", last)]
        return next((position[part] for part in [*folders, *reversed(starts)] if part in position), -1)

    how = f"by the start of {mine.name} and the labels' {theirs.name}"
    return Match(how, np.array([owner(name) for name in mine.values]), mine, theirs.name)


def _may_correspond(mine: Column, theirs: Column, is_longer: bool) -> bool:
    """Small numbers coincide by accident, so they must name each row on both sides, or be called a person's."""
    names_rows = mine.is_text or mine.is_nearly_unique or (is_longer and (mine.names_people or theirs.names_people))
    return names_rows and theirs.is_nearly_unique and not theirs.counts_rows and not mine.counts_rows


def _candidates(table: Table, labels: Table) -> Iterator[list[Match]]:
    """Matches by columns of one name, of different names, by the two indexes, and last by how names begin."""
    theirs = plain_columns(labels)
    pairs = [(a, b) for a in plain_columns(table) for b in theirs]
    alike = [(a, b) for a, b in pairs if column_key(a.name) == column_key(b.name)]
    same = [_match(a, b, labels.name) for a, b in alike if b.is_unique and a.name != INDEX]
    yield [match for match in same if match.share > 0]
    others = [
        _match(a, b, labels.name)
        for a, b in pairs
        if column_key(a.name) != column_key(b.name) and _may_correspond(a, b, len(table) > len(labels))
    ]
    yield [match for match in others if match.share > 0.5]
    by_index = [
        _match(a, b, labels.name) for a, b in pairs if a.name == INDEX and a.is_unique and b.is_unique and not b.is_text
    ]
    yield [match for match in by_index if match.share == 1]
    by_start = [
        _match_starts(a, b)
        for a, b in pairs
        if a.is_text and b.is_unique and (b.names_people or (b.is_text and len(table) != len(labels)))
    ]
    yield [match for match in by_start if match.share > 0.5]
    yield same
    yield _by_row_numbers(table, labels)


def _counted(table: Table, first: int) -> Column:
    return Column("the row number", pa.chunked_array([np.arange(first, first + len(table))]))


def _by_row_numbers(table: Table, labels: Table) -> list[Match]:
    """A column called `row` on one side counts the rows of the other, from 0 or from 1."""
    for side, other in ((labels, table), (table, labels)):
        for column in plain_columns(side):
            if not column.is_called_row_number or column.numbers is None:
                continue
            counted = _counted(other, min(int(column.numbers.min()), 1))
            match = _match(counted, column, labels.name) if side is labels else _match(column, counted, labels.name)
            if match.share > 0.5:
                return [match]
    return []


def match_by_key(table: Table, labels: Table) -> Match | None:
    mine = file_column(table)
    theirs = file_column(labels)
    if mine is not None and theirs is not None:
        wanted = [str(name) for name in table.column(mine).to_pylist()]
        present = [str(name) for name in labels.column(theirs).to_pylist()]
        return Match("by file name", locate(wanted, present, labels.name), Column(mine, table.column(mine)))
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


def _is_shuffled(column: Column) -> bool:
    return column.numbers is not None and bool((np.diff(column.numbers) < 0).any())


def _names_rows(column: Column) -> bool:
    is_key = column.is_text or names_a_key(column.name) or (len(column.column) >= 100 and _is_shuffled(column))
    return column.is_nearly_unique and not column.counts_rows and is_key


def _check_row_numbers(table: Table, labels: Table) -> None:
    """Row numbers out of order mean that the labels were shuffled: alone, or together with the rows."""
    for column in filter(_is_shuffled, plain_columns(labels)):
        is_key = names_a_key(column.name) or len(table) >= _LEAST_ROWS_TO_TELL
        share = np.isin(column.numbers, np.arange(len(table) + 1)).mean()  # type: ignore[arg-type]
        counts_these_rows = is_key and share >= _LEAST_SHARE_OF_ROW_NUMBERS
        if counts_these_rows and Path(labels.name).is_file():
            raise DvpfError(
                f"{labels.name} has shuffled row numbers ({column.name}), and {table.name} has no key to match them "
                "to. If they count its rows, call that column 'row'. If the two files are in the same order, drop it."
            )
        if counts_these_rows or column.name == INDEX:
            warn(
                f"{column.name.capitalize()} of {labels.name} is shuffled, and {table.name} has nothing to match it "
                "to, so they are joined by position. That is right only if both were shuffled together; otherwise "
                "sort the labels by it."
            )


def _check_position(table: Table, labels: Table) -> None:
    """Refuse to go by position where anything shows the two to be in different orders, or to have been meant not to."""
    mine = plain_columns(table)
    theirs = plain_columns(labels)
    shared = [(a, b) for a in mine for b in theirs if column_key(a.name) == column_key(b.name) and a.name != INDEX]
    for a, b in shared:
        if a.values != b.values:
            raise DvpfError(
                f"{table.name} and {labels.name} disagree in column {a.name!r}, so their rows cannot be matched. "
                "Give both a column that identifies each row, or rename that one."
            )
    if len(labels) != len(table):
        raise DvpfError(
            f"{labels.name} has {len(labels)} rows of labels for the {len(table)} rows of {table.name}. "
            "Give one row per vector, in the same order, or give both a column that identifies each row."
        )
    named = [list(filter(_names_rows, side)) for side in (mine, theirs)]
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
    match = match_by_key(table, labels)
    columns = labels.columns
    if match is None:
        _check_position(table, labels)
    else:
        if (match.rows < 0).all() if partial else (match.rows < 0).any():
            row = int(np.argmax(match.rows < 0))
            raise DvpfError(
                f"{labels.name} has no row for {match.mine.column[row].as_py()!r} ({table.place(row)}). Add it there."
            )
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
