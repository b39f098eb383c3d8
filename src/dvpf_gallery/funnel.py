"""A funnel that `dvpf export` wrote, run by ONNX Runtime."""

import json
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dvpf_gallery.errors import GalleryError, warn
from dvpf_gallery.scores import unit

_NUMBERS_PER_RUN = 2**19
_REMEDY = "Give the .onnx file that `dvpf export` writes."


def as_rows(given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """One row of that shape or several, as [n, *shape]."""
    try:
        rows = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise GalleryError(f"The embeddings do not form an array ({error}). Give numbers of shape {shape}.") from error
    if rows.dtype == object and rows.ndim == 1:  # a data frame's column
        return as_rows(rows.tolist(), shape) if any(map(np.iterable, rows)) else as_rows(rows.astype(str), shape)
    if rows.dtype.kind not in "fiu":
        raise GalleryError(f"The embeddings are not numbers. Give one or more rows of shape {shape}.")
    if rows.shape not in (shape, rows.shape[:1] + shape):
        raise GalleryError(f"The embeddings have shape {rows.shape}, but each row must have shape {shape}.")
    return rows.reshape(-1, *shape)


def usable(rows: np.ndarray, first_row: int = 0) -> np.ndarray:
    """The rows as float32. Zeros and NaN stand for a failed embedding, and all such rows would match one another."""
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


def as_releases(given: ArrayLike, width: int, first_row: int = 0) -> np.ndarray:
    """Rows that have been through the funnel already, at unit length."""
    return unit(usable(as_rows(given, (width,)), first_row))


class Funnel:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        import onnxruntime  # here, because listing and deleting need no funnel

        self.path = Path(path).expanduser()
        if not self.path.is_file():
            raise GalleryError(f"{self.path} is not a file. {_REMEDY}")
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it slows the search that follows
        try:
            self._session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise GalleryError(f"{self.path} cannot be run ({str(error)[:200]}). {_REMEDY}") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        shapes = {entry.name: entry.shape for entry in self._session.get_inputs()}
        try:
            self.fingerprint: str = metadata["fingerprint"]
            self.blocks = int(metadata.get("blocks", 0))
            audited = json.loads(metadata.get("thresholds", "null")) or {}
            self.thresholds = {float(rate): float(threshold) for rate, threshold in audited.items()}
            self.backbone = json.loads(metadata.get("backbone", "null"))
            self._lengths = json.loads(metadata.get("lengths", "null"))
            self._fixed_batch = shapes["x"][0] if isinstance(shapes["x"][0], int) else None
            self.input_shape = tuple(map(int, shapes["x"][1:]))
            self._noise_width = int(shapes["noise"][1]) if "noise" in shapes else 0
            self.width = int(self._session.get_outputs()[0].shape[1])
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise GalleryError(f"{self.path} does not describe a funnel ({error!r}). {_REMEDY}") from error

    def release(self, given: ArrayLike, first_row: int = 0) -> np.ndarray:
        """Releases of unit length. `first_row` is the index by which messages call the first row."""
        rows = as_rows(given, self.input_shape)
        size = self._fixed_batch or max(_NUMBERS_PER_RUN // int(np.prod(self.input_shape)), 1)
        released = np.empty((len(rows), self.width), np.float32)
        for start in range(0, len(rows), size):
            x = usable(rows[start : start + size], first_row + start)
            x = x / 255 if rows.dtype == np.uint8 and x.ndim == 4 else x  # a graph takes pixels from 0 to 1
            self._check_scale(x, first_row + start)
            released[start : start + size] = unit(usable(self._run(x), first_row + start))
        return released

    def _check_scale(self, x: np.ndarray, first_row: int) -> None:
        if self._lengths is None or x.ndim > 2:
            return
        lengths = np.linalg.norm(x.astype(np.float64), axis=1)
        trained = f"the funnel was trained on length {self._lengths['typical']:.3g}"
        remedy = "On the wrong scale different people match and little is hidden. Give embeddings as in training."
        low, high = self._lengths["accepted"]
        if len(off := np.flatnonzero((lengths < low) | (lengths > high))):
            raise GalleryError(
                f"The embedding at index {first_row + off[0]} has length {lengths[off[0]]:.3g}, but {trained}. {remedy}"
            )
        low, high = self._lengths["usual"]
        if not low <= np.median(lengths) <= high:
            warn(f"The embeddings have an unusual length: {trained}. {remedy}")

    def _run(self, x: np.ndarray) -> np.ndarray:
        inputs = {"x": np.resize(x, (self._fixed_batch, *self.input_shape)) if self._fixed_batch else x}
        if self._noise_width:  # seeded by the system, because whoever knows the noise can subtract it
            shape = (len(inputs["x"]), self._noise_width)
            inputs["noise"] = np.random.default_rng().standard_normal(shape, np.float32)
        return self._session.run(None, inputs)[0][: len(x)]
