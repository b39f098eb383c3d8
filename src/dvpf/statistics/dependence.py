"""Whether two sets of vectors belong together, row for row."""

import numpy as np
import torch

from dvpf.statistics.neighbours import nearest

LEAST_ROWS = 50
_SURE = 5.0  # standard deviations above what a wrong pairing gives
_NEIGHBOURS = 5


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0, dtype=np.float64)
    spread = centred.std(0)
    return centred / np.where(spread > 0, spread, 1)


def _linear_evidence(x: np.ndarray, z: np.ndarray) -> float:
    """Whether the cross-covariance of half the rows recurs in the other half."""
    in_x, in_z = (_standardised(rows[::2]) @ _standardised(rows[1::2]).T for rows in (x, z))
    agreement = in_x * in_z
    return float(agreement.sum() / (np.linalg.norm(agreement) or 1))


def _neighbour_evidence(x: np.ndarray, z: np.ndarray) -> float:
    """Whether rows keep more of their neighbours than they would by chance."""
    own = np.arange(len(x))
    before, after = (nearest(rows, rows, _NEIGHBOURS, own)[1] for rows in (x, z))
    kept = int((before[:, :, None] == after[:, None]).sum())
    in_degrees = [torch.bincount(found.flatten(), minlength=len(x)).double() for found in (before, after)]
    expected = max(float(in_degrees[0] @ in_degrees[1]) / len(x), _NEIGHBOURS**2)
    return (kept - expected) / (2 * expected) ** 0.5  # neighbours are often mutual, which doubles the variance


def are_related(x: np.ndarray, z: np.ndarray) -> bool:
    return _linear_evidence(x, z) > _SURE or _neighbour_evidence(x, z) > _SURE
