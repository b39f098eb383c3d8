"""Tables from arrays in memory."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dvpf.data.importers.arrow import as_column, from_arrow, unwrap_vector
from dvpf.data.importers.choice import Choice
from dvpf.data.importers.id_columns import refusing_strays, stray_positions
from dvpf.data.importers.packed import is_packed
from dvpf.data.importers.vectors import as_matrix, check_width
from dvpf.data.table import CHUNK_ROWS, Table, place_in
from dvpf.errors import DvpfError, listing

AS_GIVEN = Choice(None, frozenset({"all"}))


def to_numpy(values: Any, name: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return np.asarray(values.float() if values.is_floating_point() else values)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    values = list(map(unwrap_vector, values))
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
    """[rows, width] if only axes of length 1 stand in the way, as when answers to single inputs are stacked."""
    inner = [size for size in shape[1:] if size != 1]
    if len(shape) > 2 and len(inner) <= 1:
        return (shape[0], *(inner or [1]))
    return shape[1:] if len(shape) == 3 and shape[0] == 1 else shape


def vector_table(
    name: str, shape: tuple[int, ...], read: Callable[[int, int], np.ndarray], choice: Choice = AS_GIVEN
) -> Table:
    """`read` gives the rows from a start to a stop."""
    check_width(shape[1], name)
    starts = range(0, shape[0], CHUNK_ROWS)
    names = [f"column_{n + 1}" for n in range(shape[1])]

    def stored() -> Iterator[np.ndarray]:
        return (read(start, min(start + CHUNK_ROWS, shape[0])) for start in starts)

    def matrices() -> Iterator[np.ndarray]:
        return (as_matrix(chunk, place_in(name, start=start)) for start, chunk in zip(starts, stored(), strict=True))

    if not (strays := stray_positions(matrices()) if choice.sets_strays_aside else []):
        return Table(name, shape[0], {}, vectors=lambda: refusing_strays(matrices(), name, names, choice))
    labels = np.concatenate([chunk[:, strays] for chunk in stored()]).astype(np.float64)
    table = Table(name, shape[0], {}, vectors=lambda: (np.delete(matrix, strays, 1) for matrix in matrices()))
    return with_columns(table, {names[n]: values for n, values in zip(strays, labels.T, strict=True)})


def from_array(name: str, values: Any) -> Table:
    array = to_numpy(values, name)
    array = array.reshape(matrix_shape(array.shape))
    if array.ndim == 4 and array.size:
        return image_table(name, array)
    if array.ndim != 2 or not len(array) or array.dtype.kind not in "fiub":
        raise DvpfError(f"{name} holds an array of shape {array.shape}. Give numbers of shape [rows, width].")
    return vector_table(name, array.shape, lambda start, stop: array[start:stop])


def _feature_key(name: str, ranks: Mapping[str, int], choice: Choice) -> str:
    found = choice.among(list(ranks))
    if not found and not choice.name:
        found = Choice("image").among(list(ranks)) or [key for key, rank in ranks.items() if rank > 1]
    if len(found) > 1:
        raise DvpfError(f"{name} holds several sets of vectors: {listing(found)}. Name one with --column.")
    if not found:
        wanted = choice.name or "embedding"
        raise DvpfError(f"{name} has no array {wanted!r}. It holds {listing(ranks)}; name one with --column.")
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
    ranks = {key: 1 + np.ndim(unwrap_vector(next(iter(v), 0))) if np.iterable(v) else 0 for key, v in arrays.items()}
    key = _feature_key(name, ranks, Choice.of(column))
    if ranks[key] == 1 and is_packed(next(iter(arrays[key]), None)):
        table = from_arrow(name, pa.table({key: as_column(arrays[key])}), column)
    else:
        table = from_array(name, arrays[key])
    return with_columns(table, {k: v for k, v in arrays.items() if ranks[k] == 1 and k != key})
