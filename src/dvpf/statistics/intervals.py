"""Confidence intervals for shares whose rows are not independent."""

import numpy as np

Z_95 = 1.959964


def wilson(share: np.ndarray | float, draws: np.ndarray | float, z: float = Z_95) -> tuple[np.ndarray, np.ndarray]:
    middle = share + z**2 / (2 * draws)
    spread = z * np.sqrt(np.maximum(share * (1 - share), 0) / draws + z**2 / (4 * draws**2))
    return np.clip((middle - spread) / (1 + z**2 / draws), 0, 1), np.clip((middle + spread) / (1 + z**2 / draws), 0, 1)


def clustered_interval(hits: np.ndarray, trials: np.ndarray, people_per_trial: int = 1) -> tuple[float, float]:
    """95 % interval of a rate, from each person's counts. An impostor pair is counted for both its people."""
    share, draws = hits.sum() / trials.sum(), trials.sum() / people_per_trial
    variance = people_per_trial**2 * np.square(hits - share * trials).sum() / trials.sum() ** 2
    if variance > 0:
        draws = min(draws, share * (1 - share) / variance)
    low, high = wilson(share, draws)
    return float(low), float(high)
