"""Utility without labels: how well Z keeps X's similarities and neighbours."""

import numpy as np

from dvpf.audit.results import Similarity
from dvpf.statistics.similarity import neighbours_kept, similarity_correlation

_NEIGHBOURS = 10


def similarity_kept(x: np.ndarray, z: np.ndarray) -> Similarity:
    return Similarity(
        similarity_correlation=similarity_correlation(x, z), neighbours_kept=neighbours_kept(x, z, _NEIGHBOURS)
    )
