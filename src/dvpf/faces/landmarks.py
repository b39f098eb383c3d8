"""Landmarks that come with the images: a `landmarks` column, or a file joined by name."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.formats.text import is_number, read_fields
from dvpf.data.formats.vectors import to_matrix
from dvpf.data.joins import file_names, locate
from dvpf.data.readers import read_labels
from dvpf.data.table import Table
from dvpf.errors import DvpfError

LANDMARKS = "landmarks"
_COORDINATES = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]


def _read_file(path: Path) -> tuple[list[str], np.ndarray]:
    if path.suffix.lower() == ".txt":  # IJB-C's and CelebA's form: a name, ten coordinates, perhaps a score
        rows = [fields for _, fields in read_fields(path) if len(fields) > 10 and all(map(is_number, fields[1:11]))]
        return [row[0] for row in rows], np.array(
            [[v.replace("\u2212", "-") for v in row[1:11]] for row in rows], np.float32
        )
    table = read_labels(path)
    coordinates = pa.table({name: table.column(name) for name in _COORDINATES})
    present = np.flatnonzero(coordinates["x1"].is_valid().to_numpy())
    names = file_names(table, required=True) or []
    return [names[row] for row in present], to_matrix(coordinates.take(present), lambda row: table.place(present[row]))


def landmarks_of(table: Table, path: Path | None) -> np.ndarray | None:
    """[rows, 5, 2], NaN where an image has none; None if no landmarks are given at all."""
    found = np.full((len(table), 10), np.nan, np.float32)
    if path is not None:
        names, points = _read_file(path)
        rows = locate(file_names(table, required=True) or [], names, str(path))
        if (rows < 0).all():
            raise DvpfError(f"{path} names none of the images in {table.name}. Its `file` column must match theirs.")
        found[rows >= 0] = points[rows[rows >= 0]]
    elif table.find(LANDMARKS):
        present = np.flatnonzero(table.column(LANDMARKS).is_valid().to_numpy())
        if len(present):
            column = pa.table({LANDMARKS: table.column(LANDMARKS).take(present)})
            found[present] = to_matrix(column, lambda row: table.place(present[row]), 10)
    else:
        return None
    return found.reshape(-1, 5, 2)
