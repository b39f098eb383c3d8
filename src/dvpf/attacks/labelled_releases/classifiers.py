"""Attackers that fit a linear, Gaussian or kernel classifier. Each weighs the classes equally."""

import math

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor

from dvpf.attacks.base import MANY_CLASSES, Problem, attacker, both_sides
from dvpf.attacks.labelled_releases.kernels import QUERIES_PER_BLOCK, kernel_regression, rbf
from dvpf.attacks.views import View
from dvpf.data.splits import subsample
from dvpf.statistics.shrinkage import shrunk, shrunk_covariance, trust

KERNEL_ROWS = 10_000  # the SVC and kernel ridge grow faster than linearly, so they see at most this many


def _kernel_problem(view: View, y: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    """The known rows that fit, the query rows, the classes of the former, and a gamma for their spread."""
    rows = subsample(len(y), max(KERNEL_ROWS, int(y.max()) + 1), 0, y.cpu().numpy())
    known = view[0][rows]
    return known, view[1], y[rows], 1 / max(float(known.var(0, correction=0).sum()), 1e-12)


def _discriminant(view: View, y: Tensor) -> Tensor:
    """Distances to the class means, in units of the spread inside a class."""
    known, query = (rows.double() for rows in view)
    means = known.new_zeros(int(y.max()) + 1, known.shape[1]).index_add_(0, y, known) / torch.bincount(y)[:, None]
    residuals = known - means[y]
    rank = known.shape[1]
    freedom = max(len(known) - len(means), 1)
    # The prior fades as rows come, or a direction that is tight inside each class would be blurred.
    prior = rank / freedom
    within = shrunk_covariance(residuals, freedom, prior) / trust(float(freedom), rank, prior)
    directions = torch.linalg.solve(within, means.T)
    return query.float() @ directions.float() - ((means.T * directions).sum(0) / 2).float()


def _linear(view: View, y: Tensor) -> Tensor:
    if y.max() >= MANY_CLASSES:  # logistic regression would take minutes
        return _discriminant(view, y)
    model = LogisticRegression(max_iter=300, class_weight="balanced").fit(view[0].cpu().numpy(), y.cpu().numpy())
    return both_sides(model.decision_function(view[1].cpu().numpy()))


def _class_gaussians(view: View, y: Tensor, prior_rows: float) -> Tensor:
    known, query = view
    rank = known.shape[1]
    lengths = query.square().sum(1)
    scores = []
    for label in range(int(y.max()) + 1):
        rows = known[y == label]
        mean = rows.mean(0)
        share = trust(float(len(rows)), rank, prior_rows)
        floor = 1 - share
        # The covariance is `floor` everywhere, and more along the class's own directions: few, for a small class.
        # In float32 the decomposition can fail where a class spans few directions, as one colour's pixels do.
        _, singular, directions = torch.linalg.svd((rows - mean).double(), full_matrices=False)
        directions = directions.to(rows.dtype)
        variances = shrunk(singular.to(rows.dtype).square() / len(rows), share)
        along = (query @ directions.T - directions @ mean).square() @ (1 / variances - 1 / floor)
        distances = (lengths - 2 * query @ mean + mean @ mean) / floor + along
        scores.append(-(distances + (variances / floor).log().sum() + rank * math.log(floor)) / 2)
    return torch.stack(scores, 1).log_softmax(1)


@attacker()
def linear(problem: Problem) -> Tensor:
    return _linear(problem.views.white, problem.y)


@attacker()
def quadratic(problem: Problem) -> Tensor:
    """One Gaussian per class. It reads what only the covariances tell."""
    return _class_gaussians(problem.views.white, problem.y, problem.settings.quadratic_prior_rows)


@attacker()
def full_rank_linear(problem: Problem) -> Tensor:
    return _linear(problem.views.full_rank, problem.y)


@attacker()
def full_rank_quadratic(problem: Problem) -> Tensor:
    return _class_gaussians(problem.views.full_rank, problem.y, problem.settings.quadratic_prior_rows)


@attacker(most_classes=MANY_CLASSES)
def svc(problem: Problem) -> Tensor:
    known, query, y, gamma = _kernel_problem(problem.views.plain, problem.y)
    # The kernel as one matrix product is ten times quicker than libsvm's own.
    model = SVC(kernel="precomputed", class_weight="balanced").fit(
        rbf(known, known, gamma).cpu().numpy(), y.cpu().numpy()
    )
    return torch.cat(
        [
            both_sides(model.decision_function(rbf(q, known, gamma).cpu().numpy()))
            for q in query.split(QUERIES_PER_BLOCK)
        ]
    )


@attacker()
def kernel_ridge(problem: Problem) -> Tensor:
    known, query, y, gamma = _kernel_problem(problem.views.white, problem.y)
    one_hot = known.new_zeros(len(y), problem.classes).scatter_(1, y[:, None], 1)
    return kernel_regression(known, one_hot / one_hot.mean(0) - 1, query, gamma)
