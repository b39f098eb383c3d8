"""Input scaling: centre X, drop directions that hold only rounding noise, and give the rest a mean variance of 1."""

from dataclasses import dataclass

from torch import Tensor, linalg

from dvpf.data.batches import BatchSource
from dvpf.errors import DvpfError
from dvpf.objectives.moments import MomentFitter

_ROUNDING_NOISE = 1e-4  # of the mean variance


@dataclass(frozen=True)
class Scaling:
    center: Tensor
    basis: Tensor  # principal directions, the widest first

    @classmethod
    def fit(cls, source: BatchSource, name: str) -> "Scaling":
        fitter = MomentFitter()
        for batch in source.in_order():
            fitter.update(batch.x)
        variances, directions = linalg.eigh(fitter.covariance)
        if variances[-1] <= 0:
            raise DvpfError(f"{name}: all the vectors are the same. Check how they were made.")
        keep = variances > _ROUNDING_NOISE * variances.mean()
        return cls(fitter.mean.float(), (directions[:, keep] / variances[keep].mean().sqrt()).flip(1).float())
