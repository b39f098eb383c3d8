"""Noise for (epsilon, delta) privacy by the analytic Gaussian mechanism (Balle and Wang, 2018)."""

import math
from functools import lru_cache


def _log_normal_cdf(x: float) -> float:
    if x > -30:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2)
    return -(x**2) / 2 - math.log(-x * math.sqrt(2 * math.pi)) + math.log1p(-(x**-2) + 3 * x**-4)  # erfc underflows


def _delta(epsilon: float, sigma: float) -> float:
    """The least delta that noise of deviation `sigma` gives at sensitivity 1."""
    first, second = (_log_normal_cdf(half / sigma - epsilon * sigma) for half in (0.5, -0.5))
    return math.exp(first) * -math.expm1(min(epsilon + second - first, 0))


@lru_cache
def noise_multiplier(epsilon: float, delta: float) -> float:
    """The least deviation per unit of L2 sensitivity."""
    low, high = 1e-9, 1e9
    for _ in range(80):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _delta(epsilon, middle) > delta else (low, middle)
    return high
