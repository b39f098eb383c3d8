"""Fresh attackers. Each learns from labelled rows and scores the query rows."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch

from dvpf.audit.attackers import classifiers, neighbours, trees_and_networks  # noqa: F401  (they register)
from dvpf.audit.attackers.base import ATTACKERS, Problem
from dvpf.audit.views import Views

QUICK = ("linear", "quadratic", "weighted_neighbours")
_ENSEMBLE = ("kernel_ridge", "weighted_neighbours", "mlp")


def attack(
    views: Views,
    labels: np.ndarray,
    classes: int,
    names: Sequence[str] | None = None,
    *,
    groups: np.ndarray | None = None,
    raw: Views | None = None,
) -> dict[str, np.ndarray]:
    """Each attacker's scores, [query rows, classes]. A class that no known row has is never guessed."""
    present, y = torch.from_numpy(labels).unique(return_inverse=True)
    problem = Problem(views, y, np.arange(len(y)) if groups is None else groups, raw)
    names = [name for name in names or ATTACKERS if ATTACKERS[name].can_attack(problem)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # an attacker that has not converged still counts
        blind = torch.zeros(len(views.query), 1)
        scores = {name: ATTACKERS[name].attack(problem) if len(present) > 1 else blind for name in names}
    if all(name in scores for name in _ENSEMBLE):
        centered = [scores[name] - scores[name].mean(1, keepdim=True) for name in _ENSEMBLE]
        scores["ensemble"] = torch.stack(
            [part / part.square().mean().sqrt().clamp_min(1e-12) for part in centered]
        ).sum(0)
    widened = {}
    for name, part in scores.items():
        widened[name] = np.full((len(part), classes), float(part.min()) - 1, np.float32)
        widened[name][:, present.numpy()] = part.numpy()
    return widened
