"""Noise for (epsilon, delta) privacy by the analytic Gaussian mechanism (Balle and Wang, 2018)."""

import math
from functools import lru_cache

import torch


def _delta(epsilon: float, sigma: float) -> float:
    """The least delta that noise of deviation `sigma` gives at sensitivity 1."""
    points = torch.tensor(
        [0.5 / sigma - epsilon * sigma, -0.5 / sigma - epsilon * sigma], dtype=torch.float64, device="cpu"
    )
    first, second = torch.special.log_ndtr(points).tolist()
    return math.exp(first) * -math.expm1(min(epsilon + second - first, 0))


@lru_cache
def noise_multiplier(epsilon: float, delta: float) -> float:
    """The least deviation per unit of L2 sensitivity."""
    low, high = 1e-9, 1e9
    for _ in range(80):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _delta(epsilon, middle) > delta else (low, middle)
    return high
