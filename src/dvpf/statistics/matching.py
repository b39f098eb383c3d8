"""How releases are compared: scores of pairs, nearest neighbours, match rates, and when two rows are one person."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional as F

from dvpf.data.labels import MISSING
from dvpf.data.splits import place_in_group
from dvpf.statistics.intervals import interval_of_hits
from dvpf_gallery.scores import scores
from dvpf_gallery.thresholds import CHANCE_OF_SEEMING_ONE_PERSON, false_matches_allowed, match_threshold

FIXED_SAME_PERSON_CUT = 0.5
PHOTOS_PER_PERSON = 10  # or a few people would supply most genuine pairs
_SCORES_PER_BLOCK = 2**22
_BARRED = -1e3  # far below any score, and finite, so that a row with no other neighbour still has a vote
_ALL_PAIRS_ROWS = 8000
_PROBES_PER_BLOCK = 512
_PAIRS_PER_BLOCK = 8192
_PRODUCTS_PER_GATHER = 100  # a matrix product scores this many pairs in the time that it takes to gather one

Cosines = TypeVar("Cosines", Tensor, np.ndarray)
RowScorer = Callable[[Tensor, Tensor], Tensor]  # m and n row numbers to their scores, [m, n]


class Compare(Protocol):
    """Rows of unit length, [..., m, width] and [..., n, width], to their scores, [..., m, n]. Higher is more alike."""

    def __call__(self, first: Tensor, second: Tensor, out: Tensor | None = None) -> Tensor: ...


def cosine(first: Tensor, second: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.matmul(first, second.mT, out=out)


def comparison_for(blocks: int) -> Compare:
    """Return the cosine or, for releases blinded in so many blocks, the highest cosine over the blocks' signs."""
    return partial(scores, blocks=blocks) if blocks else cosine


def unit(z: Tensor | np.ndarray) -> Tensor:
    z = torch.as_tensor(np.require(z, requirements=["C", "W"]) if isinstance(z, np.ndarray) else z)
    largest = z.abs().amax(1, keepdim=True)  # divided out first, so that squaring cannot overflow
    return F.normalize((z / largest.where(largest > 0, 1)).float())


def score_blocks(
    query: Tensor | np.ndarray, known: Tensor | np.ndarray, compare: Compare = cosine
) -> Iterator[tuple[int, Tensor]]:
    """Yield (first query row, scores against every known row) in blocks of bounded memory."""
    query = unit(query)
    known = unit(known)
    size = max(_SCORES_PER_BLOCK // len(known), 1)
    for start in range(0, len(query), size):
        yield start, compare(query[start : start + size], known)


def nearest(
    query: Tensor | np.ndarray,
    known: Tensor | np.ndarray,
    count: int,
    groups: np.ndarray | None = None,
    compare: Compare = cosine,
) -> tuple[Tensor, Tensor]:
    """Return the scores and positions of the nearest known rows.

    With `groups`, the query rows are the first of the known rows, and each skips its own group.
    """
    count = min(count, len(known))
    scores = torch.empty(len(query), count, device=known.device)
    positions = torch.empty_like(scores, dtype=torch.long)
    for start, block in score_blocks(query, known, compare):
        rows = slice(start, start + len(block))
        if groups is not None:
            block.masked_fill_(torch.from_numpy(groups[rows, None] == groups).to(block.device), _BARRED)
        scores[rows], positions[rows] = block.topk(count)
    return scores, positions


def vote(cosines: Tensor, positions: Tensor, y: Tensor, sharpness: float) -> Tensor:
    """Return each class's share of the neighbours' weight, relative to its share of the rows: [queries, classes]."""
    shares = torch.bincount(y) / len(y)
    votes = cosines.new_zeros(len(cosines), len(shares)).scatter_add_(1, y[positions], (sharpness * cosines).softmax(1))
    return votes / shares.clamp_min(1e-12) - 1


class MatchScores:
    """The scores of genuine pairs, which show one person, and of impostor pairs, which show two."""

    def __init__(self, genuine: np.ndarray, impostor: np.ndarray, owners: np.ndarray | None = None) -> None:
        """`owners` numbers the person of each genuine pair. Without it, each pair is of another."""
        order = np.argsort(genuine)
        self.genuine = genuine[order]
        self.owners = order if owners is None else owners[order]
        self.impostor = np.sort(impostor)

    def rates(self, threshold: Any) -> tuple[Any, Any]:
        """Return the true and false match rates, at one threshold or at each of an array."""
        true = 1 - np.searchsorted(self.genuine, threshold, "right") / len(self.genuine)
        false = 1 - np.searchsorted(self.impostor, threshold, "right") / len(self.impostor)
        return true, false

    def false_matches_at(self, fmr: float) -> int:
        return false_matches_allowed(fmr, len(self.impostor))

    def threshold_at(self, fmr: float) -> float:
        return match_threshold(self.impostor, fmr)

    def tmr_at(self, fmr: float) -> float:
        return float(self.rates(self.impostor.dtype.type(self.threshold_at(fmr)))[0])

    def tmr_interval(self, fmr: float) -> tuple[float, float] | None:
        """Return the TMR's interval, if any. Its lower end is at a threshold that keeps `fmr` with 95 % confidence."""
        false_matches = int(stats.binom.ppf(0.05, len(self.impostor), fmr)) - 1
        if false_matches < 0:
            return None
        low, _ = interval_of_hits(self.genuine > self.impostor[-1 - false_matches], self.owners)
        _, high = interval_of_hits(self.genuine > self.threshold_at(fmr), self.owners)
        return low, high

    def _candidates(self) -> np.ndarray:
        """Return thresholds at each genuine score and just below it; no other does better."""
        return np.concatenate([self.genuine, np.nextafter(self.genuine, -np.inf)])

    def equal_error_rate(self) -> float:
        tmr, fmr = self.rates(self._candidates())
        return float(np.maximum(1 - tmr, fmr).min())

    def best_threshold(self, balanced: bool) -> float:
        thresholds = np.sort(self._candidates())
        tmr, fmr = self.rates(thresholds)
        merit = tmr - fmr * (1 if balanced else len(self.impostor) / len(self.genuine))
        best = thresholds[merit.argmax()]
        below = np.searchsorted(self.impostor, best, "right")
        return float((best + self.impostor[below - 1]) / 2 if below else best)  # the middle of the gap


def verification_rows(identities: np.ndarray, most: int = _ALL_PAIRS_ROWS) -> np.ndarray:
    """Return the first photos of as many people as fit in `most` rows, or none if they would make no pairs."""
    rows = np.flatnonzero(identities != MISSING)
    turn = np.random.default_rng(0).permutation(identities.max() + 1)[identities[rows]]
    rows = rows[np.argsort(turn, kind="stable")]
    rows = np.sort(rows[place_in_group(identities[rows]) < PHOTOS_PER_PERSON][:most])
    return rows if 1 < len(np.unique(identities[rows])) < len(rows) else rows[:0]


def all_pairs(
    z: np.ndarray, identities: np.ndarray, gallery: np.ndarray | None = None, compare: Compare = cosine
) -> MatchScores:
    """Score every pair of different rows; with `gallery`, the second row of a pair comes from there."""
    genuine = []
    impostor = []
    owners = []
    for start, block in score_blocks(z, z if gallery is None else gallery, compare):
        rows = np.arange(start, start + len(block))[:, None]
        is_later = rows < np.arange(start, len(z))
        is_same = identities[rows] == identities[start:]
        genuine.append(block.numpy()[:, start:][is_later & is_same])
        owners.append(np.repeat(identities[rows[:, 0]], (is_later & is_same).sum(1)))
        impostor.append(block.numpy()[:, start:][is_later & ~is_same])
    return MatchScores(np.concatenate(genuine), np.concatenate(impostor), np.concatenate(owners))


def pair_scores(z: np.ndarray, first: np.ndarray, second: np.ndarray, compare: Compare = cosine) -> np.ndarray:
    """Score the listed pairs of rows."""
    vectors = unit(z)
    scores = np.empty(len(first), np.float32)
    rows = np.flatnonzero(np.bincount(first))
    columns = np.flatnonzero(np.bincount(second))
    if len(rows) * len(columns) > _PRODUCTS_PER_GATHER * len(first):
        for start in range(0, len(first), _PAIRS_PER_BLOCK):
            part = slice(start, start + _PAIRS_PER_BLOCK)
            scores[part] = compare(vectors[first[part]][:, None], vectors[second[part]][:, None]).flatten()
        return scores
    order = np.argsort(first, kind="stable")
    ordered = first[order]
    for start, block in score_blocks(vectors[rows], vectors[columns], compare):
        bounds = np.array([rows[start], rows[start + len(block) - 1] + 1], ordered.dtype)
        pairs = order[slice(*np.searchsorted(ordered, bounds))]
        places = np.searchsorted(rows, first[pairs]) - start, np.searchsorted(columns, second[pairs])
        scores[pairs] = block.numpy()[places]
    return scores


def comparing(unit_rows: Tensor, compare: Compare = cosine) -> RowScorer:
    return lambda first, second: compare(unit_rows[first], unit_rows[second])


def rank_one(score: RowScorer, identities: np.ndarray) -> float:
    """Return the rank-1 rate if each person's first row is enrolled and the others search. Ties are drawn by lot."""
    _, enrolled, own = np.unique(identities, return_index=True, return_inverse=True)
    probes = np.setdiff1d(np.arange(len(identities)), enrolled)
    hits = 0.0
    for rows in torch.from_numpy(probes).split(_PROBES_PER_BLOCK):
        scores = score(rows, torch.from_numpy(enrolled)).float().cpu()
        is_best = scores == scores.amax(1, keepdim=True)
        hits += float((is_best[torch.arange(len(rows)), torch.from_numpy(own)[rows]] / is_best.sum(1)).sum())
    return hits / len(probes)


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
        """Return 1 above the threshold and 0 below it. A score that equals it is drawn by lot, to meet the rate."""
        threshold = match_threshold(self._highest, self._rate, pairs=self._pairs)
        ties = self._dropped_ties + (self._highest == threshold).sum()
        lot = (self._allowed - (self._highest > threshold).sum()) / ties
        return (scores > threshold) + lot * (scores == threshold)


def same_person_cut(rank: int) -> float:
    """Return the whitened cosine that unrelated rows all but never reach: 0.45 at rank 192, more at a low rank."""
    freedom = max(rank - 1, 1)
    t = stats.t.isf(CHANCE_OF_SEEMING_ONE_PERSON, freedom)
    return float(t / np.sqrt(freedom + t**2))


def seem_one_person(cosines: Cosines, rank: int, *, cut: float | None = None) -> Cosines:
    """Say whether pairs of rows are too alike to be of two people.

    A fixed `cut` is for rows that are not white, and for a figure that must mean the same at every rank.
    """
    return cosines > (same_person_cut(rank) if cut is None else cut)
