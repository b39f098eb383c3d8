"""Open `.npy`, `.npz` and safetensors files."""

import json
import tokenize
import zipfile
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from dvpf.data.importers.arrays import to_numpy, with_columns
from dvpf.data.importers.choice import Choice, with_every_number
from dvpf.data.importers.named_arrays import Index, Stored, from_named, matrix_table
from dvpf.data.limits import MAX_UNPACKED_BYTES
from dvpf.data.stamps import METADATA_KEY, decode_stamp
from dvpf.data.table import Table
from dvpf.errors import DvpfError

TEXT_COLUMNS_KEY = "dvpf_columns"  # safetensors holds only numbers, so text columns go in its metadata
_DAMAGE = (OSError, ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def damaged(path: Path, error: Exception) -> DvpfError:
    if "pickle" in str(error) or "Python objects" in str(error):
        return DvpfError(
            f"{path} is not a plain array. It may hold pickled objects, which could run code and are never "
            "loaded. Save a rectangular float32 array with numpy.save."
        )
    return DvpfError(f"{path} is damaged or cut short ({error}). Copy or export it again.")


def map_npy(path: Path) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="c", allow_pickle=False)
    except _DAMAGE as error:
        raise damaged(path, error) from error
    if not isinstance(array, np.ndarray):
        raise DvpfError(f"{path} is a zip archive, not one array. If NumPy wrote it, rename it to .npz.")
    return array


def read_npy(path: Path, column: str | None) -> Table:
    array = map_npy(path)
    if array.dtype.names:
        return from_named(str(path), {name: Stored.of(array[name]) for name in array.dtype.names}, column)
    # Mapped anew for each chunk, so that pages already read leave memory.
    stored = Stored(array.shape, array.dtype, lambda index: map_npy(path)[index])
    return matrix_table(str(path), stored, Choice.of(column))


def npz_arrays(path: Path) -> dict[str, Stored]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise DvpfError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Use .npy or Parquet.")
        with np.load(path, allow_pickle=False) as loaded:
            return {key: Stored.of(value) for key, value in loaded.items() if isinstance(value, np.ndarray)}
    except DvpfError:
        raise
    except (*_DAMAGE, MemoryError, RuntimeError) as error:
        raise damaged(path, error) from error


def read_safetensors(path: Path, column: str | None) -> Table:
    def read(name: str, index: Index) -> np.ndarray:
        with safe_open(path, "pt") as file:
            return to_numpy(file.get_slice(name)[index] if index else file.get_tensor(name), str(path))

    arrays = {}
    try:
        with safe_open(path, "pt") as file:
            for name in list(file.keys()):
                tensor = file.get_slice(name)
                dtype = np.dtype(np.float32 if "F" in tensor.get_dtype() else np.int64)
                arrays[name] = Stored(tuple(tensor.get_shape()), dtype, partial(read, name))
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from error
    stamp = decode_stamp(metadata.get(METADATA_KEY, "{}"), path)
    table = replace(from_named(str(path), arrays, with_every_number(column) if stamp else column), stamp=stamp)
    return with_columns(table, json.loads(metadata.get(TEXT_COLUMNS_KEY, "{}")))
