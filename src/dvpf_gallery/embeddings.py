"""From embeddings as users hold them to an array of rows, and the lengths of row that a funnel accepts."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from dvpf_gallery.errors import GalleryError

EMBEDDING = "embedding"
SCALE_TOLERANCE = 1.5  # by which a graph's `usual` lengths go beyond the training rows'
GROSS_SCALE_ERROR = 3.0
_LEAST_TOLERANCE = 1.15
_SPREADS_OF_ROOM = 1.5  # for a population whose lengths differ from the training rows'
_DEEPEST = 4  # a list of photos, each a list of faces, each a record, which holds an array

Embeddings = Any  # arrays, tensors, data frames, pgvector's vectors, DeepFace's records, or lists of those


def _unwrapped(given: Any) -> Any:
    """Take the numbers out of a record, a tensor or another library's object."""
    columns = getattr(given, "column_names", None) or getattr(given, "columns", ())
    if EMBEDDING in (given if isinstance(given, Mapping) else columns):
        given = given[EMBEDDING]
    if hasattr(given, "detach"):  # a tensor, which may lie on a device, take gradients or be bfloat16
        given = given.detach().cpu()
        return (given.float() if given.is_floating_point() else given).numpy()
    if hasattr(given, "to_numpy"):
        return given.to_numpy()
    return np.asarray(given) if hasattr(given, "__array__") or isinstance(given, memoryview) else given


def _array(given: Any, shape: tuple[int, ...], depth: int = 0) -> np.ndarray:
    given = _unwrapped(given)
    if depth > _DEEPEST or isinstance(given, str | bytes | Mapping) or not np.iterable(given):
        raise GalleryError(
            f"The embeddings are not numbers, but {type(given).__name__}. Give one or more rows of shape {shape}, or "
            f"records with an {EMBEDDING!r}."
        )
    if isinstance(given, np.ndarray) and given.dtype != object:
        return given
    entries = list(given)
    if not entries:
        return np.empty((0, *shape), np.float32)
    first: Any = entries
    for _ in shape:
        first = first[0] if isinstance(first, list | tuple) and first else None
    if isinstance(first, Number) or getattr(first, "ndim", None) == 0:
        return np.asarray(entries)
    rows = [_array(entry, shape, depth + 1) for entry in entries]
    for index, row in enumerate(rows):  # or a photo of two faces would shift the rows against their identities
        if row.shape not in (shape, (1, *shape)):
            raise GalleryError(
                f"The entry at index {index} has shape {row.shape}. Give one row of shape {shape} there."
            )
    return np.stack([row.reshape(shape) for row in rows])


def as_rows(given: Embeddings, shape: tuple[int, ...]) -> np.ndarray:
    """Return one row of that shape, several or none, as [n, *shape]."""
    try:
        rows = _array(given, shape)
    except GalleryError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise GalleryError(f"The embeddings do not form an array ({error}). Give numbers of shape {shape}.") from error
    if rows.dtype.kind not in "fiu":
        raise GalleryError(f"The embeddings are not numbers. Give one or more rows of shape {shape}.")
    count = rows.shape[:1]
    if rows.shape not in (shape, (*count, *shape), (*count, 1, *shape), (0,)):
        raise GalleryError(f"The embeddings have shape {rows.shape}, but each row must have shape {shape}.")
    return rows.reshape(-1, *shape)


def usable(rows: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Return the rows as float32. Failed embeddings, of zeros or NaN, are refused: they would match one another."""
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(rows, np.float32)
    numbers = tuple(range(1, rows.ndim))
    failed = np.flatnonzero(~np.isfinite(rows).all(numbers) | ~rows.any(numbers))
    if len(failed):
        raise GalleryError(
            f"The embedding at index {first_row + failed[0]} is all zeros, or holds NaN or an infinite number, as "
            "failed embeddings do. Embed that photo again, or leave it out."
        )
    return rows


def accepted_lengths(low: float, typical: float, high: float) -> tuple[float, float]:
    """Return the accepted range from the training rows' lengths. The less those vary, the narrower it is."""

    def room(spread: float) -> float:
        return min(max(spread**_SPREADS_OF_ROOM, _LEAST_TOLERANCE), GROSS_SCALE_ERROR)

    return low / room(typical / low), high * room(high / typical)
