"""The principal directions of rows that come in chunks."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, linalg

from dvpf.errors import DvpfError
from dvpf.statistics.moments import MomentFitter

_ROUNDING_NOISE = 1e-4  # of the mean variance


@dataclass(frozen=True)
class Principal:
    """(x - center) @ basis has uncorrelated coordinates, the widest first, with a mean variance of 1."""

    center: Tensor
    basis: Tensor
    deviations: Tensor  # of those coordinates

    @classmethod
    def fit(cls, chunks: Iterable[Tensor], name: str) -> "Principal":
        fitter = MomentFitter()
        for chunk in chunks:
            fitter.update(chunk)
        variances, directions = linalg.eigh(fitter.covariance)
        if variances[-1] <= 0:
            raise DvpfError(f"{name}: all the vectors are the same. Check how they were made.")
        keep = variances > _ROUNDING_NOISE * variances.mean()
        return cls(
            fitter.mean.float(),
            (directions[:, keep] / variances[keep].mean().sqrt()).flip(1).float(),
            (variances[keep] / variances[keep].mean()).sqrt().flip(0).float(),
        )
