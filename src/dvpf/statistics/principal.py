"""The principal directions of rows that come in chunks."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from dvpf.errors import DvpfError
from dvpf.statistics.moments import MomentFitter
from dvpf.statistics.whitening import Axes

_NARROW = 2048


@dataclass(frozen=True)
class Principal:
    """(x - center) @ basis has uncorrelated coordinates, the widest first, with a mean variance of 1."""

    center: Tensor
    basis: Tensor
    deviations: Tensor  # of those coordinates

    @classmethod
    def fit(cls, chunks: Iterable[Tensor], shape: tuple[int, ...], name: str, noise_floor: float) -> "Principal":
        """`shape` is that of all the chunks together, and `noise_floor` a share of the mean variance."""
        rows, width = shape
        if width > max(rows, _NARROW):
            x = torch.cat(list(chunks)).double()
            center = x.mean(0)
            axes = Axes.of_rows(x.sub_(center), rows - 1)
        else:
            fitter = MomentFitter()
            for chunk in chunks:
                fitter.update(chunk)
            center = fitter.mean
            axes = Axes.of_covariance(fitter.covariance)
        if axes.largest <= 0:
            raise DvpfError(f"{name}: all the vectors are the same. Check how they were made.")
        axes = axes.above(noise_floor * axes.variances.sum() / width)
        deviations = (axes.variances / axes.variances.mean()).sqrt()
        return cls(center.float(), axes.scaler().flip(1).float(), deviations.flip(0).float())

    def widest(self, rank: int) -> "Principal":
        """Without the narrow tail."""
        if rank >= len(self.deviations):
            return self
        scale = self.deviations[:rank].square().mean().sqrt()
        return Principal(self.center, self.basis[:, :rank] / scale, self.deviations[:rank] / scale)

    def whitened(self, x: Tensor) -> Tensor:
        return (x - self.center) @ self.basis / self.deviations
