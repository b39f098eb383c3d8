"""Confidence intervals for shares whose rows are not independent."""

import numpy as np

Z_95 = 1.959964


def wilson(share: np.ndarray | float, draws: np.ndarray | float, z: float = Z_95) -> tuple[np.ndarray, np.ndarray]:
    middle = share + z**2 / (2 * draws)
    spread = z * np.sqrt(np.maximum(share * (1 - share), 0) / draws + z**2 / (4 * draws**2))
    return np.clip((middle - spread) / (1 + z**2 / draws), 0, 1), np.clip((middle + spread) / (1 + z**2 / draws), 0, 1)


def interval_by_person(
    share: float, deviations: np.ndarray, draws: float, *, draws_if_all_agree: float | None = None
) -> tuple[float, float]:
    """95 % Wilson interval, widened as far as one person's rows go together.

    Args:
        share: The estimate.
        deviations: How far each person's rows pull the estimate from `share`.
        draws: What the rows would be worth if they were independent.
        draws_if_all_agree: What they count for when nobody deviates, so that nothing shows how alike they are.
    """
    variance = np.square(deviations).sum()
    if variance > 0:
        draws = min(draws, share * (1 - share) / variance)
    elif draws_if_all_agree is not None:
        draws = draws_if_all_agree
    low, high = wilson(share, draws)
    return float(low), float(high)


def clustered_interval(hits: np.ndarray, trials: np.ndarray, people_per_trial: int = 1) -> tuple[float, float]:
    """Of a rate, from each person's counts. An impostor pair is counted for both its people."""
    share = hits.sum() / trials.sum()
    deviations = people_per_trial * (hits - share * trials) / trials.sum()
    return interval_by_person(share, deviations, trials.sum() / people_per_trial)
