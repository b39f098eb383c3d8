"""Views of the vectors that no rescaling or redundant column can spoil."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.statistics.whitening import ROUNDING_NOISE, Projection

_FLOAT32_NOISE = 1e-13
_OUTLIER_FACTOR = 20
IMAGE_SIDE = 16

View = tuple[Tensor, Tensor]  # the known rows and the query rows


def shrink(images: np.ndarray, side: int) -> Tensor:
    size = min(images.shape[2], side), min(images.shape[3], side)
    return torch.cat([F.adaptive_avg_pool2d(part / 255, size) for part in torch.from_numpy(images).split(256)])


def as_features(x: np.ndarray) -> np.ndarray:
    """Vectors as they are; images as their pixels, averaged down to at most IMAGE_SIDE a side."""
    if x.ndim == 2:
        return x
    return shrink(x, IMAGE_SIDE).flatten(1).numpy()


class Views:
    """The attacker's labelled rows and the rows to be read, as (known, query) pairs."""

    def __init__(self, known: np.ndarray, query: np.ndarray) -> None:
        self.known = known
        self.query = query
        # A few wild rows would otherwise set the scale of every view, so they are drawn in.
        center = np.median(known[:: len(known) // 2000 + 1], 0)
        lengths = [np.linalg.norm(rows - center, axis=1, keepdims=True) for rows in (known, query)]
        limit = np.float32(_OUTLIER_FACTOR * np.quantile(lengths[0], 0.9))
        if 0 < limit < max(length.max() for length in lengths):
            self.known, self.query = (
                center + (rows - center) * (limit / length.clip(limit))
                for rows, length in zip((known, query), lengths, strict=True)
            )

    def _projected(self, whiten: bool, floor: float = ROUNDING_NOISE) -> View:
        projection = Projection.fit(self.known, whiten, floor)
        return projection(self.known), projection(self.query)

    @cached_property
    def plain(self) -> View:
        return self._projected(whiten=False)

    @cached_property
    def white(self) -> View:
        return self._projected(whiten=True)

    @cached_property
    def full_rank(self) -> View:
        """Faint directions too. Mostly noise, which drowns a neighbour vote; but S may have been shrunk into one."""
        return self._projected(whiten=True, floor=_FLOAT32_NOISE)

    @property
    def native(self) -> View:
        return torch.from_numpy(self.known), torch.from_numpy(self.query)
