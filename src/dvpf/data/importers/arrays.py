"""Arrays in memory and in `.npy`, `.npz` and safetensors files, and the rules for any file of named arrays."""

import json
import math
import posixpath
import re
import sys
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError, safe_open

from dvpf.data.importers.arrow import as_column, from_arrow, unwrap_vector
from dvpf.data.importers.packed import is_packed
from dvpf.data.importers.text import check_size
from dvpf.data.importers.vectors import as_matrix, check_width, find_id_columns, refusing_id_columns, seems_transposed
from dvpf.data.names import Choice, are_coordinate_names, key_column_name, names_a_split, names_vectors
from dvpf.data.stamps import METADATA_KEY, decode_stamp
from dvpf.data.table import CHUNK_ROWS, Table, place_in
from dvpf.errors import DvpfError, listing

Index = tuple[slice, ...]
AS_GIVEN = Choice().keeping_all()
TEXT_COLUMNS_KEY = "dvpf_columns"  # safetensors holds only numbers, so text columns go in its metadata
_DAMAGE = (OSError, ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def is_torch(value: object, kind: str) -> bool:
    """Whether it is of this class of torch, which is too slow to import just to ask."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, attrgetter(kind)(torch))


def _holds_tensors(value: Any) -> bool:
    """Whether it is a tensor or a list of them, which NumPy cannot read if they have gradients or are on a GPU."""
    return is_torch(value[0] if isinstance(value, list | tuple) and value else value, "Tensor")


def to_numpy(values: Any, name: str) -> np.ndarray:
    if is_torch(values, "Tensor"):
        values = values.detach().cpu()
        return np.asarray(values.float() if values.is_floating_point() else values)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    values = [to_numpy(row, name) if _holds_tensors(row) else unwrap_vector(row) for row in values]
    for row, value in enumerate(values):
        if np.shape(value) != np.shape(values[0]):
            where = place_in(name)(row)
            raise DvpfError(f"{where} has shape {np.shape(value)}, the first {np.shape(values[0])}. Mend that row.")
    return np.asarray(values)


def image_table(name: str, pixels: np.ndarray) -> Table:
    if pixels.shape[1] in (1, 3) and pixels.shape[3] != 3:
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.dtype != np.uint8 and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * 255).round().astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.shape[3] not in (1, 3):
        raise DvpfError(f"{name}: give images as [n, 3, height, width], in uint8 or as floats from 0 to 1.")
    rgb = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
    return Table(name, len(rgb), {}, images=lambda: (np.ascontiguousarray(image) for image in rgb))


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return [rows, width] if only axes of length 1 stand in the way, as when single answers are stacked."""
    inner = [size for size in shape[1:] if size != 1]
    if len(shape) > 2 and len(inner) <= 1:
        return (shape[0], *(inner or [1]))
    return shape[1:] if len(shape) == 3 and shape[0] == 1 else shape


def vector_table(name: str, shape: tuple[int, ...], read: Callable[[slice], np.ndarray], choice: Choice) -> Table:
    """Return a table that streams a matrix, of which `read` gives any rows."""
    check_width(shape[1], name)
    spans = [slice(start, min(start + CHUNK_ROWS, shape[0])) for start in range(0, shape[0], CHUNK_ROWS)]
    names = [f"column_{n + 1}" for n in range(shape[1])]

    def matrices() -> Iterator[np.ndarray]:
        return (as_matrix(read(span), place_in(name, start=span.start)) for span in spans)

    if not (ids := find_id_columns(matrices()) if choice.sets_ids_aside else []):
        return Table(name, shape[0], {}, vectors=lambda: refusing_id_columns(matrices(), name, names, choice))
    labels = np.concatenate([read(span)[:, ids] for span in spans]).astype(np.float64)
    table = Table(name, shape[0], {}, vectors=lambda: (np.delete(matrix, ids, 1) for matrix in matrices()))
    return with_columns(table, {names[n]: values for n, values in zip(ids, labels.T, strict=True)})


def from_array(name: str, values: Any) -> Table:
    array = to_numpy(values, name)
    array = array.reshape(matrix_shape(array.shape))
    if array.ndim == 4 and array.size:
        return image_table(name, array)
    if array.ndim != 2 or not len(array) or array.dtype.kind not in "fiub":
        raise DvpfError(f"{name} holds an array of shape {array.shape}. Give numbers of shape [rows, width].")
    return vector_table(name, array.shape, lambda rows: array[rows], AS_GIVEN)


def with_columns(table: Table, columns: Mapping[str, Any]) -> Table:
    added = {}
    for name, values in columns.items():
        values = to_numpy(values, name) if is_torch(values, "Tensor") else values
        if len(values) != len(table):
            raise DvpfError(f"{table.name} has {len(table)} rows but {name!r} has {len(values)}. Give one per row.")
        added[name] = as_column(values)
    return replace(table, columns={**table.columns, **added})


def label_table(name: str, columns: Mapping[str, Any]) -> Table:
    if not columns or any(getattr(values, "ndim", 1) != 1 for values in columns.values()):
        raise DvpfError("Labels must be one-dimensional: one class per row, not one-hot.")
    return with_columns(Table(name, len(next(iter(columns.values()))), {}), columns)


def _rank(values: Any) -> int:
    """Count the axes by the first row alone, which spares converting all of them."""
    if not np.iterable(values):
        return 0
    first = next(iter(values), 0)
    return 1 + np.ndim(to_numpy(first, "the first row") if _holds_tensors(first) else unwrap_vector(first))


def from_arrays(name: str, arrays: Mapping[str, Any], choice: Choice) -> Table:
    """Read a mapping of columns in memory."""
    ranks = {key: _rank(values) for key, values in arrays.items()}
    found = choice.among(list(ranks))
    if not found and not choice.name:
        found = Choice("image").among(list(ranks)) or [key for key, rank in ranks.items() if rank > 1]
    if len(found) > 1:
        raise DvpfError(f"{name} holds several sets of vectors: {listing(found)}. Name one with --column.")
    if not found:
        wanted = choice.name or "embedding"
        raise DvpfError(f"{name} has no array {wanted!r}. It holds {listing(ranks)}; name one with --column.")
    [key] = found
    if ranks[key] == 1 and is_packed(next(iter(arrays[key]), None)):
        table = from_arrow(name, pa.table({key: as_column(arrays[key])}), choice)
    else:
        table = from_array(name, arrays[key])
    return with_columns(table, {k: v for k, v in arrays.items() if ranks[k] == 1 and k != key})


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array that stays in its file until a part of it is read. Links may give one array several names."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> "LazyArray":
        return cls(array.shape, array.dtype, lambda index: array[index])

    @property
    def rank(self) -> int:
        return sum(size != 1 for size in self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_numbers(self) -> bool:
        return self.dtype.kind in "fiub" and self.size > 0

    def transposed(self) -> "LazyArray":
        def read(index: Index) -> np.ndarray:
            whole = (*index, *[slice(None)] * (len(self.shape) - len(index)))
            return self.read(whole[::-1]).T

        return LazyArray(self.shape[::-1], self.dtype, read)


def _matrix_table(source: str, array: LazyArray, choice: Choice) -> Table:
    array = array.transposed() if "columns" in choice.endings else array
    is_one_vector = array.rank == 1 and len(array.shape) == 1 and array.dtype.kind == "f"
    shape = (1, array.size) if is_one_vector else matrix_shape(array.shape)
    if len(shape) == 4 and array.is_numbers:
        if not isinstance(array.read((slice(1),)), np.memmap):
            check_size(source, array.nbytes)
        return image_table(source, array.read(()))
    if len(shape) != 2 or not array.is_numbers:
        raise DvpfError(f"{source} holds an array of shape {array.shape}. Give numbers of shape [rows, width].")
    axis = array.shape.index(shape[0]) if shape[0] > 1 else 0

    def read(rows: slice) -> np.ndarray:
        index = (*[slice(None)] * axis, rows) if shape[0] > 1 else ()
        return np.asarray(array.read(index)).reshape(-1, shape[1])

    return vector_table(source, shape, read, choice)


def _columns(source: str, arrays: Mapping[str, LazyArray]) -> dict[str, np.ndarray]:
    """Return the arrays as columns, each under the last part of its name if that tells it from the others."""
    distinct = {(posixpath.basename(name), array): name for name, array in arrays.items()}
    arrays = {name: arrays[name] for name in distinct.values()}
    check_size(f"{source}, in {listing(arrays, 3)},", sum(array.nbytes for array in arrays.values()))
    leaves = [posixpath.basename(name) for name in arrays]
    columns = {}
    for leaf, (name, array) in zip(leaves, arrays.items(), strict=True):
        values = np.asarray(array.read(())).reshape(-1)
        values = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        columns[leaf if leaves.count(leaf) == 1 else name] = values.astype(values.dtype.newbyteorder("="))
    return columns


def _beside(arrays: Mapping[str, LazyArray], key: str, rows: int) -> dict[str, LazyArray]:
    """Return the labels of one matrix. Arrays of another length, or in another matrix's group, belong elsewhere."""
    own = {posixpath.dirname(name) for name, array in arrays.items() if array is arrays[key]}
    taken = {posixpath.dirname(name) for name, array in arrays.items() if array.rank > 1} - {"", *own}
    return {
        name: array
        for name, array in arrays.items()
        if name != key and array.rank <= 1 and array.size == rows and posixpath.dirname(name) not in taken
    }


def _by_name(source: str, arrays: Mapping[str, LazyArray]) -> Table:
    """Return a table of arrays that each belong to the person or file that they are named after."""
    check_size(source, sum(array.nbytes for array in arrays.values()))
    leaves = {posixpath.basename(name) for name in arrays}
    matrices = {name: np.atleast_2d(np.squeeze(array.read(()))) for name, array in arrays.items()}
    width = int(np.median([matrix.shape[-1] for matrix in matrices.values()]))
    for name, matrix in matrices.items():
        if matrix.shape[1:] != (width,):
            raise DvpfError(f"{source}: {name!r} has shape {arrays[name].shape}, others {width} numbers. Drop it.")
    keys = [posixpath.dirname(name) if len(leaves) == 1 < len(arrays) else name for name in arrays]
    table = from_array(source, np.concatenate(list(matrices.values())))
    return with_columns(table, {key_column_name(keys[0]): np.repeat(keys, [len(m) for m in matrices.values()])})


def _are_by_name(arrays: Mapping[str, LazyArray]) -> bool:
    """Whether each array seems to hold the vectors of the person or file that it is named after."""
    names = list(arrays)
    if len(names) < 2 or are_coordinate_names(names) or any(array.rank > 2 for array in arrays.values()):
        return False
    if all(array.rank == 1 for array in arrays.values()):
        return True
    # Matrices of one size may be the same rows from several models.
    differ = len({array.shape for array in arrays.values()}) > 1
    are_matrices = all(len(array.shape) > 1 for array in arrays.values())  # and not a matrix beside its mean
    share_width = len({array.shape[-1:] for array in arrays.values()}) == 1
    name_sets = any(names_a_split(name) or names_vectors(name.partition("/")[0]) for name in names)
    return differ and are_matrices and share_width and len(set(arrays.values())) > 2 and not name_sets


def _alike(arrays: Mapping[str, LazyArray]) -> bool:
    """Whether most are of one width, unlike a vector and its box."""
    widths = Counter(next(size for size in reversed(array.shape) if size != 1) for array in arrays.values())
    return max(widths.values()) > len(arrays) / 2


def _candidates(source: str, arrays: Mapping[str, LazyArray], choice: Choice) -> dict[str, LazyArray]:
    """Return one matrix, or the arrays that go by name, or else all that could hold the vectors."""
    numbers = {name: array for name, array in arrays.items() if array.is_numbers and array.rank}
    has_labels = any(array.rank and not array.is_numbers for array in arrays.values())
    named = choice.among(list(arrays)) or ([] if choice.name else Choice("image").among(list(arrays)))
    is_one_of_many = len(named) == 1 and named[0] in numbers and numbers[named[0]].rank == 1  # a person called "image"
    may_be_names = not choice.name and (not named or is_one_of_many)
    if may_be_names and ("names" in choice.endings or (_are_by_name(numbers) and not has_labels and _alike(numbers))):
        return numbers
    if named:
        return {name: arrays[name] for name in named}
    matrices = {name: array for name, array in numbers.items() if array.rank > 1}
    vectors = {name: array for name, array in numbers.items() if array.dtype.kind == "f"}
    found = matrices or (vectors if len(arrays) == 1 else {})
    usual = {name: array for name, array in (matrices or vectors).items() if names_vectors(name)}
    if choice.name or not (usual or found):
        raise DvpfError(
            f"{source} has no array {choice.name or 'embedding'!r}. It holds {listing(arrays)}; name one with "
            "--column, or give --column :names if each is one person's or one file's."
        )
    return usual or found


def _oriented(source: str, arrays: Mapping[str, LazyArray], key: str, choice: Choice) -> LazyArray:
    """Return MATLAB's matrix with a vector in each row. Its users also keep them in columns, as the labels show."""
    array = arrays[key]
    if len(array.shape) != 2 or choice.endings & {"rows", "columns"}:
        return array
    rows, width = array.shape
    labelled = [size for size in array.shape if size > 1 and _beside(arrays, key, size)]
    if labelled == [width] and not seems_transposed(width, rows):
        return array.transposed()
    if seems_transposed(rows, width) and labelled != [rows]:
        raise DvpfError(
            f"{source}: {key!r} is {rows} by {width}, so its vectors may be its rows or, transposed, its columns. "
            f"Give {choice.flag('rows')} or {choice.flag('columns')}."
        )
    return array


def from_named(source: str, arrays: Mapping[str, LazyArray], choice: Choice, *, from_matlab: bool = False) -> Table:
    """Read a file of named arrays: one matrix with its labels beside it, the vectors of each name, or labels alone."""
    if choice.label_name:
        if not (lists := {name: array for name, array in arrays.items() if array.rank == 1}):
            raise DvpfError(f"{source} holds no list of labels. Give one class per row, not one-hot.")
        return label_table(source, _columns(source, lists))
    found = _candidates(source, arrays, choice)
    if "names" in choice.endings or _are_by_name(found):
        return _by_name(source, found)
    if len(set(found.values())) > 1:
        raise DvpfError(
            f"{source} holds several sets of vectors: {listing(found)}. Name one with --column or, if these are "
            f"names of people or files, give {choice.flag('names')}."
        )
    key = next(iter(found))
    if len(arrays) == 1 and arrays[key].rank == 1 and not (names_vectors(key) or re.fullmatch(r"arr_\d+", key)):
        return _by_name(source, found)
    table = _matrix_table(source, _oriented(source, arrays, key, choice) if from_matlab else arrays[key], choice)
    return with_columns(table, _columns(source, _beside(arrays, key, len(table))))


@contextmanager
def refusing_damage(path: Path, *causes: type[Exception]) -> Iterator[None]:
    """Turn a library's error of these kinds into a refusal of the file of arrays."""
    try:
        yield
    except DvpfError:
        raise
    except causes as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise DvpfError(
                f"{path} is not a plain array. It may hold pickled objects, which could run code and are never "
                "loaded. Save a rectangular float32 array with numpy.save."
            ) from error
        raise DvpfError(f"{path} is damaged or cut short ({error}). Copy or export it again.") from error


def map_npy(path: Path) -> np.ndarray:
    with refusing_damage(path, *_DAMAGE):
        array = np.load(path, mmap_mode="c", allow_pickle=False)
    if not isinstance(array, np.ndarray):
        raise DvpfError(f"{path} is a zip archive, not one array. If NumPy wrote it, rename it to .npz.")
    return array


def read_npy(path: Path, choice: Choice) -> Table:
    array = map_npy(path)
    if choice.label_name:
        return label_table(str(path), {choice.label_name: np.atleast_1d(array.squeeze())})
    if array.dtype.names:
        return from_named(str(path), {name: LazyArray.of(array[name]) for name in array.dtype.names}, choice)
    # Mapped anew for each chunk, so that pages already read leave memory.
    return _matrix_table(str(path), LazyArray(array.shape, array.dtype, lambda index: map_npy(path)[index]), choice)


def read_npz(path: Path, choice: Choice) -> Table:
    with refusing_damage(path, *_DAMAGE, MemoryError, RuntimeError), zipfile.ZipFile(path) as archive:
        check_size(path, sum(entry.file_size for entry in archive.infolist()), "Use .npy or Parquet.")
        with np.load(path, allow_pickle=False) as loaded:
            arrays = {key: LazyArray.of(value) for key, value in loaded.items() if isinstance(value, np.ndarray)}
    return from_named(str(path), arrays, choice)


def read_safetensors(path: Path, choice: Choice) -> Table:
    def read(name: str, index: Index) -> np.ndarray:
        with safe_open(path, "pt") as file:
            return to_numpy(file.get_slice(name)[index] if index else file.get_tensor(name), str(path))

    arrays = {}
    with refusing_damage(path, SafetensorError, OSError), safe_open(path, "pt") as file:
        for name in list(file.keys()):
            tensor = file.get_slice(name)
            dtype = np.dtype(np.float32 if "F" in tensor.get_dtype() else np.int64)
            arrays[name] = LazyArray(tuple(tensor.get_shape()), dtype, partial(read, name))
        metadata = file.metadata() or {}
    stamp = decode_stamp(metadata.get(METADATA_KEY, "{}"), path)
    table = replace(from_named(str(path), arrays, choice.keeping_all() if stamp else choice), stamp=stamp)
    return with_columns(table, json.loads(metadata.get(TEXT_COLUMNS_KEY, "{}")))
