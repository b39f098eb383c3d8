"""From the scores of impostors to the threshold that keeps a rate."""

import math

import numpy as np

CHANCE_OF_SEEMING_ONE_PERSON = 2.7e-11  # for one pair; far out, because real look-alikes make the tail heavy
_ROUNDING = 1e-9  # or 0.29 of 100 pairs would be 28
_RISK = 0.1  # that sampling error puts the real rate above the one asked for


def false_matches_allowed(rate: float, pairs: int) -> int:
    return int(rate * pairs + _ROUNDING)


def errors_supporting(rate: float, trials: float) -> int:
    """The most errors in so many trials that show, with 90 % confidence, that the rate is kept. -1 if none do."""
    expected = rate * trials
    if expected <= 0:
        return -1
    errors = np.arange(1, int(expected) + 1)
    poisson = np.exp(np.append(0, np.cumsum(np.log(expected / errors))) - expected)
    return int((np.cumsum(poisson) <= _RISK).sum()) - 1


def trials_needed(rate: float) -> int:
    """The fewest that can support the rate."""
    return math.ceil(-math.log(_RISK) / rate)


def match_threshold(impostor: np.ndarray, rate: float, *, pairs: int | None = None) -> float:
    """The lowest threshold that at most `rate` of the impostor pairs exceed. A score above it is a match.

    Args:
        impostor: Their scores, in rising order.
        rate: The false match rate.
        pairs: How many there are, if `impostor` holds only the highest scores.
    """
    above = false_matches_allowed(rate, len(impostor) if pairs is None else pairs)
    return float(impostor[-1 - min(above, len(impostor) - 1)])


def score_beyond_chance(chance: float, width: int, blocks: int) -> float:
    """A score that two random directions exceed with at most this chance. Faces are more alike than those."""
    signs = 2.0**blocks
    return float(np.sqrt(1 - (chance / signs) ** (2 / max(width - 1, 1))))


def is_score(value: object) -> bool:
    return isinstance(value, int | float | np.number) and bool(-1 <= value <= 1)
