"""The closeness of two blinded rows, averaged over every choice of signs.

The mean of exp(sharpness * cosine) over the signs is the product over the blocks of cosh(sharpness * a_b · b_b), so it
costs no more with many blocks than with few. The releases' own score keeps only the best choice, and reads less.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_SHARPNESS = 2.2  # times the root of the width, since strangers' cosines shrink with that
_HIGHEST_SHARPNESS = 80.0  # beyond this, float32 overflows
_NUMBERS_IN_CACHE = 2**20
_NUMBERS_ON_A_DEVICE = 2**26
_LEAST_DENSITY = 1e-30


def unit_rows(rows: Tensor) -> Tensor:
    """[rows, blocks, block width], with each whole row of length 1."""
    return F.normalize(rows.flatten(1)).view_as(rows)


def sharpness_for(rows: Tensor, factor: float = 1.0) -> float:
    return float(min(factor * _SHARPNESS * rows[0].numel() ** 0.5, _HIGHEST_SHARPNESS))


def closeness(query: Tensor, known: Tensor, sharpness: float, groups: np.ndarray | None = None) -> Iterator[Tensor]:
    """[a few query rows, known rows] at a time, of `unit_rows`.

    With `groups`, the query rows are the first of the known rows, and each skips its own group.
    """
    columns = known.permute(1, 2, 0).contiguous()
    numbers = _NUMBERS_IN_CACHE if known.device.type == "cpu" else _NUMBERS_ON_A_DEVICE
    size = max(numbers // (len(known) * len(columns)), 16)
    for start in range(0, len(query), size):
        rows = sharpness * query[start : start + size]
        product = known.new_ones(len(rows), len(known))
        for block, column in enumerate(columns):
            growing = (rows[:, block] @ column).exp_()  # torch's own cosh is several times slower
            product *= growing.add_(growing.reciprocal()).mul_(0.5)
        if groups is not None:
            is_own = groups[start : start + len(rows), None] == groups
            product.masked_fill_(torch.from_numpy(is_own).to(product.device), 0)
        yield product


def class_shares(y: Tensor) -> Tensor:
    """[rows, classes]: each row's share of its class."""
    one_hot = F.one_hot(y).float()
    return one_hot / one_hot.sum(0).clamp_min(1)


def logarithm(densities: Tensor) -> Tensor:
    return densities.clamp_min(_LEAST_DENSITY).log()


def class_densities(
    query: Tensor, known: Tensor, y: Tensor, sharpness: float, groups: np.ndarray | None = None
) -> Tensor:
    """[query rows, classes]: the log posterior by each row's mean closeness to each class."""
    sizes = torch.bincount(y)
    totals = [
        part.new_zeros(len(part), len(sizes)).index_add_(1, y, part / sizes[y])
        for part in closeness(query, known, sharpness, groups)
    ]
    return logarithm(torch.cat(totals)).log_softmax(1)
