"""Fresh attackers. Each learns from labelled rows and scores the query rows."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks import combined  # noqa: F401  (importing an attacker registers it)
from dvpf.attacks.base import ATTACKERS, Problem
from dvpf.attacks.labelled_releases import classifiers, neighbours, trees_and_networks  # noqa: F401
from dvpf.attacks.raw_rows import mixture  # noqa: F401
from dvpf.attacks.raw_rows.cells import Cells
from dvpf.attacks.views import Views
from dvpf.data.splits import folds

QUICK = ("linear", "quadratic", "weighted_neighbours")
ROW_HUNGRY = ("weighted_neighbours", "mixture", "mixture_and_neighbours")  # those that gain most from more rows
SIDE = ("linear", "quadratic", "kernel_ridge", "mlp", *ROW_HUNGRY)  # for the figures beside the headline

Scores = dict[str, np.ndarray]  # by attacker, [query rows, classes]


def attack(
    views: Views,
    labels: np.ndarray,
    classes: int,
    names: Sequence[str] | None = None,
    *,
    groups: np.ndarray | None = None,
    raw: Views | None = None,
    cells: Cells | None = None,
    funnel_cells: torch.Tensor | None = None,
) -> Scores:
    """Run the named attackers, or all. A class that no known row has is never guessed."""
    present, y = torch.from_numpy(labels).unique(return_inverse=True)
    found = cells or Cells(raw or views, labels, thorough=names is None)
    problem = Problem(
        views=views,
        y=y,
        groups=np.arange(len(y)) if groups is None else groups,
        clusterings=lambda: found.clusterings,
        raw=raw,
        funnel_cells=funnel_cells,
    )
    scores = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # an attacker that has not converged still counts
        for name in names or ATTACKERS:
            if ATTACKERS[name].can_attack(problem):
                own = problem.scores_of(name) if len(present) > 1 else torch.zeros(len(views.query), 1)
                scores[name] = np.full((len(own), classes), float(own.min()) - 1, np.float32)
                scores[name][:, present.numpy()] = own.numpy()
    return scores


def cross_validated(
    z: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    groups: np.ndarray,
    names: Sequence[str] | None,
    count: int,
    raw: np.ndarray | None = None,
    funnel_cells: Tensor | None = None,
) -> dict[str, np.ndarray]:
    """MatchScores for every row, from attackers that saw neither it nor its group."""
    fold_of, by_fold = folds(groups, count, 0, labels), []
    masks = [held for fold in np.unique(fold_of) if not (held := fold_of == fold).all()]
    for held in masks:
        before = None if raw is None else Views(raw[~held], raw[held])
        by_fold.append(
            attack(
                Views(z[~held], z[held]),
                labels[~held],
                classes,
                names,
                groups=groups[~held],
                raw=before,
                cells=Cells(before or Views(z[~held], z[held]), labels[~held], thorough=False),
                funnel_cells=None if funnel_cells is None else funnel_cells[~held],
            )
        )
    if not by_fold:
        return {}
    order = np.argsort(np.concatenate([np.flatnonzero(held) for held in masks]))
    in_every_fold = [name for name in by_fold[0] if all(name in found for found in by_fold)]
    return {name: np.concatenate([found[name] for found in by_fold])[order] for name in in_every_fold}
