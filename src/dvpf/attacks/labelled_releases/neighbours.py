"""Attackers that let the nearest known rows vote."""

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.blinded.kernel import class_densities, sharpness_for, unit_rows
from dvpf.attacks.settings import AttackSettings
from dvpf.attacks.views import NOT_BLINDED, Blinding, View, Views
from dvpf.data.splits import subsample
from dvpf.runtime import statistics_device
from dvpf.statistics.neighbours import nearest, vote
from dvpf.statistics.whitening import Projection

_NEIGHBOUR_ROWS = 100_000
_EQUAL_VOTERS = 50
_TUNING_ROWS = 4000
_SHARPNESSES = (10, 20, 40, 160)


def _vote(view: View, y: Tensor, voters: int, sharpness: float) -> Tensor:
    known, query = view
    rows = subsample(len(y), _NEIGHBOUR_ROWS, 0, y.cpu().numpy())
    return vote(*nearest(query, known[rows], voters), y[rows], sharpness)


@attacker()
def neighbours(problem: Problem) -> Tensor:
    half_a_class = max(len(problem.y) // (2 * problem.classes), 1)
    return _vote(problem.views.native, problem.y, min(_EQUAL_VOTERS, half_a_class), 0)


@attacker()
def weighted_neighbours(problem: Problem) -> Tensor:
    return _vote(problem.views.white, problem.y, problem.settings.voters, problem.settings.vote_sharpness)


@attacker()
def tuned_neighbours(problem: Problem) -> Tensor:
    """The weighted vote with its geometry and sharpness chosen by leaving one known person out."""
    rows = np.random.default_rng(0).permutation(subsample(len(problem.y), _NEIGHBOUR_ROWS, 0, problem.labels))
    y = problem.y[rows]
    truth = y[:_TUNING_ROWS]
    voters = problem.settings.voters
    tried = []
    for known, query in (problem.views.plain, problem.views.white):
        left_out = nearest(known[rows[:_TUNING_ROWS]], known[rows], voters, problem.groups[rows])
        for sharpness in _SHARPNESSES:
            is_right = vote(*left_out, y, sharpness).argmax(1) == truth
            tried.append((float((is_right / torch.bincount(y)[truth]).sum()), sharpness, known, query))
    _, sharpness, known, query = max(tried, key=lambda trial: trial[0])
    return vote(*nearest(query, known[rows], voters), y, sharpness)


def votes_of_other_people(
    z: np.ndarray,
    labels: np.ndarray,
    classes: int,
    groups: np.ndarray,
    settings: AttackSettings,
    blinding: Blinding = NOT_BLINDED,
) -> np.ndarray:
    """`weighted_neighbours` with one person left out at a time, which gives it more rows than folds do.

    The first `len(groups)` rows are scored. Any further rows only vote.
    """
    y = torch.from_numpy(labels).to(statistics_device())
    everyone = np.concatenate([groups, np.full(len(z) - len(groups), -1)])
    if blinding.blocks:
        rows = unit_rows(Views(z, z[:1], blinding).on_device.blockwise[0])
        votes = class_densities(rows[: len(groups)], rows, y, sharpness_for(rows), everyone).exp()
    else:
        white = Projection.fit(z, whiten=True)(z).to(y.device)
        near = nearest(white[: len(groups)], white, settings.voters, everyone)
        votes = vote(*near, y, settings.vote_sharpness)
    return np.pad(votes.cpu().numpy(), ((0, 0), (0, classes - votes.shape[1])), constant_values=-1)
