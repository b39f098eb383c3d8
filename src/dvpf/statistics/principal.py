"""The principal directions of rows that come in chunks."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, linalg

from dvpf.errors import DvpfError
from dvpf.statistics.moments import MomentFitter

_ROUNDING_NOISE = 1e-4  # of the mean variance
_NARROW = 2048


@dataclass(frozen=True)
class Principal:
    """(x - center) @ basis has uncorrelated coordinates, the widest first, with a mean variance of 1."""

    center: Tensor
    basis: Tensor
    deviations: Tensor  # of those coordinates

    @classmethod
    def fit(cls, chunks: Iterable[Tensor], shape: tuple[int, ...], name: str) -> "Principal":
        """`shape` is that of all the chunks together."""
        rows, width = shape
        if width > max(rows, _NARROW):  # the covariance would be far larger than the rows themselves
            x = torch.cat(list(chunks)).double()
            center = x.mean(0)
            _, singular, right = linalg.svd(x.sub_(center), full_matrices=False)
            variances, directions = singular.square().flip(0) / (rows - 1), right.T.flip(1)
        else:
            fitter = MomentFitter()
            for chunk in chunks:
                fitter.update(chunk)
            center, (variances, directions) = fitter.mean, linalg.eigh(fitter.covariance)
        if variances[-1] <= 0:
            raise DvpfError(f"{name}: all the vectors are the same. Check how they were made.")
        keep = variances > _ROUNDING_NOISE * variances.sum() / width
        return cls(
            center.float(),
            (directions[:, keep] / variances[keep].mean().sqrt()).flip(1).float(),
            (variances[keep] / variances[keep].mean()).sqrt().flip(0).float(),
        )
