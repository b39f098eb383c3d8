"""The analytic Gaussian mechanism (Balle and Wang, 2018), in a form whose guarantee holds in floating point."""

import math
import os
from functools import lru_cache

import numpy as np
from torch import Tensor

_STEPS_PER_DEVIATION = 2**16  # a power of two, so that each step of the grid holds a whole number of floats
_WITHIN_ROUNDING = 1 - 2**-16  # a length that was worked out in float32 may be a little short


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


def clip_and_add_noise(z: Tensor, normal: Tensor, clip_norm: float, deviation: float) -> Tensor:
    """Clip each row to length `clip_norm`, and add `deviation` times the standard `normal` numbers.

    The last bits of a sum of two floats show which summands it can have had (Mironov, 2012). So, as in Google's
    differential privacy library, the row and the noise are each rounded to a grid and added as whole numbers.
    """
    step = deviation / _STEPS_PER_DEVIATION
    z = z.float().nan_to_num(0.0, 0.0, 0.0)  # the guarantee has to hold for an input that overflows, too
    clipped = z * (_WITHIN_ROUNDING * clip_norm / z.norm(dim=1, keepdim=True).clamp_min(clip_norm))
    signal = clipped.sign() * (clipped.abs() / step).floor()  # towards zero, so that it stays clipped
    noise = (normal.float() * _STEPS_PER_DEVIATION + 0.5).floor()
    return (signal + noise) * step


def secure_normal(shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal numbers from the operating system's cryptographic generator, by Box and Muller's transform."""
    coarse, fine, turn = np.frombuffer(os.urandom(24 * math.prod(shape)), np.uint64).reshape(3, *shape) / 2.0**64
    radius = np.sqrt(-2 * np.log(coarse + (fine + 2.0**-64) / 2.0**64))  # 128 bits reach beyond 13 deviations
    return np.asarray(radius * np.cos(2 * np.pi * turn))
