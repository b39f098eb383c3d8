"""Attackers that read only what no sign changes. They need neither the funnel nor unblinded rows."""

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.blinded.kernel import class_densities, sharpness_for, unit_rows
from dvpf.data.splits import subsample

_TUNING_ROWS = 1500
_MOST_ROWS_TO_TUNE_AMONG = 20_000
_SHARPNESS_FACTORS = (0.5, 2.0, 8.0, 32.0)


@attacker(needs_blocks=True, accompanies=("linear", "quadratic", "full_rank_linear"))
def block_quadratic(problem: Problem) -> Tensor:
    """How far the products of numbers inside each block lean the way that a class's do."""
    known, query = (rows.transpose(0, 1) for rows in problem.views.blockwise)
    everyone = known.mT @ known / known.shape[1]
    scores = []
    for label in range(problem.classes):
        rows = known[:, problem.y == label]
        own = rows.mT @ rows / rows.shape[1]
        gap = own - everyone
        # A small class's moments are noisy. Against the mean of all rows, that noise favours no class.
        scores.append(((query @ gap) * query).sum((0, 2)) - (gap * everyone).sum())
    return torch.stack(scores, 1)


@attacker(needs_blocks=True, accompanies=("weighted_neighbours", "mixture_and_neighbours", "kernel_ridge", "mlp"))
def blinded_neighbours(problem: Problem) -> Tensor:
    """Every known row votes, by its closeness over all choices of sign."""
    known, query = map(unit_rows, problem.views.blockwise)
    return class_densities(query, known, problem.y, sharpness_for(known))


@attacker(needs_blocks=True, accompanies=("tuned_neighbours",))
def tuned_blinded_neighbours(problem: Problem) -> Tensor:
    """The same vote, blunter or sharper as leaving one known person out suggests."""
    known, query = map(unit_rows, problem.views.blockwise)
    rows = np.random.default_rng(0).permutation(subsample(len(known), _MOST_ROWS_TO_TUNE_AMONG, 0))
    voters = known[rows]
    y = problem.y[rows]
    truth = y[:_TUNING_ROWS]

    def merit(sharpness: float) -> float:
        guess = class_densities(voters[:_TUNING_ROWS], voters, y, sharpness, problem.groups[rows]).argmax(1)
        return float(((guess == truth) / torch.bincount(y)[truth]).sum())

    sharpness = max({sharpness_for(known, factor) for factor in _SHARPNESS_FACTORS}, key=merit)
    return class_densities(query, known, problem.y, sharpness)
