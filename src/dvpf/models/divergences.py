"""Divergences that training and the audit share, in nats, and the whitening that losses use."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, linalg

# Each f is convex with f(1) = 0.
F_DIVERGENCES: dict[str, Callable[[Tensor], Tensor]] = {
    "kl": lambda t: t * t.clamp_min(1e-30).log(),
    "total_variation": lambda t: (t - 1).abs() / 2,
    "chi_squared": lambda t: (t - 1).square(),
    "hellinger": lambda t: (1 - t.clamp_min(1e-30).sqrt()).square(),
    "hockey_stick": lambda t: (t - math.sqrt(2)).clamp_min(0),
}


def f_information(name: str, posterior: Tensor, prior: Tensor) -> Tensor:
    """E_z Σ_s p(s) f(q(s|z) / p(s)), for a posterior [n, classes] and a prior [classes]."""
    return (prior * F_DIVERGENCES[name](posterior / prior)).sum(1).mean()


def gaussian_kl(mean: Tensor, log_variance: Tensor, prior_mean: Tensor, prior_log_variance: Tensor) -> Tensor:
    """KL between diagonal Gaussians, summed over dimensions: [n]."""
    log_ratio = log_variance - prior_log_variance
    return (torch.expm1(log_ratio) - log_ratio + (mean - prior_mean).square() * (-prior_log_variance).exp()).sum(1) / 2


def whitened_columns(columns: Tensor, covariance: Tensor, ridge: float, least_ridge: float = 0.0) -> Tensor:
    """Whiten by Cholesky, for use inside a loss: eigenvectors have no gradient where two variances meet.

    `ridge` is a share of the mean variance.
    """
    added = ridge * covariance.diagonal().mean() + least_ridge
    root = linalg.cholesky_ex(covariance + added * torch.eye(len(covariance), device=covariance.device))[0]
    return linalg.solve_triangular(root, columns, upper=False)
