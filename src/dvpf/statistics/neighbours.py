"""Cosines and nearest neighbours, in bounded memory."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional as F

_COSINES_PER_BLOCK = 2**22
_CHANCE_OF_REACHING_THE_CUT = 2.7e-11  # for one pair; far out, because real look-alikes make the tail heavy


def unit(z: Tensor | np.ndarray) -> Tensor:
    z = torch.as_tensor(np.ascontiguousarray(z) if isinstance(z, np.ndarray) else z)
    largest = z.abs().amax(1, keepdim=True)  # divided out first, so that squaring cannot overflow
    return F.normalize((z / largest.where(largest > 0, 1)).float())


def cosine_blocks(query: Tensor | np.ndarray, known: Tensor | np.ndarray) -> Iterator[tuple[int, Tensor]]:
    """(first query row, cosines) in blocks of bounded memory."""
    query, known = unit(query), unit(known)
    size = max(_COSINES_PER_BLOCK // len(known), 1)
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
            block.masked_fill_(torch.from_numpy(groups[: len(query)][rows, None] == groups), -1e3)
        cosines[rows], positions[rows] = block.topk(count)
    return cosines, positions


def vote(cosines: Tensor, positions: Tensor, y: Tensor, sharpness: float) -> Tensor:
    """Each class's share of the neighbours' weight, relative to its share of the rows: [query rows, classes]."""
    shares = torch.bincount(y) / len(y)
    votes = torch.zeros(len(cosines), len(shares)).scatter_add_(1, y[positions], (sharpness * cosines).softmax(1))
    return votes / shares.clamp_min(1e-12) - 1


def same_person_cut(rank: int) -> float:
    """The whitened cosine that unrelated rows all but never reach: 0.45 at rank 192, and nearer 1 at a low rank."""
    freedom = max(rank - 1, 1)
    t = stats.t.isf(_CHANCE_OF_REACHING_THE_CUT, freedom)
    return float(t / np.sqrt(freedom + t**2))
