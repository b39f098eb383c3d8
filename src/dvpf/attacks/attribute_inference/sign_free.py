"""Attackers of blinded vectors that read only what no sign changes. They need no funnel and no unblinded rows.

Their kernel is the mean of exp(sharpness * cosine) over every choice of signs. That is the product over the blocks of
cosh(sharpness * a_b · b_b), so it costs no more with many blocks than with few. The releases' own score keeps only the
best choice, and reads less.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.base import AttackInput, attacker
from dvpf.data.splits import subsample

_SHARPNESS = 2.2  # times the root of the width, since strangers' cosines shrink with that
_HIGHEST_SHARPNESS = 80.0  # beyond this, float32 overflows
_NUMBERS_IN_CACHE = 2**20
_NUMBERS_ON_A_DEVICE = 2**26
_LEAST_DENSITY = 1e-30
_TUNING_ROWS = 1500
_MOST_ROWS_TO_TUNE_AMONG = 20_000
_SHARPNESS_FACTORS = (0.5, 2.0, 8.0, 32.0)


def unit_rows(rows: Tensor) -> Tensor:
    """Scale [rows, blocks, block width] so that each whole row has length 1."""
    return F.normalize(rows.flatten(1)).view_as(rows)


def sharpness_for(rows: Tensor, factor: float = 1.0) -> float:
    return float(min(factor * _SHARPNESS * rows[0].numel() ** 0.5, _HIGHEST_SHARPNESS))


def closeness(query: Tensor, known: Tensor, sharpness: float, groups: np.ndarray | None = None) -> Iterator[Tensor]:
    """Yield the kernel between `unit_rows`, as [a few query rows, known rows] at a time.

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


def logarithm(densities: Tensor) -> Tensor:
    return densities.clamp_min(_LEAST_DENSITY).log()


def class_densities(
    query: Tensor, known: Tensor, y: Tensor, sharpness: float, groups: np.ndarray | None = None
) -> Tensor:
    """Return the log posterior, [query rows, classes], by each row's mean closeness to each class."""
    sizes = torch.bincount(y)
    totals = [
        part.new_zeros(len(part), len(sizes)).index_add_(1, y, part / sizes[y])
        for part in closeness(query, known, sharpness, groups)
    ]
    return logarithm(torch.cat(totals)).log_softmax(1)


@attacker(needs_blocks=True, accompanies=("linear", "quadratic", "full_rank_linear"))
def block_quadratic(inputs: AttackInput) -> Tensor:
    """Score how far the products of numbers inside each block lean the way that a class's do."""
    known, query = (rows.transpose(0, 1) for rows in inputs.views.blockwise)
    everyone = known.mT @ known / known.shape[1]
    scores = []
    for label in range(inputs.classes):
        rows = known[:, inputs.y == label]
        own = rows.mT @ rows / rows.shape[1]
        gap = own - everyone
        # A small class's moments are noisy. Against the mean of all rows, that noise favours no class.
        scores.append(((query @ gap) * query).sum((0, 2)) - (gap * everyone).sum())
    return torch.stack(scores, 1)


@attacker(needs_blocks=True, accompanies=("weighted_neighbours", "mixture_and_neighbours", "kernel_ridge", "mlp"))
def blinded_neighbours(inputs: AttackInput) -> Tensor:
    """Let every known row vote, by its closeness over all choices of sign."""
    known, query = map(unit_rows, inputs.views.blockwise)
    return class_densities(query, known, inputs.y, sharpness_for(known))


@attacker(needs_blocks=True, accompanies=("tuned_neighbours",))
def tuned_blinded_neighbours(inputs: AttackInput) -> Tensor:
    """Take the same vote, with its sharpness chosen by leaving one known person out."""
    known, query = map(unit_rows, inputs.views.blockwise)
    rows = np.random.default_rng(0).permutation(subsample(len(known), _MOST_ROWS_TO_TUNE_AMONG, 0))
    voters = known[rows]
    y = inputs.y[rows]
    truth = y[:_TUNING_ROWS]

    def merit(sharpness: float) -> float:
        guess = class_densities(voters[:_TUNING_ROWS], voters, y, sharpness, inputs.groups[rows]).argmax(1)
        return float(((guess == truth) / torch.bincount(y)[truth]).sum())

    sharpness = max({sharpness_for(known, factor) for factor in _SHARPNESS_FACTORS}, key=merit)
    return class_densities(query, known, inputs.y, sharpness)
