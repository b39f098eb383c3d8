"""Thresholds on scores: where a match begins, and where two unnamed rows count as one person."""

from typing import TypeVar

import numpy as np
from scipy import stats
from torch import Tensor

FIXED_SAME_PERSON_CUT = 0.5
_CHANCE_OF_REACHING_THE_CUT = 2.7e-11  # for one pair; far out, because real look-alikes make the tail heavy
_ROUNDING = 1e-9  # or 0.29 of 100 pairs would be 28

Cosines = TypeVar("Cosines", Tensor, np.ndarray)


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


class HighestImpostors:
    """A `match_threshold` from scores that come in blocks, in memory that follows the false matches alone."""

    def __init__(self, rate: float, pairs: int) -> None:
        self._rate = rate
        self._pairs = pairs
        self._allowed = false_matches_allowed(rate, pairs)
        self._highest = np.empty(0)  # in rising order, down to the threshold
        self._dropped_ties = 0  # further scores that equal the lowest of those

    def add(self, scores: np.ndarray) -> None:
        floor = self._highest[0] if len(self._highest) > self._allowed else -np.inf
        pool = np.concatenate([self._highest, scores[scores >= floor]])
        if not len(pool):
            return
        dropped = max(len(pool) - self._allowed - 1, 0)
        pool.partition(dropped)
        self._highest = np.sort(pool[dropped:])
        if self._highest[0] > floor:
            self._dropped_ties = 0
        self._dropped_ties += int((pool[:dropped] == self._highest[0]).sum())

    def chance_to_match(self, scores: np.ndarray) -> np.ndarray:
        """1 above the threshold and 0 below it. A score that equals it is drawn by lot, so that the rate is met."""
        threshold = match_threshold(self._highest, self._rate, pairs=self._pairs)
        ties = self._dropped_ties + (self._highest == threshold).sum()
        lot = (self._allowed - (self._highest > threshold).sum()) / ties
        return (scores > threshold) + lot * (scores == threshold)


def same_person_cut(rank: int) -> float:
    """The whitened cosine that unrelated rows all but never reach: 0.45 at rank 192, and nearer 1 at a low rank."""
    freedom = max(rank - 1, 1)
    t = stats.t.isf(_CHANCE_OF_REACHING_THE_CUT, freedom)
    return float(t / np.sqrt(freedom + t**2))


def seem_one_person(cosines: Cosines, rank: int, *, cut: float | None = None) -> Cosines:
    """Whether pairs of rows are too alike to be of two people.

    A fixed `cut` is for rows that are not white, and for a figure that must mean the same at every rank.
    """
    return cosines > (same_person_cut(rank) if cut is None else cut)
