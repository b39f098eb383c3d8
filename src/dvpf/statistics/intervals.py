"""Confidence intervals for shares whose rows are not independent."""

import numpy as np
from scipy import stats

Z_95 = 1.959964
_LUCK_OF_ONE = 1 / 4000  # so that the best of twenty attackers is this lucky once in 200 times


def wilson(share: np.ndarray | float, draws: np.ndarray | float, z: float = Z_95) -> tuple[np.ndarray, np.ndarray]:
    middle = share + z**2 / (2 * draws)
    spread = z * np.sqrt(np.maximum(share * (1 - share), 0) / draws + z**2 / (4 * draws**2))
    return np.clip((middle - spread) / (1 + z**2 / draws), 0, 1), np.clip((middle + spread) / (1 + z**2 / draws), 0, 1)


def least_of_the_best(share: float, draws: float) -> float:
    """Return an exact lower bound on a share that was picked as the highest of many."""
    hits = share * draws
    return float(stats.beta.ppf(_LUCK_OF_ONE, hits, draws - hits + 1)) if hits > 0 else 0.0


def interval_by_person(
    share: float, deviations: np.ndarray, draws: float, *, draws_if_all_agree: float | None = None
) -> tuple[float, float]:
    """Return the 95 % Wilson interval, widened as far as one person's rows go together.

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
    """Return a rate's interval from each person's counts. An impostor pair is counted for both its people."""
    share = hits.sum() / trials.sum()
    deviations = people_per_trial * (hits - share * trials) / trials.sum()
    return interval_by_person(share, deviations, trials.sum() / people_per_trial)


def genuine_interval(hits: np.ndarray, trials: np.ndarray) -> tuple[float, float]:
    """Return the interval of a rate that each person has to themselves. A few may agree, and the next differ."""
    low, high = clustered_interval(hits, trials)
    unmet = float(wilson(0, float(np.count_nonzero(trials)))[1])  # the share of people who may be unlike all of these
    return min(low, 1 - unmet), max(high, unmet)


def interval_of_hits(is_hit: np.ndarray, people: np.ndarray) -> tuple[float, float]:
    """Return the `genuine_interval` of single trials, each with its person."""
    person = np.unique(people, return_inverse=True)[1]
    return genuine_interval(np.bincount(person, is_hit), np.bincount(person))


def widest_difference(values: np.ndarray, intervals: np.ndarray) -> tuple[float, float]:
    """Return the interval of the greatest difference between two of some independent figures, by Newcombe's method."""
    below = values - intervals[:, 0]
    above = intervals[:, 1] - values
    differences = values[:, None] - values
    is_pair = ~np.eye(len(values), dtype=bool)
    # Of many differences one stands out by luck, so the lower end allows for their number.
    caution = stats.norm.isf(0.05 / is_pair.sum()) / Z_95
    low = differences - caution * np.hypot(below[:, None], above)
    high = differences + np.hypot(above[:, None], below)
    return max(float(low[is_pair].max()), 0), float(high[is_pair].max())
