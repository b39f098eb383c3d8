"""Attackers that let the nearest known rows vote."""

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.views import View
from dvpf.data.splits import subsample
from dvpf.statistics.neighbours import nearest, vote

NEIGHBOUR_ROWS = 100_000
VOTERS = 200
SHARPNESS = 20  # a voter's weight is exp(this times its cosine)
_EQUAL_VOTERS = 50
_TUNING_ROWS = 4000
_SHARPNESSES = (10, 20, 40, 160)


def _neighbourhood(view: View, y: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    rows = subsample(len(y), NEIGHBOUR_ROWS, 0, y.numpy())
    return *nearest(view[1], view[0][rows], count), y[rows]


@attacker()
def neighbours(problem: Problem) -> Tensor:
    half_a_class = max(len(problem.y) // (2 * problem.classes), 1)
    return vote(*_neighbourhood(problem.views.native, problem.y, min(_EQUAL_VOTERS, half_a_class)), 0)


@attacker()
def weighted_neighbours(problem: Problem) -> Tensor:
    return vote(*_neighbourhood(problem.views.white, problem.y, VOTERS), SHARPNESS)


@attacker()
def tuned_neighbours(problem: Problem) -> Tensor:
    """The weighted vote with its geometry and sharpness chosen by leaving one known person out."""
    rows = np.random.default_rng(0).permutation(subsample(len(problem.y), NEIGHBOUR_ROWS, 0, problem.y.numpy()))
    y, tried = problem.y[rows], []
    truth = y[:_TUNING_ROWS]
    for known, query in (problem.views.plain, problem.views.white):
        left_out = nearest(known[rows[:_TUNING_ROWS]], known[rows], VOTERS, problem.groups[rows])
        for sharpness in _SHARPNESSES:
            right = vote(*left_out, y, sharpness).argmax(1) == truth
            tried.append((float((right / torch.bincount(y)[truth]).sum()), sharpness, known, query))
    _, sharpness, known, query = max(tried, key=lambda trial: trial[0])
    return vote(*nearest(query, known[rows], VOTERS), y, sharpness)
