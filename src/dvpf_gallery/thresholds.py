"""From the scores of impostors to the threshold that keeps a rate."""

import numpy as np

CHANCE_OF_SEEMING_ONE_PERSON = 2.7e-11  # for one pair; far out, because real look-alikes make the tail heavy
_ROUNDING = 1e-9  # or 0.29 of 100 pairs would be 28


def false_matches_allowed(rate: float, pairs: int) -> int:
    return int(rate * pairs + _ROUNDING)


def match_threshold(
    impostor: np.ndarray, rate: float, *, pairs: int | None = None, for_new_pairs: bool = False
) -> float:
    """The lowest threshold that at most `rate` of the impostor pairs exceed. A score above it is a match.

    Args:
        impostor: Their scores, in rising order.
        rate: The false match rate.
        pairs: How many there are, if `impostor` holds only the highest scores.
        for_new_pairs: Meet the rate on pairs to come, and not on these. A new pair is as likely to fall into any of
            the n + 1 gaps between n scores, which makes the threshold up to one score stricter.
    """
    pairs = len(impostor) if pairs is None else pairs
    above = false_matches_allowed(rate, pairs + 1) - 1 if for_new_pairs else false_matches_allowed(rate, pairs)
    return float(impostor[-1 - min(max(above, 0), len(impostor) - 1)])


def score_beyond_chance(chance: float, width: int, blocks: int) -> float:
    """A score that two random directions exceed with at most this chance. Faces are more alike than those."""
    signs = 2.0**blocks
    return float(np.sqrt(1 - (chance / signs) ** (2 / max(width - 1, 1))))


def is_score(value: object) -> bool:
    return isinstance(value, int | float | np.number) and bool(-1 <= value <= 1)
