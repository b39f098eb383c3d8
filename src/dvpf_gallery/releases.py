"""The releases of all the rows of one call, and which rows were refused."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dvpf_gallery.embeddings import Embeddings, as_rows, usable
from dvpf_gallery.errors import GalleryError
from dvpf_gallery.funnel import Funnel, Refusals
from dvpf_gallery.scores import blinded, unit
from dvpf_gallery.stores.header import Space

SAME_MODEL = (
    "On rows of another face model or scale, different people match and little is hidden. Give embeddings made and "
    "scaled as in training."
)


@dataclass(frozen=True)
class Releases:
    z: np.ndarray  # of unit length; NaN where refused
    refused: Refusals

    @property
    def accepted(self) -> np.ndarray:
        return np.delete(np.arange(len(self.z)), list(self.refused))

    def first_refusal(self) -> str:
        row, reason = next(iter(self.refused.items()))
        return f"The embedding at index {row} {reason}."


def _as_released(given: Embeddings, space: Space, first_row: int) -> np.ndarray:
    z = unit(usable(as_rows(given, (space.width,)), first_row))
    if not np.array_equal(blinded(z, blocks=space.blocks), z):
        raise GalleryError("These rows are not blinded, so the gallery's funnel did not release them.")
    return z


def _joined(parts: list[np.ndarray], width: int) -> np.ndarray:
    """Each part is given up once it is copied, so that a large import is not held twice."""
    joined = np.empty((sum(map(len, parts)), width), np.float32)
    end = len(joined)
    while parts:
        part = parts.pop()
        joined[end - len(part) : end] = part
        end -= len(part)
    return joined


def releases_of(rows: Embeddings, funnel: Funnel | None, space: Space, are_released: bool) -> Releases:
    """`rows` may be an iterator over chunks. If the funnel refuses most, the others only slipped through."""
    parts = []
    refused: Refusals = {}
    count = 0
    for chunk in rows if isinstance(rows, Iterator) else [rows]:
        if are_released:
            z = _as_released(chunk, space, count)
        elif funnel is None:
            raise GalleryError(
                "Raw embeddings need the gallery's funnel. Give the .onnx file that it was started with."
            )
        else:
            z, refused_here = funnel.release(chunk, count)
            refused |= refused_here
        parts.append(z)
        count += len(z)
    releases = Releases(_joined(parts, space.width), refused)
    if 2 * len(refused) > count:
        share = f" The funnel refuses {len(refused):,} of the {count:,} rows, so none is used." if count > 1 else ""
        raise GalleryError(f"{releases.first_refusal()}{share} {SAME_MODEL}")
    return releases
