"""An attacker's rows, in views that no rescaling or redundant column can spoil."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.preconditions import MOST_BLOCKS_TO_UNDO
from dvpf.runtime import statistics_device
from dvpf.statistics.moments import ROUNDING_NOISE, Projection
from dvpf_gallery.scores import blinded, in_blocks

_FLOAT32_NOISE = 1e-13
_OUTLIER_FACTOR = 20
_MOST_BLINDED_DIRECTIONS = 512
IMAGE_SIDE = 16

View = tuple[Tensor, Tensor]  # the known rows and the query rows


def shrink(images: np.ndarray, side: int) -> Tensor:
    size = min(images.shape[2], side), min(images.shape[3], side)
    return torch.cat([F.adaptive_avg_pool2d(part / 255, size) for part in torch.from_numpy(images).split(256)])


def as_features(x: np.ndarray) -> np.ndarray:
    """Return vectors as they are, and images as their pixels, averaged down to at most IMAGE_SIDE a side."""
    if x.ndim == 2:
        return x
    return shrink(x, IMAGE_SIDE).flatten(1).numpy()


@dataclass(frozen=True)
class Blinding:
    """How the rows under attack are blinded. With no blocks they are not."""

    blocks: int = 0
    has_signs: bool = False  # the rows are given before blinding, as one who holds the funnel can make them

    @property
    def can_be_undone(self) -> bool:
        """Whether attackers can weigh the choices of sign. That costs the square of the number of blocks."""
        return self.has_signs and 0 < self.blocks <= MOST_BLOCKS_TO_UNDO


NOT_BLINDED = Blinding()


def _clip_outliers(known: np.ndarray, query: np.ndarray, center: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Clip the lengths of a few wild rows, which would otherwise set the scale of every view."""
    lengths = [np.linalg.norm(rows - center, axis=1, keepdims=True) for rows in (known, query)]
    limit = np.float32(_OUTLIER_FACTOR * np.quantile(lengths[0], 0.9))
    if not 0 < limit < max(length.max() for length in lengths):
        return known, query
    known = center + (known - center) * (limit / lengths[0].clip(limit))
    return known, center + (query - center) * (limit / lengths[1].clip(limit))


class Views:
    """The attacker's labelled rows and the rows to be read, as (known, query) pairs on Accelerate's device.

    The query rows are blinded here, so that no attacker can see signs that their release would lack.
    """

    def __init__(self, known: np.ndarray, query: np.ndarray, blinding: Blinding = NOT_BLINDED) -> None:
        center = 0.0 if blinding.blocks else np.median(known[:: len(known) // 2000 + 1], 0)
        self.blinding = blinding
        self.device = statistics_device()  # of the views; the rows themselves are arrays
        self.as_given, query = _clip_outliers(known, query, center)  # with any signs that they came with
        self.known = blinded(self.as_given, blocks=blinding.blocks)
        self.query = blinded(query, blocks=blinding.blocks)

    def knowing(self, rows: np.ndarray) -> "Views":
        """Keep only these of the known rows."""
        return Views(self.as_given[rows], self.query, self.blinding)

    def asking(self, query: np.ndarray) -> "Views":
        """Replace the query rows."""
        return Views(self.as_given, query, self.blinding)

    def _projected(self, projection: Projection) -> View:
        return projection(self.known).to(self.device), projection(self.query).to(self.device)

    @cached_property
    def plain(self) -> View:
        return self._projected(Projection.fit(self.known, whiten=False))

    @cached_property
    def white(self) -> View:
        return self._projected(Projection.fit(self.known, whiten=True))

    @cached_property
    def _full_rank_whitener(self) -> Projection:
        return Projection.fit(self.known, whiten=True, floor=_FLOAT32_NOISE)

    @property
    def full_rank(self) -> View:
        """Whitened with the faint directions too. Their noise drowns a neighbour vote, but S may lie in one."""
        whitener = self._full_rank_whitener  # the view is large and seldom read, so it is not kept
        return self.white if whitener.basis.shape[1] == self.white[0].shape[1] else self._projected(whitener)

    @cached_property
    def blockwise(self) -> View:
        """Each block whitened by itself about the origin, so a sign stays a sign: [rows, blocks, block width]."""
        known, query = (
            torch.from_numpy(in_blocks(rows, self.blinding.blocks)).to(self.device).double()
            for rows in (self.as_given, self.query)
        )
        scale = known.square().mean(0).sqrt()
        scale = scale.where(scale > 0, 1)
        known, query = ((rows / scale).transpose(0, 1) for rows in (known, query))
        variances, directions = torch.linalg.eigh(known.mT @ known / known.shape[1])
        whiteners = directions * variances.clamp_min(ROUNDING_NOISE * known.shape[2]).rsqrt()[:, None]
        whiteners = whiteners[..., -max(_MOST_BLINDED_DIRECTIONS // len(known), 1) :]
        return (known @ whiteners).transpose(0, 1).float(), (query @ whiteners).transpose(0, 1).float()

    @property
    def native(self) -> View:
        return torch.from_numpy(self.known).to(self.device), torch.from_numpy(self.query).to(self.device)
