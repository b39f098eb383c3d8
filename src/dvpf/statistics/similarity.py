"""How well Z keeps X's similarities and neighbours, and whether the two belong together at all, row for row."""

import numpy as np
import torch
from scipy.stats import spearmanr

from dvpf.data.splits import subsample
from dvpf.statistics.matching import Compare, all_pairs, cosine, nearest, pair_scores

LEAST_ROWS = 50  # for `are_related`
_SURE = 5.0  # standard deviations above what a wrong pairing gives
_NEIGHBOURS = 5
_ROWS = 4000
_PAIRS = 50_000
_FMR = 1e-3


def neighbours_kept(x: np.ndarray, z: np.ndarray, count: int, compare: Compare = cosine) -> float:
    """Return the share of each row's `count` nearest rows in X that are among its nearest in Z."""
    rows = subsample(len(x), _ROWS, 0)
    own = np.arange(len(rows))
    count = min(count, len(rows) - 1)
    before = nearest(x[rows], x[rows], count, own)[1]
    after = nearest(z[rows], z[rows], count, own, compare)[1]
    return float((before[:, :, None] == after[:, None]).any(2).float().mean())


def similarity_correlation(x: np.ndarray, z: np.ndarray, compare: Compare = cosine) -> float:
    """Return Spearman's correlation between the scores of random pairs in X and in Z."""
    rows = subsample(len(x), _ROWS, 0)
    pairs = np.random.default_rng(0).integers(len(rows), size=(2, _PAIRS))
    first, second = pairs[:, pairs[0] != pairs[1]]
    before = pair_scores(x[rows], first, second)
    after = pair_scores(z[rows], first, second, compare)
    return float(spearmanr(before, after)[0]) if min(np.ptp(before), np.ptp(after)) > 0 else 0.0


def crowding(x: np.ndarray, rank: int) -> float:
    """Return the cosine that one pair in a thousand exceeds, in units of 1/√rank.

    It is 3.1 for evenly spread rows, about 4 for a face model's, and 9 to 12 for sentence and word vectors.
    """
    return float(all_pairs(x - x.mean(0), np.arange(len(x))).threshold_at(_FMR) * rank**0.5)


def close_pairs_kept(z: np.ndarray, z_of_views: np.ndarray, compare: Compare = cosine) -> float:
    """Return the share of second views, of all rows in turn, that still match their row at an FMR of 1e-3."""
    threshold = all_pairs(z, np.arange(len(z)), compare=compare).threshold_at(_FMR)
    views = np.arange(len(z_of_views))
    genuine = pair_scores(np.concatenate([z, z_of_views]), views % len(z), views + len(z), compare)
    return float((genuine > threshold).mean())


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0, dtype=np.float64)
    spread = centred.std(0)
    return centred / np.where(spread > 0, spread, 1)


def _linear_evidence(x: np.ndarray, z: np.ndarray) -> float:
    """Measure, in deviations, how far the cross-covariance of half the rows recurs in the other half."""
    in_x, in_z = (_standardised(rows[::2]) @ _standardised(rows[1::2]).T for rows in (x, z))
    agreement = in_x * in_z
    return float(agreement.sum() / (np.linalg.norm(agreement) or 1))


def _neighbour_evidence(x: np.ndarray, z: np.ndarray) -> float:
    """Measure, in deviations, how many more neighbours the rows keep than they would by chance."""
    own = np.arange(len(x))
    before, after = (nearest(rows, rows, _NEIGHBOURS, own)[1] for rows in (x, z))
    kept = int((before[:, :, None] == after[:, None]).sum())
    in_degrees = [torch.bincount(found.flatten(), minlength=len(x)).double() for found in (before, after)]
    expected = max(float(in_degrees[0] @ in_degrees[1]) / len(x), _NEIGHBOURS**2)
    return (kept - expected) / (2 * expected) ** 0.5  # neighbours are often mutual, which doubles the variance


def are_related(x: np.ndarray, z: np.ndarray) -> bool:
    return _linear_evidence(x, z) > _SURE or _neighbour_evidence(x, z) > _SURE
