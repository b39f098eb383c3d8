"""Thresholds on scores: where a match begins, and where two unnamed rows count as one person."""

from typing import TypeVar

import numpy as np
from scipy import stats
from torch import Tensor

from dvpf_gallery.thresholds import CHANCE_OF_SEEMING_ONE_PERSON, false_matches_allowed, match_threshold

FIXED_SAME_PERSON_CUT = 0.5

Cosines = TypeVar("Cosines", Tensor, np.ndarray)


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
    t = stats.t.isf(CHANCE_OF_SEEMING_ONE_PERSON, freedom)
    return float(t / np.sqrt(freedom + t**2))


def seem_one_person(cosines: Cosines, rank: int, *, cut: float | None = None) -> Cosines:
    """Whether pairs of rows are too alike to be of two people.

    A fixed `cut` is for rows that are not white, and for a figure that must mean the same at every rank.
    """
    return cosines > (same_person_cut(rank) if cut is None else cut)
