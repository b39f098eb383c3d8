"""Coordinates in which no rescaling or redundant column matters."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, linalg

ROUNDING_NOISE = 1e-5  # of the largest variance


@dataclass(frozen=True)
class Axes:
    """Principal axes, from the narrowest to the widest."""

    variances: Tensor  # [axes]
    directions: Tensor  # [width, axes]

    @classmethod
    def of_covariance(cls, covariance: Tensor) -> "Axes":
        return cls(*linalg.eigh(covariance))

    @classmethod
    def of_rows(cls, centered: Tensor, freedom: int) -> "Axes":
        """For fewer rows than columns, where the covariance would be larger than the rows themselves."""
        _, singular, directions = linalg.svd(centered, full_matrices=False)
        return cls(singular.square().flip(0) / freedom, directions.T.flip(1))

    @property
    def largest(self) -> Tensor:
        return self.variances[-1]

    def above(self, floor: Tensor) -> "Axes":
        """Without the axes that hold only rounding noise."""
        keep = self.variances > floor
        return Axes(self.variances[keep], self.directions[:, keep])

    def raised_to(self, floor: Tensor) -> "Axes":
        """For a caller that needs every axis, and must not divide by zero."""
        return Axes(self.variances.clamp_min(floor), self.directions)

    def whitener(self) -> Tensor:
        """[width, axes]: gives every coordinate a variance of 1."""
        return self.directions / self.variances.sqrt()

    def symmetric_whitener(self) -> Tensor:
        """[..., width, width]: the whitener that moves the rows least."""
        return (self.directions * self.variances.rsqrt()[..., None, :]) @ self.directions.mT

    def scaler(self) -> Tensor:
        """[width, axes]: gives the coordinates a mean variance of 1, and keeps cosines."""
        return self.directions / self.variances.mean().sqrt()


def whitened_columns(columns: Tensor, covariance: Tensor, ridge: float, least_ridge: float = 0.0) -> Tensor:
    """Whitening for use inside a loss, since eigenvectors have no gradient where two variances meet.

    `ridge` is a share of the mean variance.
    """
    added = ridge * covariance.diagonal().mean() + least_ridge
    root = linalg.cholesky_ex(covariance + added * torch.eye(len(covariance), device=covariance.device))[0]
    return linalg.solve_triangular(root, columns, upper=False)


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
            axes = Axes.of_rows(centered, len(z))
        else:
            axes = Axes.of_covariance(centered.T @ centered / len(z))
        if axes.largest <= 0:
            return cls(center, torch.zeros(z.shape[1], 1, dtype=torch.float64))
        axes = axes.above(floor * axes.largest)
        return cls(center, (axes.whitener() if whiten else axes.scaler()) / scale[:, None])

    def __call__(self, z: np.ndarray) -> Tensor:
        return ((torch.from_numpy(z).double() - self.center) @ self.basis).float()
