"""Utility without labels: how well Z keeps X's similarities and neighbours."""

import numpy as np
import torch
from scipy.stats import spearmanr

from dvpf.audit.results import Similarity
from dvpf.audit.verification import all_pairs, pair_scores
from dvpf.data.splits import subsample
from dvpf.models.release import FunnelBase
from dvpf.statistics.neighbours import nearest

_ROWS = 4000
_NEIGHBOURS = 10
_VIEW_CELLS = 2**23  # up to 16,384 views, enough to tell checkpoints a point apart
# Mean and deviation, roughly those of a face model's genuine pairs, so that a point here is about a point of TMR.
_CLOSE_PAIR_COSINES = (0.6, 0.15)
# In units of 1/√rank, the cosine that one pair in a thousand exceeds is 3.1 for evenly spread rows, about 4 for a face
# model's, and 9 to 12 for sentence and word vectors.
_LEAST_COSINE_OF_TOPICS = 7.0


def similarity_kept(x: np.ndarray, z: np.ndarray) -> Similarity:
    rows = subsample(len(x), _ROWS, 0)
    x, z, own = x[rows], z[rows], np.arange(len(rows))
    count = min(_NEIGHBOURS, len(rows) - 1)
    before, after = nearest(x, x, count, own)[1], nearest(z, z, count, own)[1]
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, 50_000))
    first, second = first[first != second], second[first != second]
    scores = pair_scores(x, first, second), pair_scores(z, first, second)
    return Similarity(
        similarity_correlation=float(spearmanr(*scores)[0]) if min(map(np.ptp, scores)) > 0 else 0.0,
        neighbours_kept=float((before[:, :, None] == after[:, None]).any(2).float().mean()),
    )


def has_topics(x: np.ndarray, rank: int) -> bool:
    """Whether the rows crowd into groups, so that a row's neighbours mean something and are not chance likenesses."""
    centred = x - x.mean(0)
    return bool(all_pairs(centred, np.arange(len(x))).threshold_at(1e-3) * rank**0.5 > _LEAST_COSINE_OF_TOPICS)


def second_views(x: np.ndarray, funnel: FunnelBase, *, within_spread: bool = False) -> np.ndarray:
    """Made-up second sightings of all rows in turn, from hard to easy, in the space that the funnel reads.

    With `within_spread`, a view moves no further along a direction than the rows do. A fold magnifies the narrow
    directions, so it would otherwise be judged on rows unlike any that it will meet.
    """
    rows, rng = len(x), np.random.default_rng(0)
    x = np.tile(x, (max(_VIEW_CELLS // max(x.shape[1], 512) // rows, 1), 1))
    prepared = funnel.prepare(torch.from_numpy(x).to(funnel.device)).cpu()
    cosine = torch.tensor(rng.normal(*_CLOSE_PAIR_COSINES, (len(x), 1)).clip(0, 1), dtype=torch.float32)
    offsets = torch.from_numpy(rng.standard_normal((len(x), *funnel.prepared_shape), np.float32))
    if within_spread:
        offsets *= prepared[:rows].std(0).clamp_max(1)
    views = cosine * prepared + (1 - cosine**2).sqrt() * offsets
    return funnel.restore(views.to(funnel.device)).cpu().numpy()


def close_pairs_kept(z: np.ndarray, z_of_views: np.ndarray) -> float:
    """The share of second views that still match their row, at a false match rate of 1e-3."""
    impostor = all_pairs(z, np.arange(len(z)))
    views = np.arange(len(z_of_views))
    genuine = pair_scores(np.concatenate([z, z_of_views]), views % len(z), views + len(z))
    return float((genuine > impostor.threshold_at(1e-3)).mean())
