"""Tables from bare arrays: in memory, `.npy`, `.npz` and safetensors."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from dvpf.data.formats.arrow import as_column
from dvpf.data.formats.vectors import as_matrix, check_width, column_key
from dvpf.data.limits import MAX_UNPACKED_BYTES
from dvpf.data.stamps import METADATA_KEY, decode_stamp
from dvpf.data.table import CHUNK_ROWS, Table, place_in
from dvpf.errors import DvpfError, listing

TEXT_COLUMNS_KEY = "dvpf_columns"  # safetensors holds only numbers, so text columns go in its metadata
_DAMAGE = (OSError, ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def to_numpy(values: Any, name: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return np.asarray(values.float() if values.is_floating_point() else values)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    values = list(values)
    for row, value in enumerate(values):
        if np.shape(value) != np.shape(values[0]):
            where = place_in(name)(row)
            raise DvpfError(f"{where} has shape {np.shape(value)}, the first {np.shape(values[0])}. Mend that row.")
    return np.asarray(values)


def _image_table(name: str, pixels: np.ndarray) -> Table:
    if pixels.shape[1] in (1, 3) and pixels.shape[3] != 3:
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.dtype != np.uint8 and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * 255).round().astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.shape[3] not in (1, 3):
        raise DvpfError(f"{name}: give images as [n, 3, height, width], in uint8 or as floats from 0 to 1.")
    rgb = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
    return Table(name, len(rgb), {}, images=lambda: (np.ascontiguousarray(image) for image in rgb))


def _vector_table(name: str, shape: tuple[int, ...], read: Callable[[int, int], np.ndarray]) -> Table:
    if len(shape) != 2 or not shape[0] or read(0, 1).dtype.kind not in "fiub":
        raise DvpfError(f"{name} holds an array of shape {shape}. Give numbers of shape [rows, width].")
    check_width(shape[1], name)

    def vectors() -> Iterator[np.ndarray]:
        for start in range(0, shape[0], CHUNK_ROWS):
            yield as_matrix(read(start, min(start + CHUNK_ROWS, shape[0])), place_in(name, start=start))

    return Table(name, shape[0], {}, vectors=vectors)


def from_array(name: str, values: Any) -> Table:
    array = to_numpy(values, name)
    if array.ndim == 4 and array.size:
        return _image_table(name, array)
    return _vector_table(name, array.shape, lambda start, stop: array[start:stop])


def _feature_key(name: str, ranks: Mapping[str, int], column: str | None) -> str:
    wanted = [column_key(column)] if column else ["embedding", "image"]
    named = [key for want in wanted for key in ranks if column_key(key) == want][:1]
    found = named if named or column else [key for key, rank in ranks.items() if rank > 1]
    if len(found) != 1:
        if len(found) > 1:
            raise DvpfError(f"{name} holds several sets of vectors: {listing(found)}. Name one with --column.")
        raise DvpfError(f"{name} has no array {wanted[0]!r}. It holds {listing(ranks)}; name one with --column.")
    return found[0]


def with_columns(table: Table, columns: Mapping[str, Any]) -> Table:
    added = {}
    for name, values in columns.items():
        values = to_numpy(values, name) if isinstance(values, torch.Tensor) else values
        if len(values) != len(table):
            raise DvpfError(f"{table.name} has {len(table)} rows but {name!r} has {len(values)}. Give one per row.")
        added[name] = as_column(values)
    return replace(table, columns={**table.columns, **added})


def from_arrays(name: str, arrays: Mapping[str, Any], column: str | None) -> Table:
    ranks = {key: 1 + np.ndim(next(iter(v), 0)) if np.iterable(v) else 0 for key, v in arrays.items()}
    key = _feature_key(name, ranks, column)
    return with_columns(from_array(name, arrays[key]), {k: v for k, v in arrays.items() if ranks[k] == 1 and k != key})


def _damaged(path: Path, error: Exception) -> DvpfError:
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
        raise _damaged(path, error) from error
    if not isinstance(array, np.ndarray):
        raise DvpfError(f"{path} is a zip archive, not one array. If NumPy wrote it, rename it to .npz.")
    return array


def read_npy(path: Path) -> Table:
    array = map_npy(path)
    if array.ndim == 4:
        return from_array(str(path), array)
    # Mapped anew for each chunk, so that pages already read leave memory.
    return _vector_table(str(path), array.shape, lambda start, stop: np.asarray(map_npy(path)[start:stop]))


def read_npz(path: Path, column: str | None) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise DvpfError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Use .npy or Parquet.")
        with np.load(path, allow_pickle=False) as loaded:
            arrays = {key: value for key, value in loaded.items() if isinstance(value, np.ndarray)}
    except DvpfError:
        raise
    except (*_DAMAGE, MemoryError, RuntimeError) as error:
        raise _damaged(path, error) from error
    key = _feature_key(str(path), {name: array.ndim for name, array in arrays.items()}, column)
    rows = arrays[key].shape[:1]  # arrays of another length belong to another split
    return from_arrays(str(path), {name: array for name, array in arrays.items() if array.shape[:1] == rows}, key)


def read_safetensors(path: Path, column: str | None) -> Table:
    def read(start: int, stop: int) -> np.ndarray:
        with safe_open(path, "pt") as file:
            return to_numpy(file.get_slice(key)[start:stop], str(path))

    try:
        with safe_open(path, "pt") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in list(file.keys())}
            key = _feature_key(str(path), {name: len(shape) for name, shape in shapes.items()}, column)
            columns = {name: file.get_tensor(name) for name, shape in shapes.items() if shape == shapes[key][:1]}
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise _damaged(path, error) from error
    stamp = decode_stamp(metadata.get(METADATA_KEY, "{}"), path)
    table = replace(_vector_table(str(path), shapes[key], read), stamp=stamp)
    return with_columns(table, {**columns, **json.loads(metadata.get(TEXT_COLUMNS_KEY, "{}"))})
