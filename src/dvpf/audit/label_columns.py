"""Which columns hold labels, where the user has not said."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dvpf.data.importers.text import is_number
from dvpf.data.labels import FACE_COLUMNS, MISSING, Labels, plain_text, read_classes, read_in_ranges
from dvpf.data.names import column_key
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError, listing

_FIRST_ROWS = 1000
_SPLIT_COLUMNS = ("split", "partition", "subset", "fold")
_LEAST_DISTINCT_IN_AN_ID = 0.9
_MOST_CLASSES = 120  # enough for ages in years; a column with more is likelier to name people
_LEAST_ROWS_PER_CLASS = 10
MOST_OTHER_COLUMNS = 5
_MOST_OTHER_CLASSES = 20


def _candidates(table: Table, taken: Sequence[str]) -> list[str]:
    """Return the columns of plain values, apart from those that are taken and those that dvpf adds."""
    spoken_for = {table.find(name) for name in taken}
    return [
        name
        for name, column in table.columns.items()
        if name not in spoken_for
        and name not in FACE_COLUMNS
        and not name.startswith("\0")
        and not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type))
    ]


def _is_row_id(table: Table, name: str) -> bool:
    """Say whether a column only tells rows apart, as file names do."""
    first = table.columns[name].drop_null()[:_FIRST_ROWS]
    if len(first.unique()) <= _LEAST_DISTINCT_IN_AN_ID * len(first):
        return False
    return not (is_number(plain_text(first[0].as_py())) and read_in_ranges([table], name) is not None)


def label_columns(tables: Sequence[Table], taken: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the columns to attack for a mechanism that names no attribute, and why each other is left out."""
    joined = concatenate(tables, " and ".join(table.name for table in tables))
    attacked = []
    left_out = {}
    for name in _candidates(joined, taken):
        if column_key(name) in _SPLIT_COLUMNS or _is_row_id(joined, name):
            continue
        labels = read_in_ranges([joined], name) or read_classes([joined], name)
        if len(labels.classes) < 2:
            continue
        if (labels.codes == MISSING).any():
            left_out[name] = "some rows have no label in it"
        elif len(labels.classes) > min(_MOST_CLASSES, len(joined) / _LEAST_ROWS_PER_CLASS):
            left_out[name] = "it has too many classes"
        elif len(np.unique(labels.codes[-len(tables[-1]) :])) < 2:
            left_out[name] = "the test rows have only one of its classes"
        else:
            attacked.append(name)
    return attacked, left_out


def nothing_to_measure(table: Table, left_out: dict[str, str]) -> DvpfError:
    reasons = "".join(f" {name!r} cannot be attacked, as {why}." for name, why in left_out.items())
    return DvpfError(
        f"{table.name} has no label column to attack, and no person with two rows to match; its columns are "
        f"{listing(_candidates(table, ()))}.{reasons} Give labelled rows of the same face model as --reference, give "
        "labels with --labels, or name a column with --sensitive."
    )


def other_columns(table: Table, named: Sequence[str]) -> tuple[dict[str, Labels], dict[str, str]]:
    """Return the further label columns to attack, and why each of the rest is skipped."""
    found: dict[str, Labels] = {}
    skipped = {}
    for name in _candidates(table, named):
        if len(table.columns[name][:_FIRST_ROWS].unique()) > _MOST_CLASSES:
            if not _is_row_id(table, name):
                skipped[name] = "it has too many different values"
            continue
        labels = read_in_ranges([table], name) or read_classes([table], name)
        if len(labels.classes) > min(_MOST_OTHER_CLASSES, len(table) / _LEAST_ROWS_PER_CLASS):
            skipped[name] = "it has too many classes"
        elif len(labels.classes) == 1 and MISSING in labels.codes:
            skipped[name] = "its blank cells may stand for a second class"
        elif len(labels.classes) > 1 and len(found) == MOST_OTHER_COLUMNS:
            skipped[name] = f"only {MOST_OTHER_COLUMNS} other columns are attacked"
        elif len(labels.classes) > 1:
            found[name] = labels
    return found, skipped
