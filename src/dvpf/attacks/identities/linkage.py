"""Identity as the secret: how well the rows of people whom the attacker never saw can still be linked."""

import numpy as np
import torch

from dvpf.attacks.identities.linkers import Factors, linkers
from dvpf.attacks.results import Linkage, LinkerScore
from dvpf.attacks.views import Views
from dvpf.data.labels import MISSING
from dvpf.statistics.intervals import clustered_interval
from dvpf.statistics.matching import verification_rows

FMR = 1e-3
_BLOCK_ROWS = 512


def _pair_counts(people: np.ndarray) -> tuple[int, int]:
    """Genuine and impostor pairs."""
    counts = np.unique(people, return_counts=True)[1]
    genuine = int((counts * (counts - 1)).sum()) // 2
    return genuine, len(people) * (len(people) - 1) // 2 - genuine


def linkable_rows(identities: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The rows to score, of people who are not among the `known`. Empty if they give too few pairs for the FMR."""
    rows = verification_rows(np.where(np.isin(identities, known), MISSING, identities))
    return rows if _pair_counts(identities[rows])[1] * FMR >= 1 else rows[:0]


def _accepted(factors: Factors, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each genuine pair, its chance of being accepted at the FMR, and its person."""
    left, right = factors
    allowed = int(FMR * _pair_counts(people)[1])
    genuine, owners = [], []
    highest, level = np.empty(0), 0  # the highest impostor scores, and how many more equal the lowest of those
    for start in range(0, len(people), _BLOCK_ROWS):
        rows = np.arange(start, min(start + _BLOCK_ROWS, len(people)))
        scores = (left[rows] @ right[start:].T).float().numpy()  # rounded, so that equal rows tie exactly
        later, same = rows[:, None] < np.arange(start, len(people)), people[rows, None] == people[start:]
        genuine.append(scores[later & same])
        owners.append(people[rows][np.nonzero(later & same)[0]])
        floor = highest.min() if len(highest) > allowed else -np.inf
        pool = np.concatenate([highest, scores[later & ~same & (scores >= floor)]])
        highest = np.partition(pool, -allowed - 1)[-allowed - 1 :] if len(pool) > allowed else pool
        if len(highest) > allowed:
            lowest = highest.min()
            level = level * int(lowest == floor) + int((pool == lowest).sum() - (highest == lowest).sum())
    scored, threshold = np.concatenate(genuine), highest.min()
    # Ties are drawn by lot. Rejecting them all would let a coarse code that names the person pass as unlinkable.
    lot = (allowed - (highest > threshold).sum()) / (level + (highest == threshold).sum())
    return (scored > threshold) + lot * (scored == threshold), np.concatenate(owners)


def _rank_one(factors: Factors, people: np.ndarray) -> float:
    """Each person's first row is enrolled, and their other rows search that gallery. Ties are drawn by lot."""
    left, right = factors
    _, enrolled, own = np.unique(people, return_index=True, return_inverse=True)
    probes, gallery, hits = np.setdiff1d(np.arange(len(people)), enrolled), right[enrolled], 0.0
    for rows in torch.from_numpy(probes).split(_BLOCK_ROWS):
        scores = (left[rows] @ gallery.T).float()
        is_best = scores == scores.amax(1, keepdim=True)
        hits += float((is_best[torch.arange(len(rows)), torch.from_numpy(own)[rows]] / is_best.sum(1)).sum())
    return hits / len(probes)


def _score(factors: Factors, people: np.ndarray) -> LinkerScore:
    accepted, owners = _accepted(factors, people)
    interval = clustered_interval(np.bincount(owners, accepted), np.bincount(owners))
    return LinkerScore(tmr=accepted.mean(), interval=interval, rank_1=_rank_one(factors, people))


def link(known: np.ndarray, known_people: np.ndarray, query: np.ndarray, people: np.ndarray) -> Linkage:
    """Fit every linker on the known rows, and score it on all pairs of the query rows, which are of other people."""
    fitted = linkers(Views(known, query), known_people)
    scores = {name: _score(factors(), people) for name, factors in fitted.items()}
    best, (genuine, impostor) = max(scores, key=lambda name: scores[name].tmr), _pair_counts(people)
    return Linkage(
        strongest=scores[best].tmr,
        strongest_attacker=best,
        chance=FMR,
        at_most=max(score.interval[1] for score in scores.values()),
        interval=scores[best].interval,
        rank_1=max(score.rank_1 for score in scores.values()),
        people=len(np.unique(people)),
        genuine_pairs=genuine,
        impostor_pairs=impostor,
        linkers=scores,
        learnt_from_identities="plda" in scores,
    )
