"""Match rows of two tables by file name."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from dvpf.data.formats.images import IMAGE_SUFFIXES
from dvpf.data.labels import class_key
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_FILE_COLUMNS = ("file", "file_name", "filename", "path", "image_id", "photo")


def file_names(table: Table, required: bool = False) -> list[str] | None:
    """From a column with one of the usual names, or else from the first that holds names of images."""
    named = (name for name in _FILE_COLUMNS if table.find(name))
    images = (n for n, c in table.columns.items() if PurePosixPath(str(c[0].as_py()).lower()).suffix in IMAGE_SUFFIXES)
    column = next(named, None) or next(images, "file" if required else None)
    return None if column is None else [str(name) for name in table.column(column).to_pylist()]


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name.strip().replace("\\", "/").casefold())
    return (path.with_suffix("") if path.suffix in IMAGE_SUFFIXES else path).parts


def locate(wanted: Iterable[str], present: Sequence[str], source: str) -> np.ndarray:
    """Each wanted name's position in `present`, or -1. One path may be the tail of the other."""
    by_base: dict[str, list[tuple[tuple[str, ...], int]]] = defaultdict(list)
    for position, name in enumerate(present):
        if parts := _parts(name):
            by_base[parts[-1]].append((parts, position))
    exact: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for entries in by_base.values():
        for parts, position in entries:
            exact[parts].append(position)
    positions = []
    for name in wanted:
        parts = _parts(name)
        found = exact.get(parts) or [
            position
            for other, position in by_base.get(parts[-1] if parts else "", ())
            if other[-len(parts) :] == parts or parts[-len(other) :] == other
        ]
        if len(found) > 1:
            raise DvpfError(f"{source} has {len(found)} rows for the file {name!r}. Keep one, or give fuller paths.")
        positions.append(found[0] if found else -1)
    return np.array(positions, dtype=np.int64)


def _rows_by_shared_key(table: Table, labels: Table) -> np.ndarray | None:
    """Where a column that both have shows the rows to be in another order: the label row for each, by that column."""
    for name in filter(table.find, labels.columns):
        mine, theirs = ([class_key(value) for value in t.column(name).to_pylist()] for t in (table, labels))
        if mine != theirs:
            position = {key: row for row, key in enumerate(theirs)}
            if len(position) < len(theirs) or not position.keys() >= set(mine):
                raise DvpfError(
                    f"{table.name} and {labels.name} disagree in column {name!r}, so their rows cannot be matched. "
                    "Give both a column that identifies each row, or rename that one."
                )
            return np.array([position[key] for key in mine])
    return None


def join_labels(table: Table, labels: Table, *, partial: bool = False) -> Table:
    """Add the label table's columns: by file name or another key where both have one, otherwise row by row."""
    mine, theirs = file_names(table), file_names(labels)
    columns = labels.columns
    if mine is not None and theirs is not None:
        rows = locate(mine, theirs, labels.name)
        if (rows < 0).all() if partial else (rows < 0).any():
            row = int(np.argmax(rows < 0))
            raise DvpfError(f"{labels.name} has no row for {mine[row]!r} ({table.place(row)}). Add it there.")
        columns = {name: column.take(pa.array(rows, mask=rows < 0)) for name, column in columns.items()}
    elif (keyed := _rows_by_shared_key(table, labels)) is not None:
        columns = {name: column.take(keyed) for name, column in columns.items()}
    elif len(labels) != len(table):
        raise DvpfError(
            f"{labels.name} has {len(labels)} rows of labels for the {len(table)} rows of {table.name}. "
            "Give a header and then one row per vector, in the same order."
        )
    kept = {name: c for name, c in table.columns.items() if name in _FILE_COLUMNS or not labels.find(name)}
    return replace(table, columns={**columns, **kept})
