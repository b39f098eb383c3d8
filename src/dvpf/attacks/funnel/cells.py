"""An attacker that uses the cells along which the funnel itself works, which anyone who holds it can read off."""

from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.raw_rows.cells import Clustering
from dvpf.attacks.raw_rows.mixture import MOST_CLASSES, log_posterior


@attacker(most_classes=MOST_CLASSES, needs_funnel_cells=True)
def funnel_cells(problem: Problem) -> Tensor:
    assert problem.funnel_cells is not None
    return log_posterior(problem, Clustering.by_label(problem.funnel_cells, problem.y))
