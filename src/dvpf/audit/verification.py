"""Verification and identification by cosine score. A score above the threshold is a match."""

from typing import Any

import numpy as np
import torch

from dvpf.audit.results import OpenSet, OperatingPoint, PairScores, Roc, Verification
from dvpf.data.labels import MISSING
from dvpf.statistics.neighbours import cosine_blocks, nearest, unit

FALSE_MATCH_RATES = ("1e-1", "1e-3", "1e-4", "1e-5")
PHOTOS_PER_PERSON = 10  # or a few people would supply most genuine pairs
ALL_PAIRS_ROWS = 8000
_ROUGH_BELOW = 30  # false matches
FALSE_ALARMS = 0.01


class Scores:
    def __init__(self, genuine: np.ndarray, impostor: np.ndarray) -> None:
        self.genuine, self.impostor = np.sort(genuine), np.sort(impostor)

    def rates(self, threshold: Any) -> tuple[Any, Any]:
        """True and false match rates."""
        true, false = (1 - np.searchsorted(s, threshold, "right") / len(s) for s in (self.genuine, self.impostor))
        return true, false

    def false_matches_at(self, fmr: float) -> int:
        return int(fmr * len(self.impostor) + 1e-9)

    def threshold_at(self, fmr: float) -> float:
        """The lowest threshold whose false match rate is at most `fmr`."""
        return float(self.impostor[max(len(self.impostor) - 1 - self.false_matches_at(fmr), 0)])

    def tmr_at(self, fmr: float) -> float:
        return float(self.rates(self.impostor.dtype.type(self.threshold_at(fmr)))[0])

    def at(self, fmr: float) -> OperatingPoint:
        if not (allowed := self.false_matches_at(fmr)):
            return OperatingPoint(
                tmr=None, threshold=None, note=f"too few pairs: needs {round(1 / fmr):,} impostor pairs"
            )
        rough = {"note": f"rough: rests on {allowed} false matches"} if allowed < _ROUGH_BELOW else {}
        return OperatingPoint(tmr=self.tmr_at(fmr), threshold=self.threshold_at(fmr), false_matches=allowed, **rough)

    def _candidates(self) -> np.ndarray:
        """Thresholds at each genuine score and just below it; no other does better."""
        return np.concatenate([self.genuine, np.nextafter(self.genuine, -np.inf)])

    def equal_error_rate(self) -> float:
        tmr, fmr = self.rates(self._candidates())
        return float(np.maximum(1 - tmr, fmr).min())

    def best_threshold(self, balanced: bool) -> float:
        tmr, fmr = self.rates(thresholds := np.sort(self._candidates()))
        merit = tmr - fmr * (1 if balanced else len(self.impostor) / len(self.genuine))
        best = thresholds[merit.argmax()]
        below = np.searchsorted(self.impostor, best, "right")
        return float((best + self.impostor[below - 1]) / 2 if below else best)  # the middle of the gap

    def summary(self) -> PairScores:
        tmr, fmr = self.rates(self.best_threshold(balanced=True))
        grid = np.geomspace(max(1 / len(self.impostor), 1e-6), 1, 40)
        return PairScores(
            genuine_pairs=len(self.genuine),
            impostor_pairs=len(self.impostor),
            at_fmr={rate: self.at(float(rate)) for rate in FALSE_MATCH_RATES},
            eer=self.equal_error_rate(),
            accuracy=(tmr + 1 - fmr) / 2,
            roc=Roc(fmr=grid.tolist(), tmr=[self.tmr_at(rate) for rate in grid]),
        )


def verification_rows(identities: np.ndarray, most: int = ALL_PAIRS_ROWS) -> np.ndarray:
    """The first photos of each person, for as many people as fit in `most` rows. Empty if no pairs result."""
    rows = np.flatnonzero(identities != MISSING)
    place = np.random.default_rng(0).permutation(identities.max() + 1)[identities[rows]]
    rows, place = rows[np.argsort(place, kind="stable")], np.sort(place)
    rows = np.sort(rows[np.arange(len(rows)) - np.searchsorted(place, place) < PHOTOS_PER_PERSON][:most])
    return rows if 1 < len(np.unique(identities[rows])) < len(rows) else rows[:0]


def all_pairs(z: np.ndarray, identities: np.ndarray, gallery: np.ndarray | None = None) -> Scores:
    """Every pair of different rows; with `gallery`, the second row of a pair comes from there."""
    genuine, impostor = [], []
    for start, block in cosine_blocks(z, z if gallery is None else gallery):
        rows = np.arange(start, start + len(block))[:, None]
        later, same = rows < np.arange(start, len(z)), identities[rows] == identities[start:]
        genuine.append(block.numpy()[:, start:][later & same])
        impostor.append(block.numpy()[:, start:][later & ~same])
    return Scores(np.concatenate(genuine), np.concatenate(impostor))


def rank_one(z: np.ndarray, identities: np.ndarray) -> float:
    """Each person's first row is enrolled; their other rows search that gallery."""
    enrolled = np.unique(identities, return_index=True)[1]
    probes = np.setdiff1d(np.arange(len(z)), enrolled)
    found = nearest(z[probes], z[enrolled], 1)[1][:, 0].numpy()
    return float((identities[enrolled][found] == identities[probes]).mean())


def open_set(z: np.ndarray, identities: np.ndarray) -> OpenSet | None:
    """Search among people's first rows. Leaving a row's own person out makes it a stranger, who sets the threshold."""
    people, enrolled, own = np.unique(identities, return_index=True, return_inverse=True)
    if len(z) < 1 / FALSE_ALARMS:
        return None
    genuine, best_other = np.empty(len(z), np.float32), np.empty(len(z), np.float32)
    for start, block in cosine_blocks(z, z[enrolled]):
        rows = slice(start, start + len(block))
        cells = np.arange(len(block)), own[rows]
        genuine[rows] = block.numpy()[cells]
        block.numpy()[cells] = -np.inf
        best_other[rows] = block.amax(1)
    threshold = Scores(genuine, best_other).threshold_at(FALSE_ALARMS)
    found = np.delete((genuine > best_other) & (genuine > threshold), enrolled)
    return OpenSet(
        identified=found.mean(), false_alarms=FALSE_ALARMS, threshold=threshold, gallery=len(people), probes=len(found)
    )


def verify_identities(z: np.ndarray, identities: np.ndarray) -> Verification:
    summary = all_pairs(z, identities).summary()
    return Verification(
        protocol="all pairs", **summary.measured(), rank_1=rank_one(z, identities), open_set=open_set(z, identities)
    )


def pair_scores(z: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Cosines of the listed pairs of rows."""
    vectors, scores = unit(z), np.empty(len(first), np.float32)
    rows, columns = np.flatnonzero(np.bincount(first)), np.flatnonzero(np.bincount(second))
    if len(rows) * len(columns) > 100 * len(first):
        for start in range(0, len(first), 8192):
            part = slice(start, start + 8192)
            scores[part] = torch.linalg.vecdot(vectors[first[part]], vectors[second[part]])
        return scores
    # Dense enough that matrix products beat gathering two vectors for each pair.
    order = np.argsort(first, kind="stable")
    ordered = first[order]
    for start, block in cosine_blocks(vectors[rows], vectors[columns]):
        bounds = np.array([rows[start], rows[start + len(block) - 1] + 1], ordered.dtype)
        pairs = order[slice(*np.searchsorted(ordered, bounds))]
        cells = np.searchsorted(rows, first[pairs]) - start, np.searchsorted(columns, second[pairs])
        scores[pairs] = block.numpy()[cells]
    return scores
