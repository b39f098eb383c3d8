"""The Gaussian kernel, and ridge regression with it."""

import torch
from torch import Tensor

QUERIES_PER_BLOCK = 2048
_LOWEST_EXPONENT = -60  # below this, exp gives denormal numbers, which are slow


def rbf(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    kernel = torch.addmm(-gamma * b.square().sum(1), a, b.T, alpha=2 * gamma)
    return kernel.sub_(gamma * a.square().sum(1, keepdim=True)).clamp_(_LOWEST_EXPONENT, 0).exp_()


def kernel_regression(known: Tensor, targets: Tensor, query: Tensor, gamma: float) -> Tensor:
    """From `targets` for the known rows, [known rows, outputs], to guesses for the query rows."""
    kernel = rbf(known, known, gamma)
    kernel.diagonal().add_(1)
    weights = torch.cholesky_solve(targets, torch.linalg.cholesky(kernel))
    return torch.cat([rbf(part, known, gamma) @ weights for part in query.split(QUERIES_PER_BLOCK)])
