"""Views of the vectors that no rescaling or redundant column can spoil."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_ROUNDING_NOISE = 1e-5  # of the largest variance
_FLOAT32_NOISE = 1e-13
_OUTLIER_FACTOR = 20
IMAGE_SIDE = 16


def shrink(images: np.ndarray, side: int) -> Tensor:
    size = min(images.shape[2], side), min(images.shape[3], side)
    return torch.cat([F.adaptive_avg_pool2d(part / 255, size) for part in torch.from_numpy(images).split(256)])


def as_features(x: np.ndarray) -> np.ndarray:
    """Vectors as they are; images as their pixels, averaged down to at most IMAGE_SIDE a side."""
    if x.ndim == 2:
        return x
    return shrink(x, IMAGE_SIDE).flatten(1).numpy()


@dataclass(frozen=True)
class Projection:
    center: Tensor
    basis: Tensor

    @classmethod
    def fit(cls, z: np.ndarray, whiten: bool, floor: float = _ROUNDING_NOISE) -> "Projection":
        """Onto the principal directions that hold more than rounding noise."""
        rows = torch.from_numpy(z).double()
        center, scale = rows.mean(0), torch.ones(z.shape[1], dtype=torch.float64)
        if whiten:  # standardising first keeps a tiny coordinate from being taken for noise
            scale = rows.std(0, correction=0)
            scale = scale.where(scale > 0, 1)
        centered = (rows - center) / scale
        if len(z) < z.shape[1]:
            _, singular, directions = torch.linalg.svd(centered, full_matrices=False)
            variances, directions = singular.square().flip(0) / len(z), directions.T.flip(1)
        else:
            variances, directions = torch.linalg.eigh(centered.T @ centered / len(z))
        if variances[-1] <= 0:
            return cls(center, torch.zeros(z.shape[1], 1, dtype=torch.float64))
        keep = variances > variances[-1] * floor
        spread = variances[keep] if whiten else variances[keep].mean()
        return cls(center, directions[:, keep] / spread.sqrt() / scale[:, None])

    def __call__(self, z: np.ndarray) -> Tensor:
        return ((torch.from_numpy(z).double() - self.center) @ self.basis).float()


class Views:
    """The attacker's labelled rows and the rows to be read, as (known, query) pairs."""

    def __init__(self, known: np.ndarray, query: np.ndarray) -> None:
        self.known, self.query = known, query
        # A few wild rows would otherwise set the scale of every view, so they are drawn in.
        center = np.median(known[:: len(known) // 2000 + 1], 0)
        lengths = [np.linalg.norm(rows - center, axis=1, keepdims=True) for rows in (known, query)]
        limit = np.float32(_OUTLIER_FACTOR * np.quantile(lengths[0], 0.9))
        if 0 < limit < max(length.max() for length in lengths):
            self.known, self.query = (
                center + (rows - center) * (limit / length.clip(limit))
                for rows, length in zip((known, query), lengths, strict=True)
            )

    def _projected(self, whiten: bool, floor: float = _ROUNDING_NOISE) -> tuple[Tensor, Tensor]:
        projection = Projection.fit(self.known, whiten, floor)
        return projection(self.known), projection(self.query)

    @cached_property
    def plain(self) -> tuple[Tensor, Tensor]:
        return self._projected(whiten=False)

    @cached_property
    def white(self) -> tuple[Tensor, Tensor]:
        return self._projected(whiten=True)

    @cached_property
    def full_rank(self) -> tuple[Tensor, Tensor]:
        """Faint directions too. Mostly noise, which drowns a neighbour vote; but S may have been shrunk into one."""
        return self._projected(whiten=True, floor=_FLOAT32_NOISE)

    @property
    def native(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.known), torch.from_numpy(self.query)


def unit(z: Tensor | np.ndarray) -> Tensor:
    z = torch.as_tensor(z)
    largest = z.abs().amax(1, keepdim=True)  # divided out first, so that squaring cannot overflow
    return F.normalize((z / largest.where(largest > 0, 1)).float())


def cosine_blocks(query: Tensor | np.ndarray, known: Tensor | np.ndarray) -> Iterator[tuple[int, Tensor]]:
    """(first query row, cosines) in blocks of bounded memory."""
    query, known = unit(query), unit(known)
    size = max(2**22 // len(known), 1)
    return ((start, query[start : start + size] @ known.T) for start in range(0, len(query), size))


def nearest(
    query: Tensor | np.ndarray, known: Tensor | np.ndarray, count: int, groups: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Cosines and positions of the nearest known rows. With `groups`, a row skips its own group."""
    count = min(count, len(known))
    cosines, positions = torch.empty(len(query), count), torch.empty(len(query), count, dtype=torch.long)
    for start, block in cosine_blocks(query, known):
        rows = slice(start, start + len(block))
        if groups is not None:
            block.masked_fill_(torch.from_numpy(groups[rows, None] == groups), -1e3)
        cosines[rows], positions[rows] = block.topk(count)
    return cosines, positions
