"""Rebuild raw rows from their releases, as anyone can who has pairs of the two."""

from dataclasses import dataclass

import numpy as np
import torch

from dvpf.statistics.whitening import Projection

_RIDGE_PER_ROW = 1e-3


@dataclass(frozen=True)
class LinearInverse:
    """The linear map that best takes releases back to their raw rows."""

    whiten: Projection
    weights: torch.Tensor
    mean: torch.Tensor

    @classmethod
    def fit(cls, z: np.ndarray, x: np.ndarray) -> "LinearInverse":
        whiten = Projection.fit(z, whiten=True)
        known = whiten(z).double()
        target = torch.from_numpy(x).double()
        mean = target.mean(0)
        gram = known.T @ known + _RIDGE_PER_ROW * len(known) * torch.eye(known.shape[1])
        return cls(whiten, torch.linalg.solve(gram, known.T @ (target - mean)), mean)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return (self.whiten(z).double() @ self.weights + self.mean).float().numpy()

    def transposed(self, x: np.ndarray) -> np.ndarray:
        """Vectors whose product with a release is that of these raw rows with its inverse, about the mean.

        So their blinded score with it searches the signs for the inverse that matches best.
        """
        return ((torch.from_numpy(x).double() - self.mean) @ self.weights.T @ self.whiten.basis.T).float().numpy()
