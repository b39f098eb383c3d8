"""HDF5 and MATLAB files, with their groups, structs and cells laid flat. From version 7.3 on, MATLAB writes HDF5."""

import math
import struct
import zlib
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.importers.arrays import Index, LazyArray, from_named, refusing_damage
from dvpf.data.importers.text import HDF5, MAX_NESTING, check_size, starts_with
from dvpf.data.names import Choice, names_vectors
from dvpf.data.table import Table
from dvpf.errors import DvpfError, missing_extra, warn

_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, MemoryError)
_MOST_NAMES_PER_LINK = 10
_NAMES_FOR_ANY_FILE = 10_000
_MATLAB_HEADER_BYTES = 128
_MATLAB_COMPRESSED = 15  # the type of a variable that zlib packed


def _check_dataset(path: Path, dataset: Any) -> None:
    where = f"{path}: {dataset.name!r}"
    if dataset.external or dataset.is_virtual:
        raise DvpfError(f"{where} keeps its numbers in other files, which are never opened. Copy them into this one.")
    chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    check_size(f"{where} has a chunk that", chunk_bytes, "Save it with smaller chunks.")


def _matlab_text(codes: np.ndarray) -> np.ndarray:
    """Decode MATLAB's texts, each of which is a column of UTF-16 codes."""
    return np.array([column.astype("<u2").tobytes().decode("utf-16-le").rstrip() for column in codes.T])


def _matlab_cells(path: Path, dataset: Any) -> np.ndarray:
    cells: list[Any] = []
    size = 0
    for reference in dataset[()].ravel():
        cell = dataset.file[reference]
        _check_dataset(path, cell)
        size += cell.nbytes
        check_size(f"{path}: {dataset.name!r}", size, "Save a matrix.")
        if cell.attrs.get("MATLAB_empty"):
            cells.append("")
        else:
            is_text = cell.attrs.get("MATLAB_class") == b"char"
            cells.append(np.squeeze(_matlab_text(cell[()]) if is_text else cell[()]))
    is_regular = len({np.shape(cell) for cell in cells}) == 1
    return np.array(cells) if is_regular else np.empty(0)


def _arrays_of(path: Path, dataset: Any) -> dict[str, LazyArray]:
    """Return a data set's arrays, each under the text that continues the data set's name."""
    import h5py

    def read(source: Any, index: Index) -> np.ndarray:
        with refusing_damage(path, *_DAMAGE):
            return np.asarray(source[index])

    _check_dataset(path, dataset)
    matlab_class = dataset.attrs.get("MATLAB_class")
    is_matlab_text = matlab_class == b"char"
    if is_matlab_text or h5py.check_ref_dtype(dataset.dtype):
        check_size(f"{path}: {dataset.name!r}", dataset.nbytes, "Leave it out.")
        if dataset.attrs.get("MATLAB_empty"):
            return {}
        return {"": LazyArray.of(_matlab_text(dataset[()]) if is_matlab_text else _matlab_cells(path, dataset))}
    if dataset.dtype.names:  # a table of records
        return {
            f"/{field}": LazyArray(dataset.shape + kind.shape, kind.base, partial(read, dataset.fields(field)))
            for field, (kind, *_) in dataset.dtype.fields.items()
        }
    source = dataset.asstr("utf-8", "replace") if h5py.check_string_dtype(dataset.dtype) else dataset
    array = LazyArray(dataset.shape, dataset.dtype, partial(read, source))
    return {"": array.transposed() if matlab_class else array}  # MATLAB writes the axes in reverse


def _count_links(path: Path, file: Any) -> int:
    """Count the links without following any, and refuse one to another file, to which a soft link could lead."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            remedy = "Copy its content into this one, or delete the link."
            raise DvpfError(f"{path}: {name!r} is a link to another file, which is never opened. {remedy}")
    return len(links)


def _walk(path: Path, groups: list[Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield all that the last of the nested `groups` holds, under every name that leads to it."""
    import h5py

    if len(groups) > MAX_NESTING:
        raise DvpfError(f"{path} has groups nested more than {MAX_NESTING} deep. Save a flatter file.")
    for key in sorted(groups[-1]):
        name = prefix + key
        if name.startswith("#"):  # MATLAB keeps the content of its cells under "#refs#"
            continue
        try:
            item = groups[-1][key]
        except (KeyError, RuntimeError) as error:
            if not isinstance(link := groups[-1].get(key, getlink=True), h5py.SoftLink):
                raise
            problem = f"{name!r} is a link to {link.path!r}, which leads to no array"
            raise DvpfError(f"{path}: {problem}. Mend or delete the link.") from error
        yield name, item
        if isinstance(item, h5py.Group) and item not in groups:  # a link back up adds nothing
            yield from _walk(path, [*groups, item], f"{name}/")


def _hdf5_arrays(path: Path) -> dict[str, LazyArray]:
    """Return the arrays by name. The file stays open while one is in use, and names of one array share one object."""
    try:
        import h5py
    except ImportError as error:
        raise missing_extra(f"{path} is an HDF5 file, and reading it", "hdf5") from error
    arrays: dict[str, LazyArray] = {}
    arrays_of = cache(partial(_arrays_of, path))
    with refusing_damage(path, *_DAMAGE, AttributeError):
        file = h5py.File(path, "r")
        most = max(_MOST_NAMES_PER_LINK * _count_links(path, file), _NAMES_FOR_ANY_FILE)
        for count, (name, item) in enumerate(_walk(path, [file["/"]], ""), 1):
            if count > most:
                raise DvpfError(f"{path}: links between its groups make over {most:,} names. Delete those links.")
            if "pandas_type" in item.attrs:
                raise DvpfError(
                    f"{path} was written by pandas, whose HDF5 files hold pickles, which could run code and are never "
                    "loaded. Save the frame with to_parquet."
                )
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                arrays |= {name + field: array for field, array in arrays_of(item).items()}
    return arrays


def read_hdf5(path: Path, choice: Choice) -> Table:
    return from_named(str(path), _hdf5_arrays(path), choice)


def _unpacked_size(path: Path) -> int:
    """Return the file's size once unpacked, which each compressed variable gives at its start."""
    size = path.stat().st_size
    with path.open("rb") as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(_MATLAB_HEADER_BYTES)[-2:])
        while order and len(tag := file.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            end = file.tell() + length
            if kind == _MATLAB_COMPRESSED:
                inner_tag = zlib.decompressobj().decompress(file.read(min(length, 4096)), 8)
                size += struct.unpack(f"{order}II", inner_tag)[1] - length
            file.seek(end)
    return size


def _leave_out(path: Path, name: str, reason: str) -> None:
    if names_vectors(name.rpartition("/")[2]):  # another matrix would be read in its place
        raise DvpfError(f"{path}: {name!r} cannot be read, because {reason}")
    warn(f"{path}: {name!r} is left out, because {reason}")


def _flattened(path: Path, name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays in one of SciPy's MATLAB variables, each under its path."""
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
        return from_named(str(path), _hdf5_arrays(path), choice, from_matlab=True)
    with refusing_damage(path, Exception):  # SciPy passes on whatever its parser meets
        check_size(path, _unpacked_size(path), "Save it with -v7.3, which streams.")
        variables = loadmat(path, simplify_cells=True)
    flat = (_flattened(path, name, value) for name, value in variables.items() if not name.startswith("__"))
    arrays = {name: LazyArray.of(array) for name, array in chain.from_iterable(flat)}
    return from_named(str(path), arrays, choice, from_matlab=True)
