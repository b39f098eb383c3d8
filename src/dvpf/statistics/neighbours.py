"""Nearest neighbours and their vote, in bounded memory."""

import numpy as np
import torch
from torch import Tensor

from dvpf.statistics.comparison import Compare, cosine, score_blocks

_BARRED = -1e3  # far below any score, and finite, so that a row with no other neighbour still has a vote


def nearest(
    query: Tensor | np.ndarray,
    known: Tensor | np.ndarray,
    count: int,
    groups: np.ndarray | None = None,
    compare: Compare = cosine,
) -> tuple[Tensor, Tensor]:
    """Scores and positions of the nearest known rows.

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
    """Each class's share of the neighbours' weight, relative to its share of the rows: [query rows, classes]."""
    shares = torch.bincount(y) / len(y)
    votes = cosines.new_zeros(len(cosines), len(shares)).scatter_add_(1, y[positions], (sharpness * cosines).softmax(1))
    return votes / shares.clamp_min(1e-12) - 1
