"""Tell which rows are of people whom the attacker does not hold, where no identities say so."""

import numpy as np
from torch import Tensor

from dvpf.statistics.neighbours import nearest
from dvpf.statistics.thresholds import seem_one_person

_LEAST_RANK = 4  # below this, rounding alone makes rows coincide


def seem_strangers(query: Tensor, known: Tensor) -> np.ndarray:
    """Both are whitened raw rows."""
    rank = known.shape[1]
    if rank < _LEAST_RANK:
        return np.ones(len(query), bool)
    return ~seem_one_person(nearest(query, known, 1)[0][:, 0], rank).cpu().numpy()
