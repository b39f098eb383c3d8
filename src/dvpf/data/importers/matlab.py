"""MATLAB files, with their structs and cell arrays laid flat."""

import struct
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from dvpf.data.importers.arrays import LazyArray, from_named, refusing_damage
from dvpf.data.importers.hdf5 import hdf5_arrays
from dvpf.data.importers.text import HDF5, MAX_NESTING, check_size, starts_with
from dvpf.data.names import Choice, names_vectors
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn

_HEADER_BYTES = 128
_COMPRESSED = 15


def _unpacked_size(path: Path) -> int:
    """Return the file's size once unpacked, which each compressed variable gives at its start."""
    size = path.stat().st_size
    with path.open("rb") as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(_HEADER_BYTES)[-2:])
        while order and len(tag := file.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            end = file.tell() + length
            if kind == _COMPRESSED:
                inner_tag = zlib.decompressobj().decompress(file.read(min(length, 4096)), 8)
                size += struct.unpack(f"{order}II", inner_tag)[1] - length
            file.seek(end)
    return size


def _leave_out(path: Path, name: str, reason: str) -> None:
    if names_vectors(name.rpartition("/")[2]):  # another matrix would be read in its place
        raise DvpfError(f"{path}: {name!r} cannot be read, because {reason}")
    warn(f"{path}: {name!r} is left out, because {reason}")


def _flattened(path: Path, name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    if name.count("/") >= MAX_NESTING:
        raise DvpfError(f"{path} has structs nested more than {MAX_NESTING} deep. Save a flatter file.")
    is_cells = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1)
    cells = list(value) if is_cells else []  # type: ignore[call-overload]
    if cells and all(isinstance(cell, dict) for cell in cells):  # an array of structs
        value = {field: [cell.get(field) for cell in cells] for field in cells[0]}
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _flattened(path, f"{name}/{field}", inner)
        return
    if any(isinstance(cell, str) for cell in cells):
        cells = [cell if np.size(cell) else "" for cell in cells]  # MATLAB has no empty text, only empty arrays
    if len({np.shape(cell) for cell in cells}) > 1:
        _leave_out(path, name, "its cells differ in size. Save cells of one size.")
        return
    array = np.array(cells) if is_cells else np.asarray(value)
    if array.dtype.kind in "OV":
        _leave_out(path, name, "of its type. Save tables, strings and sparse matrices as plain arrays or cell arrays.")
        return
    yield name, np.char.rstrip(array) if array.dtype.kind == "U" else array  # rows of text are padded with spaces


def read_matlab(path: Path, choice: Choice) -> Table:
    from scipy.io import loadmat

    if starts_with(path, b"MATLAB 7.3", HDF5):
        return from_named(str(path), hdf5_arrays(path), choice, from_matlab=True)
    with refusing_damage(path, Exception):  # SciPy passes on whatever its parser meets
        check_size(path, _unpacked_size(path), "Save it with -v7.3, which streams.")
        variables = loadmat(path, simplify_cells=True)
    flat = (_flattened(path, name, value) for name, value in variables.items() if not name.startswith("__"))
    arrays = {name: LazyArray.of(array) for name, array in chain.from_iterable(flat)}
    return from_named(str(path), arrays, choice, from_matlab=True)
