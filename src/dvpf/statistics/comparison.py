"""How two releases are compared, and nearest neighbours by any such comparison, in bounded memory."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf_gallery.scores import scores

_SCORES_PER_BLOCK = 2**22
_BARRED = -1e3  # far below any score, and finite, so that a row with no other neighbour still has a vote


class Compare(Protocol):
    """Rows of unit length, [..., m, width] and [..., n, width], to their scores, [..., m, n]. Higher is more alike."""

    def __call__(self, first: Tensor, second: Tensor, out: Tensor | None = None) -> Tensor: ...


def cosine(first: Tensor, second: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.matmul(first, second.mT, out=out)


def comparison_for(blocks: int) -> Compare:
    """Return the cosine or, for releases blinded in so many blocks, the highest cosine over the blocks' signs."""
    return partial(scores, blocks=blocks) if blocks else cosine


def unit(z: Tensor | np.ndarray) -> Tensor:
    z = torch.as_tensor(np.require(z, requirements=["C", "W"]) if isinstance(z, np.ndarray) else z)
    largest = z.abs().amax(1, keepdim=True)  # divided out first, so that squaring cannot overflow
    return F.normalize((z / largest.where(largest > 0, 1)).float())


def score_blocks(
    query: Tensor | np.ndarray, known: Tensor | np.ndarray, compare: Compare = cosine
) -> Iterator[tuple[int, Tensor]]:
    """Yield (first query row, scores against every known row) in blocks of bounded memory."""
    query = unit(query)
    known = unit(known)
    size = max(_SCORES_PER_BLOCK // len(known), 1)
    for start in range(0, len(query), size):
        yield start, compare(query[start : start + size], known)


def nearest(
    query: Tensor | np.ndarray,
    known: Tensor | np.ndarray,
    count: int,
    groups: np.ndarray | None = None,
    compare: Compare = cosine,
) -> tuple[Tensor, Tensor]:
    """Return the scores and positions of the nearest known rows.

    With `groups`, the query rows are the first of the known rows, and each skips its own group.
    """
    count = min(count, len(known))
    scores = torch.empty(len(query), count, device=known.device)
    positions = torch.empty_like(scores, dtype=torch.long)
    for start, block in score_blocks(query, known, compare):
        rows = slice(start, start + len(block))
        if groups is not None:
            block.masked_fill_(torch.from_numpy(groups[rows, None] == groups).to(block.device), _BARRED)
        scores[rows], positions[rows] = block.topk(count)
    return scores, positions


def vote(cosines: Tensor, positions: Tensor, y: Tensor, sharpness: float) -> Tensor:
    """Return each class's share of the neighbours' weight, relative to its share of the rows: [queries, classes]."""
    shares = torch.bincount(y) / len(y)
    votes = cosines.new_zeros(len(cosines), len(shares)).scatter_add_(1, y[positions], (sharpness * cosines).softmax(1))
    return votes / shares.clamp_min(1e-12) - 1
