"""Attackers that fit a linear, Gaussian or kernel classifier. Each weighs the classes equally."""

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor
from torch.nn import functional as F

from dvpf.audit.attackers.base import MANY_CLASSES, Problem, attacker, both_sides
from dvpf.audit.views import View
from dvpf.data.splits import subsample

KERNEL_ROWS = 10_000  # the SVC and kernel ridge grow faster than linearly, so they see at most this many
_QUERIES_PER_BLOCK = 2048
_PRIOR_ROWS_PER_DIMENSION = 4  # how hard a class's covariance is shrunk towards the pooled one


def _rbf(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    kernel = torch.addmm(-gamma * b.square().sum(1), a, b.T, alpha=2 * gamma)
    return kernel.sub_(gamma * a.square().sum(1, keepdim=True)).clamp_(-60, 0).exp_()


def _kernel_problem(view: View, y: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    rows = subsample(len(y), max(KERNEL_ROWS, int(y.max()) + 1), 0, y.numpy())
    known = view[0][rows]
    return known, view[1], y[rows], 1 / max(float(known.var(0, correction=0).sum()), 1e-12)


def _logistic(view: View, y: Tensor) -> Tensor:
    model = LogisticRegression(max_iter=300, class_weight="balanced").fit(view[0].numpy(), y.numpy())
    return both_sides(model.decision_function(view[1].numpy()))


def _class_gaussians(view: View, y: Tensor) -> Tensor:
    known, query = view
    rank, scores = known.shape[1], []
    prior = _PRIOR_ROWS_PER_DIMENSION * rank
    for label in range(int(y.max()) + 1):
        rows = known[y == label].double()
        centered = rows - rows.mean(0)
        root = torch.linalg.cholesky((centered.T @ centered + prior * torch.eye(rank)) / (len(rows) + prior))
        whitened = torch.linalg.solve_triangular(root, (query - rows.mean(0)).T, upper=False)
        scores.append(-whitened.square().sum(0) / 2 - root.diagonal().log().sum())
    return torch.stack(scores, 1).log_softmax(1).float()


@attacker(most_classes=MANY_CLASSES)
def linear(problem: Problem) -> Tensor:
    return _logistic(problem.views.white, problem.y)


@attacker(most_classes=MANY_CLASSES)
def quadratic(problem: Problem) -> Tensor:
    """One Gaussian per class. It reads what only the covariances tell."""
    return _class_gaussians(problem.views.white, problem.y)


@attacker(most_classes=MANY_CLASSES)
def full_rank_linear(problem: Problem) -> Tensor:
    return _logistic(problem.views.full_rank, problem.y)


@attacker(most_classes=MANY_CLASSES)
def full_rank_quadratic(problem: Problem) -> Tensor:
    return _class_gaussians(problem.views.full_rank, problem.y)


@attacker(most_classes=MANY_CLASSES)
def svc(problem: Problem) -> Tensor:
    known, query, y, gamma = _kernel_problem(problem.views.plain, problem.y)
    # The kernel as one matrix product is ten times quicker than libsvm's own.
    model = SVC(kernel="precomputed", class_weight="balanced").fit(_rbf(known, known, gamma).numpy(), y.numpy())
    return torch.cat(
        [both_sides(model.decision_function(_rbf(q, known, gamma).numpy())) for q in query.split(_QUERIES_PER_BLOCK)]
    )


@attacker()
def kernel_ridge(problem: Problem) -> Tensor:
    known, query, y, gamma = _kernel_problem(problem.views.white, problem.y)
    kernel, one_hot = _rbf(known, known, gamma), F.one_hot(y).float()
    kernel.diagonal().add_(1)
    weights = torch.cholesky_solve(one_hot / one_hot.mean(0) - 1, torch.linalg.cholesky(kernel))
    return torch.cat([_rbf(part, known, gamma) @ weights for part in query.split(_QUERIES_PER_BLOCK)])
