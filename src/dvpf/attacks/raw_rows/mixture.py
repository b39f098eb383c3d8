"""Attackers that model each class as a mixture of Gaussian cells.

Matching the classes' overall moments leaves the cells' own means and covariances. An attacker who knows the funnel
finds the cells on raw rows, where they are plain to see, and then learns what each looks like in Z.
"""

import torch
from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.raw_rows.cells import MOST_DIMENSIONS, Clustering
from dvpf.statistics.cells import Gaussians

MOST_CLASSES = 200  # beyond this a class has too few rows for several cells, and `quadratic` is the same attack
_PRIOR_ROWS_PER_DIMENSION = 3
_LEAST_CELL_ROWS = 5
_LOWEST_LOG_POSTERIOR = -30


def _log_posterior(problem: Problem, clustering: Clustering) -> Tensor:
    known, query = (rows[:, -2 * MOST_DIMENSIONS :] for rows in problem.views.white)
    sizes = torch.bincount(clustering.cell.flatten(), clustering.weight.flatten())
    members = (
        (n, *clustering.members(n))
        for n in (sizes >= min(_LEAST_CELL_ROWS, float(sizes.max()))).nonzero()[:, 0].tolist()
    )
    gaussians = Gaussians.fit(((n, known[rows], weights) for n, rows, weights in members), _PRIOR_ROWS_PER_DIMENSION)
    densities, label = gaussians.log_densities(query), gaussians.numbers % clustering.classes
    by_class = torch.stack([densities[:, label == c].logsumexp(1) for c in range(problem.classes)], 1)
    return (by_class - torch.bincount(problem.y).log()).log_softmax(1).clamp_min(_LOWEST_LOG_POSTERIOR)


@attacker(most_classes=MOST_CLASSES)
def mixture(problem: Problem) -> Tensor:
    clusterings = problem.clusterings()
    return sum((_log_posterior(problem, one) for one in clusterings), torch.zeros(())) / len(clusterings)


@attacker(most_classes=MOST_CLASSES, needs_funnel_cells=True)
def funnel_cells(problem: Problem) -> Tensor:
    """The cells along which the funnel itself works, which anyone who holds it can read off."""
    assert problem.funnel_cells is not None
    return _log_posterior(problem, Clustering.by_label(problem.funnel_cells, problem.y))
