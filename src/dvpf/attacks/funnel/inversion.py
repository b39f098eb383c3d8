"""Rebuild raw rows from their releases, as anyone can who has pairs of the two."""

from collections.abc import Callable

import numpy as np
import torch

from dvpf.statistics.whitening import Projection

_RIDGE_PER_ROW = 1e-3


def linear_inverse(z: np.ndarray, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The linear map that best takes these releases back to their raw rows."""
    whiten = Projection.fit(z, whiten=True)
    known = whiten(z).double()
    target = torch.from_numpy(x).double()
    mean = target.mean(0)
    gram = known.T @ known + _RIDGE_PER_ROW * len(known) * torch.eye(known.shape[1])
    weights = torch.linalg.solve(gram, known.T @ (target - mean))
    return lambda releases: (whiten(releases).double() @ weights + mean).float().numpy()
