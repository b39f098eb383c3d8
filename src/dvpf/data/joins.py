"""Match a table of labels to the rows. A key is used wherever it is; position only where there is none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.file_names import FILE_COLUMNS, file_column, locate
from dvpf.data.formats.text import is_number
from dvpf.data.formats.vectors import column_key
from dvpf.data.labels import class_key
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn

_INDEX = "the index"
_PROBED_ROWS = 200
_LEAST_ROWS_TO_TELL = 12  # in fewer, any column of classes may happen to have no repeat


@dataclass(frozen=True)
class _Column:
    name: str
    column: pa.ChunkedArray

    @cached_property
    def values(self) -> list[str]:
        return [class_key(value) for value in self.column.to_pylist()]

    @cached_property
    def is_unique(self) -> bool:
        # Most columns show a repeat in their first rows, which spares reading the rest.
        return all(len(part.unique()) == len(part) for part in (self.column[:_PROBED_ROWS], self.column))

    @cached_property
    def is_text(self) -> bool:
        return not all(
            is_number(class_key(value)) for value in self.column[:_PROBED_ROWS].to_pylist() if value is not None
        )

    @property
    def counts_rows(self) -> bool:
        return self.name == _INDEX and self.values == list(map(str, range(len(self.values))))


@dataclass(frozen=True)
class _Match:
    how: str
    rows: np.ndarray  # for each row, its label row or -1
    mine: _Column


def _columns(table: Table) -> list[_Column]:
    found = [
        _Column(name, column)
        for name, column in table.columns.items()
        if not pa.types.is_nested(column.type)
        and not pa.types.is_null(column.type)
        and not pa.types.is_float16(column.type)
    ]
    return found if table.index is None else [*found, _Column(_INDEX, pa.chunked_array([table.index]))]


def _match(mine: _Column, theirs: _Column, source: str) -> _Match:
    position = {value: row for row, value in enumerate(theirs.values) if value}
    rows = np.array([position.get(value, -1) for value in mine.values])
    if len(position) < len(theirs.values) or ((rows < 0).any() and (mine.is_text or theirs.is_text)):
        rows = locate(mine.values, theirs.values, source)  # stems against file names, or paths of different depth
    how = (
        f"by {mine.name}"
        if mine.name == theirs.name
        else f"by {mine.name} and the labels' {theirs.name.removeprefix('the ')}"
    )
    return _Match(how, rows, mine)


def _may_correspond(mine: _Column, theirs: _Column) -> bool:
    """Small numbers coincide by accident, so they must name each row on both sides, and not merely count."""
    return theirs.is_unique and not theirs.counts_rows and (mine.is_text or mine.is_unique)


def _candidates(table: Table, labels: Table) -> Iterator[list[_Match]]:
    """Matches by columns of one name, then of different names, and last by the two indexes."""
    pairs = [(mine, theirs) for mine in _columns(table) for theirs in _columns(labels)]
    alike = [(a, b) for a, b in pairs if column_key(a.name) == column_key(b.name)]
    yield [_match(a, b, labels.name) for a, b in alike if b.is_unique and a.name != _INDEX]
    others = [
        _match(a, b, labels.name)
        for a, b in pairs
        if column_key(a.name) != column_key(b.name) and _may_correspond(a, b) and not a.counts_rows
    ]
    yield [match for match in others if (match.rows >= 0).mean() > (0.5 if match.mine.is_text else 1 - 1e-12)]
    by_index = [
        _match(a, b, labels.name)
        for a, b in pairs
        if a.name == _INDEX and a.is_unique and b.is_unique and not b.is_text
    ]
    yield [match for match in by_index if (match.rows >= 0).all()]


def _by_key(table: Table, labels: Table) -> _Match | None:
    mine, theirs = file_column(table), file_column(labels)
    if mine is not None and theirs is not None:
        names = (
            [str(name) for name in side.column(name).to_pylist()] for side, name in ((table, mine), (labels, theirs))
        )
        return _Match("by file name", locate(next(names), next(names), labels.name), _Column(mine, table.column(mine)))
    for matches in filter(None, _candidates(table, labels)):
        best = max(matches, key=lambda match: (match.rows >= 0).sum())
        for other in matches:
            if (other.rows >= 0).all() and not np.array_equal(other.rows, best.rows):
                raise DvpfError(
                    f"{labels.name} matches {table.name} one way {best.how} and another way {other.how}. "
                    "Keep only the right key in the label file."
                )
        return best
    return None


def _check_position(table: Table, labels: Table) -> None:
    """Refuse to go by position where anything shows the two to be in different orders, or to have been meant not to."""
    mine, theirs = _columns(table), _columns(labels)
    shared = [(a, b) for a in mine for b in theirs if column_key(a.name) == column_key(b.name) and a.name != _INDEX]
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
    named = [
        [c for c in side if c.is_unique and not c.counts_rows and (c.is_text or names_a_key(c.name))]
        for side in (mine, theirs)
    ]
    if all(named) and len(table) >= _LEAST_ROWS_TO_TELL:
        a, b = named[0][0], named[1][0]
        raise DvpfError(
            f"{table.name} names its rows like {a.values[0]!r} ({a.name}) and {labels.name} like {b.values[0]!r} "
            f"({b.name}), and the two do not match. Make them match or, if the order is the same, drop that "
            "label column."
        )
    if labels.index is not None and (np.diff(labels.index) < 0).any():
        warn(
            f"The index of {labels.name} is shuffled, and {table.name} has nothing to match it to, so they are joined "
            "by position. That is right only if both were shuffled together; otherwise sort the labels by their index."
        )


def names_a_key(name: str) -> bool:
    return column_key(name).split("_")[-1] in ("id", "key", "index")


def join_labels(table: Table, labels: Table, *, partial: bool = False) -> Table:
    """Add the label table's columns. With `partial`, some rows may have no label row."""
    match = _by_key(table, labels)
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
        columns = {name: column.take(pa.array(match.rows, mask=match.rows < 0)) for name, column in columns.items()}
    kept = {name: c for name, c in table.columns.items() if name in FILE_COLUMNS or not labels.find(name)}
    joined = f"{Path(labels.name).name} to {Path(table.name).name}: {'by position' if match is None else match.how}"
    return replace(table, columns={**columns, **kept}, joins=(*table.joins, joined))
