"""Verification and identification. A score above the threshold is a match."""

import numpy as np

from dvpf.audit.matching.results import OpenSet, OperatingPoint, PairScores, Roc, Verification
from dvpf.statistics.comparison import Compare, cosine, score_blocks, unit
from dvpf.statistics.matching import MatchScores, all_pairs, comparing, rank_one
from dvpf_gallery.thresholds import match_threshold

FALSE_MATCH_RATES = ("1e-1", "1e-3", "1e-4", "1e-5")
FALSE_ALARMS = 0.01
_ROUGH_BELOW = 30  # false matches


def operating_point(scores: MatchScores, fmr: float) -> OperatingPoint:
    allowed = scores.false_matches_at(fmr)
    if not allowed:
        return OperatingPoint(tmr=None, threshold=None, note=f"too few pairs: needs {round(1 / fmr):,} impostor pairs")
    rough = {"note": f"rough: rests on {allowed} false matches"} if allowed < _ROUGH_BELOW else {}
    return OperatingPoint(
        tmr=scores.tmr_at(fmr),
        threshold=scores.threshold_at(fmr),
        false_matches=allowed,
        interval=scores.tmr_interval(fmr),
        **rough,
    )


def summarise_pairs(scores: MatchScores) -> PairScores:
    tmr, fmr = scores.rates(scores.best_threshold(balanced=True))
    grid = np.geomspace(max(1 / len(scores.impostor), 1e-6), 1, 40)
    return PairScores(
        genuine_pairs=len(scores.genuine),
        impostor_pairs=len(scores.impostor),
        at_fmr={rate: operating_point(scores, float(rate)) for rate in FALSE_MATCH_RATES},
        people=len(np.unique(scores.owners)),
        eer=scores.equal_error_rate(),
        accuracy=(tmr + 1 - fmr) / 2,
        roc=Roc(fmr=grid.tolist(), tmr=[scores.tmr_at(rate) for rate in grid]),
    )


def open_set(z: np.ndarray, identities: np.ndarray, compare: Compare = cosine) -> OpenSet | None:
    """Search among people's first rows. Leaving a row's own person out makes it a stranger, who sets the threshold."""
    people, enrolled, own = np.unique(identities, return_index=True, return_inverse=True)
    if len(z) < 1 / FALSE_ALARMS:
        return None
    genuine = np.empty(len(z), np.float32)
    best_other = np.empty(len(z), np.float32)
    for start, block in score_blocks(z, z[enrolled], compare):
        rows = slice(start, start + len(block))
        places = np.arange(len(block)), own[rows]
        genuine[rows] = block.numpy()[places]
        block.numpy()[places] = -np.inf
        best_other[rows] = block.amax(1)
    threshold = match_threshold(np.sort(best_other), FALSE_ALARMS)
    found = np.delete((genuine > best_other) & (genuine > threshold), enrolled)
    owners = np.delete(own, enrolled)
    # A probe that another person outscores is missed at any threshold.
    searches = MatchScores(np.delete(np.where(genuine > best_other, genuine, -np.inf), enrolled), best_other, owners)
    return OpenSet(
        identified=found.mean(),
        false_alarms=FALSE_ALARMS,
        threshold=threshold,
        gallery=len(people),
        probes=len(found),
        interval=searches.tmr_interval(FALSE_ALARMS),
        people=len(np.unique(owners)),
    )


def verify_identities(z: np.ndarray, identities: np.ndarray, compare: Compare = cosine) -> Verification:
    return Verification(
        protocol="all pairs",
        **summarise_pairs(all_pairs(z, identities, compare=compare)).measured(),
        rank_1=rank_one(comparing(unit(z), compare), identities),
        open_set=open_set(z, identities, compare),
    )
