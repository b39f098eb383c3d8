"""The arrays of an HDF5 file, which is also what MATLAB writes from version 7.3 on."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.formats.array_files import damaged
from dvpf.data.formats.named_arrays import Index, Stored
from dvpf.data.limits import MAX_NESTING, MAX_UNPACKED_BYTES
from dvpf.errors import DvpfError, missing_extra

_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, MemoryError)


def _check(path: Path, dataset: Any) -> None:
    where = f"{path}: {dataset.name!r}"
    if dataset.external or dataset.is_virtual:
        raise DvpfError(f"{where} keeps its numbers in other files, which are never opened. Copy them into this one.")
    if math.prod(dataset.chunks or ()) * dataset.dtype.itemsize > MAX_UNPACKED_BYTES:
        raise DvpfError(f"{where} has chunks of over {MAX_UNPACKED_BYTES:,} bytes. Save it with smaller chunks.")


def _matlab_text(codes: np.ndarray) -> np.ndarray:
    """MATLAB keeps each text as a column of UTF-16 codes."""
    return np.array([column.astype("<u2").tobytes().decode("utf-16-le").rstrip() for column in codes.T])


def _matlab_cells(path: Path, dataset: Any) -> np.ndarray:
    cells: list[Any] = []
    size = 0
    for reference in dataset[()].ravel():
        cell = dataset.file[reference]
        _check(path, cell)
        size += cell.nbytes
        if size > MAX_UNPACKED_BYTES:
            raise DvpfError(f"{path}: {dataset.name!r} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save a matrix.")
        if cell.attrs.get("MATLAB_empty"):
            cells.append("")
        else:
            is_text = cell.attrs.get("MATLAB_class") == b"char"
            cells.append(np.squeeze(_matlab_text(cell[()]) if is_text else cell[()]))
    is_regular = len({np.shape(cell) for cell in cells}) == 1
    return np.array(cells) if is_regular else np.empty(0)


def _stored(path: Path, dataset: Any) -> dict[str, Stored]:
    import h5py

    def read(source: Any, index: Index) -> np.ndarray:
        try:
            return np.asarray(source[index])
        except _DAMAGE as error:
            raise damaged(path, error) from error

    _check(path, dataset)
    name = dataset.name.removeprefix("/")
    matlab_class = dataset.attrs.get("MATLAB_class")
    if matlab_class == b"char" or h5py.check_ref_dtype(dataset.dtype):
        if dataset.nbytes > MAX_UNPACKED_BYTES:
            raise DvpfError(f"{path}: {name!r} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Leave it out.")
        if dataset.attrs.get("MATLAB_empty"):
            return {}
        return {name: Stored.of(_matlab_text(dataset[()]) if matlab_class == b"char" else _matlab_cells(path, dataset))}
    if dataset.dtype.names:  # a table of records
        return {
            f"{name}/{field}": Stored(
                dataset.shape + dataset.dtype[field].shape,
                dataset.dtype[field].base,
                partial(read, dataset.fields(field)),
            )
            for field in dataset.dtype.names
        }
    source = dataset.asstr("utf-8", "replace") if h5py.check_string_dtype(dataset.dtype) else dataset
    stored = Stored(dataset.shape, dataset.dtype, partial(read, source))
    return {name: stored.transposed() if matlab_class else stored}  # MATLAB writes the axes in reverse


def hdf5_arrays(path: Path) -> dict[str, Stored]:
    """The file stays open for as long as one of its arrays is in use."""
    try:
        import h5py
    except ImportError as error:
        raise missing_extra(f"{path} is an HDF5 file, and reading it", "hdf5") from error
    arrays: dict[str, Stored] = {}

    def visit(name: str, item: Any) -> None:
        if name.count("/") >= MAX_NESTING:
            raise DvpfError(f"{path} has groups nested more than {MAX_NESTING} deep. Save a flatter file.")
        if "pandas_type" in item.attrs:
            raise DvpfError(
                f"{path} was written by pandas, whose HDF5 files hold pickles, which could run code and are never "
                "loaded. Save the frame with to_parquet."
            )
        # MATLAB keeps the content of its cells under "#refs#".
        if isinstance(item, h5py.Dataset) and item.shape is not None and not name.startswith("#"):
            arrays.update(_stored(path, item))

    try:
        h5py.File(path, "r").visititems(visit)  # which follows no link to another file
    except DvpfError:
        raise
    except (*_DAMAGE, AttributeError) as error:
        raise damaged(path, error) from error
    return arrays
