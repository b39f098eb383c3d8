"""Utility without labels: how well Z keeps X's similarities and neighbours."""

import numpy as np
import torch
from scipy.stats import spearmanr

from dvpf.audit.geometry import nearest
from dvpf.audit.verification import all_pairs, pair_scores
from dvpf.data.splits import subsample

_ROWS = 4000
_NEIGHBOURS = 10
_CLOSE_PAIR_COSINES = (0.3, 0.9)


def similarity_kept(x: np.ndarray, z: np.ndarray) -> dict[str, float]:
    rows = subsample(len(x), _ROWS, 0)
    x, z, own = x[rows], z[rows], np.arange(len(rows))
    count = min(_NEIGHBOURS, len(rows) - 1)
    before, after = nearest(x, x, count, own)[1], nearest(z, z, count, own)[1]
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, 50_000))
    first, second = first[first != second], second[first != second]
    scores = pair_scores(x, first, second), pair_scores(z, first, second)
    return {
        "similarity_correlation": float(spearmanr(*scores)[0]) if min(map(np.ptp, scores)) > 0 else 0.0,
        "neighbours_kept": float((before[:, :, None] == after[:, None]).any(2).float().mean()),
    }


def second_views(x: np.ndarray, basis: torch.Tensor, center: torch.Tensor) -> np.ndarray:
    """For each row a made-up second sighting, from hard to easy. `basis` is the funnel's input scaling."""
    rng = np.random.default_rng(0)
    cosine = rng.uniform(*_CLOSE_PAIR_COSINES, (len(x), 1)).astype(np.float32)
    offsets = rng.standard_normal((len(x), basis.shape[1]), np.float32) @ (basis / basis.square().sum(0)).T.numpy()
    return center.numpy() + cosine * (x - center.numpy()) + np.sqrt(1 - cosine**2) * offsets


def close_pairs_kept(z: np.ndarray, z_of_views: np.ndarray) -> float:
    """The share of rows that still match their second view, at a false match rate of 1e-3."""
    impostor = all_pairs(z, np.arange(len(z)))
    own = np.arange(len(z))
    genuine = pair_scores(np.concatenate([z, z_of_views]), own, own + len(z))
    threshold = impostor.impostor[-1 - len(impostor.impostor) // 1000]
    return float((genuine > threshold).mean())
