"""Coordinates in which no rescaling or redundant column matters."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

ROUNDING_NOISE = 1e-5  # of the largest variance


@dataclass(frozen=True)
class Projection:
    center: Tensor
    basis: Tensor

    @classmethod
    def fit(cls, z: np.ndarray, whiten: bool, floor: float = ROUNDING_NOISE) -> "Projection":
        """Onto the principal directions that hold more than rounding noise."""
        rows = torch.from_numpy(z).double()
        center, scale = rows.mean(0), torch.ones(z.shape[1], dtype=torch.float64)
        if whiten:  # standardising first keeps a tiny coordinate from being taken for noise
            scale = rows.std(0, correction=0)
            scale = scale.where(scale > 0, 1)
        centered = (rows - center) / scale
        if len(z) < z.shape[1]:
            _, singular, directions = torch.linalg.svd(centered, full_matrices=False)
            variances, directions = singular.square().flip(0) / len(z), directions.T.flip(1)
        else:
            variances, directions = torch.linalg.eigh(centered.T @ centered / len(z))
        if variances[-1] <= 0:
            return cls(center, torch.zeros(z.shape[1], 1, dtype=torch.float64))
        keep = variances > variances[-1] * floor
        spread = variances[keep] if whiten else variances[keep].mean()
        return cls(center, directions[:, keep] / spread.sqrt() / scale[:, None])

    def __call__(self, z: np.ndarray) -> Tensor:
        return ((torch.from_numpy(z).double() - self.center) @ self.basis).float()
