"""From embeddings as users hold them to releases, by a funnel that `dvpf export` wrote and ONNX Runtime runs."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.fitted import fingerprints_in, row_fingerprints
from dvpf_gallery.forks import holding_forks_back
from dvpf_gallery.runtime import in_threads, open_session
from dvpf_gallery.scores import in_blocks, unit
from dvpf_gallery.stores.records import Space
from dvpf_gallery.thresholds import Evidence

EMBEDDING = "embedding"
SCALE_TOLERANCE = 1.5  # by which a graph's `usual` lengths go beyond the training rows'
GROSS_SCALE_ERROR = 3.0
SAME_MODEL = (
    "On rows of another face model or scale, different people match and little is hidden. Give embeddings made and "
    "scaled as in training."
)
_LEAST_TOLERANCE = 1.15
_SPREADS_OF_ROOM = 1.5  # for a population whose lengths differ from the training rows'
_DEEPEST = 4  # a list of photos, each a list of faces, each a record, which holds an array
_NUMBERS_PER_RUN = 2**17  # what the graph makes of them stays in the processor's cache
_ROWS_PER_HASH = 4096
_STATED = ("impostors", "thresholds", "lengths", "enrolled", "enrolled_rows")
_REMEDY = "Give the .onnx file that `dvpf export` writes."
_UNFAMILIAR = "is unlike the rows that trained the funnel, as one from another face model is"

Embeddings = Any  # arrays, tensors, data frames, pgvector's vectors, DeepFace's records, or lists of those
Refusals = dict[int, str]  # by row, what is wrong with it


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


def are_failed(rows: np.ndarray) -> np.ndarray:
    """Say which rows are zeros, or not finite in float32, as failed embeddings are."""
    numbers = tuple(range(1, rows.ndim))
    with np.errstate(over="ignore"):
        rows = np.asarray(rows, np.float32)
    return np.asarray(~np.isfinite(rows).all(numbers) | ~rows.any(numbers))


def usable(rows: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Return the rows as float32. Failed embeddings, of zeros or NaN, are refused: they would match one another."""
    if len(failed := np.flatnonzero(are_failed(rows))):
        raise GalleryError(
            f"The embedding at index {first_row + failed[0]} is all zeros, or holds NaN or an infinite number, as "
            "failed embeddings do. Embed that photo again, or leave it out."
        )
    return np.ascontiguousarray(rows, np.float32)


def accepted_lengths(low: float, typical: float, high: float) -> tuple[float, float]:
    """Return the accepted range from the training rows' lengths. The less those vary, the narrower it is."""

    def room(spread: float) -> float:
        return min(max(spread**_SPREADS_OF_ROOM, _LEAST_TOLERANCE), GROSS_SCALE_ERROR)

    return low / room(typical / low), high * room(high / typical)


class Funnel:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise GalleryError(f"A gallery's funnel is a file's path, not {type(path).__name__}. {_REMEDY}")
        path = Path(path).expanduser()
        if not path.is_file():
            raise GalleryError(f"{path} is not a file. {_REMEDY}")
        try:
            self._session = open_session(path)
        except Exception as error:  # its errors share no other base
            raise GalleryError(f"{path} cannot be run ({str(error)[:200]}). {_REMEDY}") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        shapes = {entry.name: entry.shape for entry in self._session.get_inputs()}
        try:
            width = int(self._session.get_outputs()[0].shape[1])
            self.space = Space(metadata["fingerprint"], width, int(metadata.get("blocks", 0)))
            stated = {name: json.loads(metadata.get(name, "null")) for name in _STATED}
            self._fitted_rows = fingerprints_in(stated["enrolled_rows"] or "")
            self.evidence = Evidence.from_json(stated)
            self.backbone = json.loads(metadata.get("backbone", "null"))
            self._lengths = stated["lengths"] and _typical_and_accepted(stated["lengths"])
            self._fixed_batch = shapes["x"][0] if isinstance(shapes["x"][0], int) else None
            self.input_shape = tuple(map(int, shapes["x"][1:]))
            self._noise_width = int(shapes["noise"][1]) if "noise" in shapes else 0
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise GalleryError(f"{path} does not describe a funnel ({error!r}). {_REMEDY}") from error

    def release(
        self, given: Embeddings, first_row: int = 0, out: np.ndarray | None = None
    ) -> tuple[np.ndarray, Refusals]:
        """Return releases of unit length, NaN where refused, and the refusals by row, counted from `first_row`."""
        rows = as_rows(given, self.input_shape)
        size = self._fixed_batch or max(_NUMBERS_PER_RUN // int(np.prod(self.input_shape)), 1)
        released = np.empty((len(rows), self.space.width), np.float32) if out is None else out

        def release_from(start: int) -> Refusals:
            x = usable(rows[start : start + size], first_row + start)
            x = x / 255 if rows.dtype == np.uint8 and x.ndim == 4 else x  # a graph takes pixels from 0 to 1
            z = self._run(x)
            is_released = np.isfinite(z).all(1) & z.any(1)
            refused = dict.fromkeys(np.flatnonzero(~is_released).tolist(), _UNFAMILIAR) | self._off_scale(x)
            z[list(refused)] = np.nan
            released[start : start + size] = unit(z)
            return {first_row + start + row: refused[row] for row in sorted(refused)}

        parts = in_threads(release_from, range(0, len(rows), size))
        return released, {row: reason for part in parts for row, reason in part.items()}

    def were_fitted(self, rows: np.ndarray) -> np.ndarray:
        """Say which rows are, to the last bit, among the gallery's rows that the funnel was fitted on."""
        found = np.zeros(len(rows), bool)
        for start in range(0, len(rows), _ROWS_PER_HASH) if self._fitted_rows else ():
            hashes = row_fingerprints(rows[start : start + _ROWS_PER_HASH].astype(np.float32)).tolist()
            found[start : start + _ROWS_PER_HASH] = [one in self._fitted_rows for one in hashes]
        return found

    def _off_scale(self, x: np.ndarray) -> Refusals:
        if not self._lengths or x.ndim > 2:
            return {}
        typical, low, high = self._lengths
        lengths = np.linalg.norm(x.astype(np.float64), axis=1)
        return {
            row: f"has length {lengths[row]:.3g}, but the funnel was trained on length {typical:.3g}"
            for row in np.flatnonzero((lengths < low) | (lengths > high)).tolist()
        }

    def _run(self, x: np.ndarray) -> np.ndarray:
        inputs = {"x": np.resize(x, (self._fixed_batch, *self.input_shape)) if self._fixed_batch else x}
        if self._noise_width:
            inputs["noise"] = secure_noise(len(inputs["x"]), self._noise_width)
        with holding_forks_back():
            return self._session.run(None, inputs)[0][: len(x)]


def secure_noise(rows: int, width: int) -> np.ndarray:
    """Draw the `noise` input of a random funnel's graph. Whoever could predict it could subtract it.

    Args:
        rows: The number of rows in the call.
        width: The funnel's `config.noise_dim`, which is the width of that input.

    Returns:
        Standard normal numbers in float32, from the operating system's cryptographic generator.
    """
    # Box and Muller's transform, as in `dvpf.models`, whose files travel with a funnel and can share nothing.
    coarse, fine, turn = np.frombuffer(os.urandom(24 * rows * width), np.uint64).reshape(3, rows, width) / 2.0**64
    radius = np.sqrt(-2 * np.log(coarse + (fine + 2.0**-64) / 2.0**64))
    return np.asarray(radius * np.cos(2 * np.pi * turn), np.float32)


def _typical_and_accepted(lengths: dict) -> tuple[float, float, float]:
    """Work the lengths out from the `usual` range, which all graphs state alike. Early ones accept far too much."""
    low, high = lengths["usual"]
    return lengths["typical"], *accepted_lengths(low * SCALE_TOLERANCE, lengths["typical"], high / SCALE_TOLERANCE)


@dataclass(frozen=True)
class Releases:
    """The releases of all the rows of one call, and which rows were refused."""

    z: np.ndarray  # of unit length; NaN where refused
    refused: Refusals
    is_fitted: np.ndarray  # never so for rows that came released

    @property
    def accepted(self) -> np.ndarray:
        return np.delete(np.arange(len(self.z)), list(self.refused))

    def first_refusal(self) -> str:
        row, reason = next(iter(self.refused.items()))
        return f"The embedding at index {row} {reason}."


def _take_released(rows: np.ndarray, blocks: int, first_row: int, out: np.ndarray) -> None:
    """Check rows that came released, and put them into `out` at unit length."""
    size = max(_NUMBERS_PER_RUN // rows.shape[1], 1)

    def check_from(start: int) -> None:
        part = out[start : start + size] = unit(usable(rows[start : start + size], first_row + start))
        if blocks and (in_blocks(part, blocks)[..., 0] < 0).any():
            raise GalleryError("These rows are not blinded, so the gallery's funnel did not release them.")

    in_threads(check_from, range(0, len(rows), size))


def releases_of(
    rows: Embeddings, funnel: Funnel | None, space: Space, are_released: bool, expected: int = 0
) -> Releases:
    """Release rows, or an iterator over chunks. If the funnel refuses most it raises: the rest only slipped through.

    If so many rows come as were `expected`, they are held only once.
    """
    if funnel is None and not are_released:
        raise GalleryError("Raw embeddings need the gallery's funnel. Give the .onnx file that it was started with.")
    funnel = None if are_released else funnel
    z = np.empty((expected, space.width), np.float32)
    is_fitted = [np.zeros(0, bool)]
    refused: Refusals = {}
    count = 0
    for chunk in rows if isinstance(rows, Iterator) else [rows]:
        x = as_rows(chunk, funnel.input_shape if funnel else (space.width,))
        if count + len(x) > len(z):
            z, full = np.empty((2 * count + len(x), space.width), np.float32), z
            z[:count] = full[:count]
        if funnel:
            refused |= funnel.release(x, count, z[count : count + len(x)])[1]
        else:
            _take_released(x, space.blocks, count, z[count : count + len(x)])
        is_fitted.append(funnel.were_fitted(x) if funnel else np.zeros(len(x), bool))
        count += len(x)
    releases = Releases(z[:count], refused, np.concatenate(is_fitted))
    if 2 * len(refused) > count:
        share = f" The funnel refuses {len(refused):,} of the {count:,} rows, so none is used." if count > 1 else ""
        raise GalleryError(f"{releases.first_refusal()}{share} {SAME_MODEL}")
    return releases
