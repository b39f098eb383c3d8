"""Find thresholds on a gallery's own people, who stand in for strangers when their own rows are left out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dvpf_gallery.evidence import NOTHING_FOUND, Finding
from dvpf_gallery.scores import Array, scores
from dvpf_gallery.thresholds import CHANCE_OF_SEEMING_ONE_PERSON, errors_supporting, score_beyond_chance, trials_needed
from dvpf_gallery.top_k import NOWHERE, TopK, on_host

_ERRORS_TO_CALIBRATE_ON = 20  # the rate is then right to within about a quarter
_CHEAP_SCORES = 2**28  # a gallery small enough for more searches than the rate needs gets them
_MOST_SEARCHES = 2**16
_FEWEST_PEOPLE_TO_PAIR = 2048  # pairs that share a person are not independent, so the rate alone asks for too few
_MOST_PEOPLE_TO_PAIR = 2**15
_SCORES_PER_BLOCK = 2**22
_PEOPLE_FOR_A_MEAN = 512
_NEIGHBOURS = 4  # a person may be enrolled this often, and still find a stranger among them
_SPREADS_TO_A_DUPLICATE = 20
_FEWEST_FOR_A_SPREAD = 20
_ALWAYS_A_DUPLICATE = 0.9999

Chunks = Iterable[tuple[Array, np.ndarray, np.ndarray | None]]  # the arguments of `TopK.update`, in order


@dataclass(frozen=True)
class Duplicate:
    query: int
    position: int
    score: float


@dataclass(frozen=True)
class Calibration:
    finding: Finding
    duplicates: list[Duplicate]  # left out of the trials; the most alike first


def people_needed_to_search(rate: float) -> int:
    return trials_needed(rate / 2)  # two look-alikes find each other, so two searches make one trial


def people_needed_to_verify(rate: float) -> int:
    return math.ceil(0.5 + math.sqrt(0.25 + 2 * trials_needed(rate)))


def searches_wanted(rate: float, rows: int) -> int:
    return min(max(math.ceil(_ERRORS_TO_CALIBRATE_ON / rate), _CHEAP_SCORES // max(rows, 1)), _MOST_SEARCHES)


def people_to_pair(rate: float) -> int:
    people = math.ceil(math.sqrt(2 * _ERRORS_TO_CALIBRATE_ON / rate))
    return min(max(people, _FEWEST_PEOPLE_TO_PAIR), _MOST_PEOPLE_TO_PAIR)


def _duplicate_cut(neighbours: TopK, width: int, blocks: int) -> float:
    """Above it two rows count as one person. It lies far beyond what the nearest strangers score in this gallery.

    A look-alike that is taken for a duplicate would make the threshold too lenient, while a duplicate that is missed
    only makes it stricter.
    """
    cut = score_beyond_chance(CHANCE_OF_SEEMING_ONE_PERSON, width, blocks)
    farthest = np.where(np.isfinite(neighbours.scores), neighbours.scores, 1).min(1)
    strangers = farthest[abs(farthest) < _ALWAYS_A_DUPLICATE]
    if len(strangers):
        low, middle = np.arctanh(np.quantile(strangers, [0.16, 0.5]))  # on this scale, 1 is beyond every spread
        margin = _SPREADS_TO_A_DUPLICATE * (middle - low)
        cut = max(cut, np.tanh(middle + (margin if len(strangers) >= _FEWEST_FOR_A_SPREAD else max(margin, 1))))
    return min(float(cut), _ALWAYS_A_DUPLICATE)


def _neighbours(queries: Array, chunks: Chunks, blocks: int, alike: float) -> tuple[TopK, np.ndarray, list[Duplicate]]:
    """The nearest rows, for each query the score above which a row is its duplicate, and those duplicates."""
    nearest = TopK(queries, _NEIGHBOURS, blocks)
    for rows, barred_for, positions in chunks:
        nearest.update(rows, barred_for, positions=positions)
    cut = _duplicate_cut(nearest, queries.shape[1], blocks)
    is_lone_pair = (nearest.scores > alike).sum(1) == 1  # several who are so alike are a kind of face, and count
    cuts = np.where(is_lone_pair, min(alike, cut), cut)
    duplicates = [
        Duplicate(int(query), int(nearest.positions[query, place]), float(nearest.scores[query, place]))
        for query, place in np.argwhere(nearest.scores > cuts[:, None])
    ]
    return nearest, cuts, sorted(duplicates, key=lambda duplicate: -duplicate.score)


def _mean_score(people: Array, cuts: np.ndarray, blocks: int) -> float | None:
    some, cuts = people[:_PEOPLE_FOR_A_MEAN], cuts[:_PEOPLE_FOR_A_MEAN]
    pairs = on_host(scores(some, some, blocks=blocks))
    impostors = pairs[np.triu(pairs <= np.maximum.outer(cuts, cuts), 1)]
    return float(impostors.mean()) if len(impostors) else None


def _finding(highest: np.ndarray, errors: int, trials: int, mean: float | None) -> Finding:
    """Where the trials are too few, the threshold is their highest score, which no other evidence may undercut."""
    if not trials:
        return NOTHING_FOUND
    threshold = np.sort(highest)[-1 - min(max(errors, 0), len(highest) - 1)]
    return Finding(value=float(threshold), trials=trials, is_enough=errors >= 0, mean=mean)


def calibrate_search(
    queries: Array, chunks: Chunks, rate: float, blocks: int, people: int, alike: float
) -> Calibration:
    """The threshold above which at most that share of searches for a stranger finds a match.

    Args:
        queries: One row of unit length each of some of the gallery's people.
        chunks: All the gallery's rows, each barred for the query of its own person.
        rate: The false alarm rate.
        blocks: 0 unless the rows are blinded.
        people: How many the gallery holds.
        alike: Two people above this score, who are that like nobody else, count as duplicates.
    """
    nearest, cuts, duplicates = _neighbours(queries, chunks, blocks, alike)
    best = np.where(nearest.scores > cuts[:, None], -np.inf, nearest.scores).max(1)
    best = best[np.isfinite(best)]
    repeats = 1 + min(len(queries) / people, 1)  # a look-alike who is among the queries repeats the same score
    errors = math.floor(errors_supporting(rate, len(best) / repeats) * repeats)
    return Calibration(_finding(best, errors, len(best), _mean_score(queries, cuts, blocks)), duplicates)


def calibrate_pairs(
    templates: np.ndarray, positions: np.ndarray, rate: float, blocks: int, alike: float
) -> Calibration:
    """The threshold that at most that share of pairs of two people exceeds. Each template is of another person."""
    if len(templates) < 2:
        return Calibration(NOTHING_FOUND, [])
    people = np.arange(len(templates))
    size = max(_SCORES_PER_BLOCK // len(templates), 1)
    starts = range(0, len(templates), size)
    chunks = ((templates[at : at + size], people[at : at + size], positions[at : at + size]) for at in starts)
    _, cuts, duplicates = _neighbours(templates, chunks, blocks, alike)
    kept = math.ceil(rate * math.comb(len(templates), 2)) + 1
    highest = np.empty(0, np.float32)
    pairs = 0
    for at in starts:
        block = scores(templates[at : at + size], templates[at:], blocks=blocks)
        is_duplicate = (block > cuts[at : at + size, None]) & (block > cuts[at:])
        impostors = block[(people[at : at + size, None] < people[at:]) & ~is_duplicate]
        pairs += len(impostors)
        pool = np.concatenate([highest, impostors])
        highest = np.partition(pool, -kept)[-kept:] if len(pool) > kept else pool
    finding = _finding(highest, errors_supporting(rate, pairs), pairs, _mean_score(templates, cuts, blocks))
    return Calibration(finding, duplicates)


def queries_barred(positions: np.ndarray, query_positions: np.ndarray) -> np.ndarray:
    """For each position, the query that was taken from it, or `NOWHERE`. `query_positions` are in rising order."""
    query = np.searchsorted(query_positions, positions).clip(max=len(query_positions) - 1)
    return np.where(query_positions[query] == positions, query, NOWHERE)
