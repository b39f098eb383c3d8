"""Colour grey digits red, green or blue."""

from collections.abc import Sequence

import numpy as np

from dvpf.errors import DvpfError

COLORS = ("red", "green", "blue")
_NAMED_ODDS = {"uniform": (1, 1, 1), "biased": (3, 1, 2)}


def color_shares(odds: str | Sequence[float]) -> np.ndarray:
    try:
        weights = np.array(
            _NAMED_ODDS.get(odds) or odds.replace(":", ",").split(",") if isinstance(odds, str) else odds, float
        )
    except ValueError:
        weights = np.zeros(0)
    if weights.shape != (3,) or not np.isfinite(weights).all() or weights.min() < 0 or weights.sum() <= 0:
        raise DvpfError(
            f"--colors takes 'uniform', 'biased' or the odds of red, green and blue, like 3,1,2; not {odds!r}."
        )
    return np.asarray(weights / weights.sum())


def draw_colors(digits: np.ndarray, shares: np.ndarray, correlation: float, rng: np.random.Generator) -> np.ndarray:
    """With probability `correlation` a digit takes colour `digit % 3`; otherwise one drawn by `shares`."""
    if not 0 <= correlation <= 1:
        raise DvpfError(f"--correlation must be from 0 to 1, not {correlation}.")
    drawn = rng.choice(len(COLORS), len(digits), p=shares)
    return np.where(rng.random(len(digits)) < correlation, digits % len(COLORS), drawn)


def paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """[n, height, width] -> [n, height, width, 3]"""
    return grey[..., None] * np.eye(len(COLORS), dtype=grey.dtype)[colors][:, None, None]
