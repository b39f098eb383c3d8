"""Match a table of labels to the rows. A key is used wherever it is; position only where there is none."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.file_names import FILE_COLUMNS
from dvpf.data.importers.choice import column_key
from dvpf.data.join_keys import INDEX, Column, match_by_key, names_a_key, plain_columns
from dvpf.data.labels import IDENTITY
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn

_LEAST_ROWS_TO_TELL = 12  # in fewer, any column of classes may happen to have no repeat
_LEAST_SHARE_OF_ROW_NUMBERS = 0.9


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
