"""Attackers that model each class as a mixture of Gaussian cells.

Matching the classes' overall moments leaves the cells' own means and covariances. An attacker who knows the funnel
finds the cells on raw rows, where they are plain to see, and then learns what each looks like in Z.
"""

import torch
from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.raw_rows.cells import Clustering
from dvpf.statistics.cells import Gaussians

MOST_CLASSES = 200  # beyond this a class has too few rows for several cells, and `quadratic` is the same attack
_LOWEST_LOG_POSTERIOR = -30


def log_posterior(problem: Problem, clustering: Clustering) -> Tensor:
    """[query rows, classes], with one Gaussian for each cell and the classes weighed equally."""
    known, query = (rows[:, -2 * problem.settings.cell_dimensions :] for rows in problem.views.white)
    members = ((number, *clustering.members(number)) for number in clustering.large_cells())
    cells = ((number, known[rows], weights) for number, rows, weights in members)
    gaussians = Gaussians.fit(cells, problem.settings.mixture_prior_rows)
    densities = gaussians.log_densities(query)
    label = gaussians.numbers.to(query.device) % clustering.classes
    by_class = torch.stack([densities[:, label == c].logsumexp(1) for c in range(problem.classes)], 1)
    return (by_class - torch.bincount(problem.y).log()).log_softmax(1).clamp_min(_LOWEST_LOG_POSTERIOR)


@attacker(most_classes=MOST_CLASSES)
def mixture(problem: Problem) -> Tensor:
    clusterings = problem.clusterings()
    return sum((log_posterior(problem, one) for one in clusterings), torch.zeros(())) / len(clusterings)
