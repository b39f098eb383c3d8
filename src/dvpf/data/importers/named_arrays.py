"""Tables from a file of named arrays: one matrix with its labels beside it, or the vectors of each name."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dvpf.data.importers.arrays import AS_GIVEN, image_table, matrix_shape, vector_table, with_columns
from dvpf.data.importers.choice import Choice, names_a_split, names_vectors, seems_transposed
from dvpf.data.importers.keys import key_column_name, numbers_coordinates
from dvpf.data.limits import MAX_UNPACKED_BYTES
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing

Index = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that stays in its file until a part of it is read. Links may give one array several names."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> "Stored":
        return cls(array.shape, array.dtype, lambda index: array[index])

    @property
    def rank(self) -> int:
        return sum(size != 1 for size in self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numbers(self) -> bool:
        return self.dtype.kind in "fiub" and self.size > 0

    def transposed(self) -> "Stored":
        def read(index: Index) -> np.ndarray:
            whole = (*index, *[slice(None)] * (len(self.shape) - len(index)))
            return self.read(whole[::-1]).T

        return Stored(self.shape[::-1], self.dtype, read)


def _check_size(source: str, arrays: Mapping[str, Stored]) -> None:
    if sum(array.size * array.dtype.itemsize for array in arrays.values()) > MAX_UNPACKED_BYTES:
        raise DvpfError(
            f"{source}: {listing(arrays, 3)} unpack to over {MAX_UNPACKED_BYTES:,} bytes. Use Parquet, which streams."
        )


def matrix_table(source: str, array: Stored, choice: Choice) -> Table:
    array = array.transposed() if "columns" in choice.endings else array
    is_one_vector = array.rank == 1 and len(array.shape) == 1 and array.dtype.kind == "f"
    shape = (1, array.size) if is_one_vector else matrix_shape(array.shape)
    if len(shape) == 4 and array.is_numbers:
        _check_size(source, {} if isinstance(array.read((slice(1),)), np.memmap) else {"the images": array})
        return image_table(source, array.read(()))
    if len(shape) != 2 or not array.is_numbers:
        raise DvpfError(f"{source} holds an array of shape {array.shape}. Give numbers of shape [rows, width].")
    axis = array.shape.index(shape[0]) if shape[0] > 1 else 0

    def read(start: int, stop: int) -> np.ndarray:
        index = (*[slice(None)] * axis, slice(start, stop)) if shape[0] > 1 else ()
        return np.asarray(array.read(index)).reshape(-1, shape[1])

    return vector_table(source, shape, read, choice)


def _columns(source: str, arrays: Mapping[str, Stored]) -> dict[str, np.ndarray]:
    distinct = {(posixpath.basename(name), array): name for name, array in arrays.items()}
    arrays = {name: arrays[name] for name in distinct.values()}
    _check_size(source, arrays)
    leaves = [posixpath.basename(name) for name in arrays]
    columns = {}
    for leaf, (name, array) in zip(leaves, arrays.items(), strict=True):
        values = np.asarray(array.read(())).reshape(-1)
        values = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        columns[leaf if leaves.count(leaf) == 1 else name] = values.astype(values.dtype.newbyteorder("="))
    return columns


def _beside(arrays: Mapping[str, Stored], key: str, rows: int) -> dict[str, Stored]:
    """The labels of one matrix. Arrays of another length, or in the group of another matrix, belong elsewhere."""
    own = {posixpath.dirname(name) for name, array in arrays.items() if array is arrays[key]}
    taken = {posixpath.dirname(name) for name, array in arrays.items() if array.rank > 1} - {"", *own}
    return {
        name: array
        for name, array in arrays.items()
        if name != key and array.rank <= 1 and array.size == rows and posixpath.dirname(name) not in taken
    }


def _by_name(source: str, arrays: Mapping[str, Stored]) -> Table:
    _check_size(source, arrays)
    leaves = {posixpath.basename(name) for name in arrays}
    matrices = {name: np.atleast_2d(np.squeeze(array.read(()))) for name, array in arrays.items()}
    width = int(np.median([matrix.shape[-1] for matrix in matrices.values()]))
    for name, matrix in matrices.items():
        if matrix.shape[1:] != (width,):
            raise DvpfError(f"{source}: {name!r} has shape {arrays[name].shape}, others {width} numbers. Drop it.")
    keys = [posixpath.dirname(name) if len(leaves) == 1 < len(arrays) else name for name in arrays]
    table = matrix_table(source, Stored.of(np.concatenate(list(matrices.values()))), AS_GIVEN)
    return with_columns(table, {key_column_name(keys[0]): np.repeat(keys, [len(m) for m in matrices.values()])})


def _are_by_name(arrays: Mapping[str, Stored]) -> bool:
    names = list(arrays)
    if len(names) < 2 or numbers_coordinates(names) or any(array.rank > 2 for array in arrays.values()):
        return False
    if all(array.rank == 1 for array in arrays.values()):
        return True
    # Matrices of one size may be the same rows from several models.
    differ = len({array.shape for array in arrays.values()}) > 1
    are_matrices = all(len(array.shape) > 1 for array in arrays.values())  # and not a matrix beside its mean
    share_width = len({array.shape[-1:] for array in arrays.values()}) == 1
    name_sets = any(names_a_split(name) or names_vectors(name.partition("/")[0]) for name in names)
    return differ and are_matrices and share_width and len(set(arrays.values())) > 2 and not name_sets


def _alike(arrays: Mapping[str, Stored]) -> bool:
    """Most are of one width, unlike a vector and its box."""
    widths = Counter(next(size for size in reversed(array.shape) if size != 1) for array in arrays.values())
    return max(widths.values()) > len(arrays) / 2


def _candidates(source: str, arrays: Mapping[str, Stored], choice: Choice) -> dict[str, Stored]:
    """One matrix, or the arrays that go by name, or else all that could hold the vectors."""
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


def _oriented(source: str, arrays: Mapping[str, Stored], key: str, choice: Choice) -> Stored:
    """MATLAB's users keep a vector in each row or in each column. Labels beside the matrix show which."""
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


def from_named(source: str, arrays: Mapping[str, Stored], column: str | None, *, from_matlab: bool = False) -> Table:
    choice = Choice.of(column)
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
    table = matrix_table(source, _oriented(source, arrays, key, choice) if from_matlab else arrays[key], choice)
    return with_columns(table, _columns(source, _beside(arrays, key, len(table))))


def labels_in(source: str, arrays: Mapping[str, Stored]) -> dict[str, np.ndarray]:
    lists = {name: array for name, array in arrays.items() if array.rank == 1}
    if not lists:
        raise DvpfError(f"{source} holds no list of labels. Give one class per row, not one-hot.")
    return _columns(source, lists)
