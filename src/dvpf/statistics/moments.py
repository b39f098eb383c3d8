"""First and second moments of X, overall and by class; their shrinkage; and the axes that whiten them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, linalg

from dvpf.errors import DvpfError
from dvpf.models.divergences import whitened_columns

ROUNDING_NOISE = 1e-5  # of the largest variance
_NARROW = 2048
_ROWS_AT_ONCE = 2048

Number = TypeVar("Number", float, Tensor)


def trust(rows: Number, rank: int, prior_rows_per_dimension: float) -> Number:
    """Return an estimate's share when it is mixed with a target, as if the target had rows of its own."""
    return rows / (rows + prior_rows_per_dimension * rank)


def shrunk(estimate: Tensor, share: Tensor | float, target: Tensor | float = 1.0) -> Tensor:
    """Mix an estimate with a target by its `trust`. The usual target is the variance of whitened rows."""
    return share * estimate + target - share * target


def shrunk_covariance(centered: Tensor, rows: Tensor | float, prior_rows_per_dimension: float) -> Tensor:
    """Return the covariance of `centered`, `shrunk` towards the identity. Its weights add up to `rows`."""
    rank = centered.shape[1]
    prior_rows = prior_rows_per_dimension * rank
    prior = prior_rows * torch.eye(rank, dtype=centered.dtype, device=centered.device)
    return torch.addmm(prior, centered.T, centered) / (rows + prior_rows)


class MomentFitter:
    """Mean and covariance over chunks, in float64 and around the first chunk so that an offset costs no precision."""

    def __init__(self) -> None:
        self.count = 0

    def update(self, x: Tensor) -> None:
        if not len(x):
            return
        if not self.count:
            self._origin = x.double().mean(0)
            self._sum = torch.zeros_like(self._origin)
            self._products = torch.outer(self._sum, self._sum)
        shifted = x.double() - self._origin
        self.count += len(x)
        self._sum += shifted.sum(0)
        self._products += shifted.T @ shifted

    @property
    def mean(self) -> Tensor:
        return self._origin + self._sum / self.count

    @property
    def covariance(self) -> Tensor:
        return (self._products - torch.outer(self._sum, self._sum) / self.count) / max(self.count - 1, 1)


@dataclass(frozen=True)
class ClassMoments:
    """How classes differ from their mean, over every attribute and source, in the coordinates of `covariance`."""

    covariance: Tensor  # [r, r]
    mean_gaps: Tensor  # [classes, r]
    covariance_gaps: Tensor  # [classes, r, r], each scaled by its weight

    @classmethod
    def of(
        cls,
        covariance: Tensor,
        comparisons: Iterable[Sequence["MomentFitter | Moments"]],
        prior_rows_per_dimension: float,
    ) -> "ClassMoments":
        """Gather the gaps. Each comparison is the classes of one attribute in one source."""
        rank = len(covariance)
        mean_gaps = [covariance.new_zeros(0, rank).float()]
        covariance_gaps = [covariance.new_zeros(0, rank, rank).float()]
        for classes in comparisons:
            means = torch.stack([fitter.mean for fitter in classes])
            mean_gaps.append((means - means.mean(0)).float())
            # A small class's covariance is mostly sampling noise, which would use up dimensions for nothing.
            shares = [trust(float(fitter.count), rank, prior_rows_per_dimension) for fitter in classes]
            share = torch.tensor(shares, device=covariance.device)[:, None, None]
            covariances = torch.stack([fitter.covariance for fitter in classes]).float()
            gaps = covariances - (share * covariances).sum(0) / share.sum()
            covariance_gaps.append(gaps * share / len(classes) ** 0.5)
        return cls(covariance.float(), torch.cat(mean_gaps), torch.cat(covariance_gaps))

    def to(self, device: torch.device) -> "ClassMoments":
        return ClassMoments(self.covariance.to(device), self.mean_gaps.to(device), self.covariance_gaps.to(device))

    def whitened(self, projection: Tensor) -> Tensor:
        """Return rows [d, r] with the span of `projection`'s, whose outputs have unit covariance."""
        return whitened_columns(projection, projection @ self.covariance @ projection.T, ridge=1e-6)


class CellSums:
    """Each cell's count, sum and sum of products. They add up over chunks and ranks. Rows must be about centred."""

    def __init__(self, cells: int, rank: int, device: torch.device | None = None) -> None:
        self.counts = torch.zeros(cells, device=device)
        self.sums = torch.zeros(cells, rank, device=device)
        self.products = torch.zeros(cells, rank, rank, device=device)

    def update(self, rows: Tensor, shares: Tensor) -> None:
        """Add rows. `shares` [rows, cells] is how much each counts in each cell."""
        for number, share in enumerate(shares.T):
            inside = share.nonzero()[:, 0]
            part = rows[inside]
            weighted = part * share[inside, None]
            self.sums[number] += weighted.sum(0)
            self.products[number].addmm_(weighted.T, part)
        self.counts += shares.sum(0)

    def add_up(self, total: Callable[[Tensor], Tensor]) -> None:
        self.counts = total(self.counts)
        self.sums = total(self.sums)
        self.products = total(self.products)

    def moments(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and covariances of these cells."""
        means = self.sums[cells] / self.counts[cells, None]
        return means, self.products[cells] / self.counts[cells, None, None] - means[:, :, None] * means[:, None]


@dataclass(frozen=True)
class Moments:
    count: float
    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, sums: CellSums, is_inside: Tensor) -> "Moments":
        """Return the moments of the union of the cells at which `is_inside` is 1."""
        count = float(is_inside @ sums.counts)
        mean = is_inside @ sums.sums / count
        return cls(count, mean, torch.tensordot(is_inside, sums.products, 1) / count - torch.outer(mean, mean))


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
        """Find the axes that the rows span, and perhaps others. An SVD pays only for far fewer rows than columns."""
        if 2 * len(centered) > centered.shape[1]:
            return cls.of_covariance(centered.T @ centered / freedom)
        _, singular, directions = linalg.svd(centered, full_matrices=False)
        return cls(singular.square().flip(0) / freedom, directions.T.flip(1))

    @property
    def largest(self) -> Tensor:
        return self.variances[-1]

    def above(self, floor: Tensor) -> "Axes":
        """Drop the axes that hold only rounding noise."""
        keep = self.variances > floor
        return Axes(self.variances[keep], self.directions[:, keep])

    def raised_to(self, floor: Tensor | float) -> "Axes":
        """Raise the variances to a floor, for a caller that needs every axis and must not divide by zero."""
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


@dataclass(frozen=True)
class Projection:
    center: Tensor
    basis: Tensor

    @classmethod
    def fit(cls, z: np.ndarray, whiten: bool, floor: float = ROUNDING_NOISE) -> "Projection":
        """Project onto the principal directions that hold more than rounding noise."""
        rows = torch.from_numpy(z).to(torch.float64, copy=True)
        center, scale = rows.mean(0), torch.ones(z.shape[1], dtype=torch.float64)
        if whiten:  # standardising first keeps a tiny coordinate from being taken for noise
            scale = rows.std(0, correction=0)
            scale = scale.where(scale > 0, 1)
        centered = rows.sub_(center).div_(scale)
        axes = Axes.of_rows(centered, len(z))
        if axes.largest <= 0:
            return cls(center, torch.zeros(z.shape[1], 1, dtype=torch.float64))
        axes = axes.above(floor * axes.largest)
        return cls(center, (axes.whitener() if whiten else axes.scaler()) / scale[:, None])

    def __call__(self, z: np.ndarray) -> Tensor:
        projected = torch.empty(len(z), self.basis.shape[1])
        for rows, out in zip(torch.from_numpy(z).split(_ROWS_AT_ONCE), projected.split(_ROWS_AT_ONCE), strict=True):
            out.copy_((rows.double() - self.center) @ self.basis)
        return projected


@dataclass(frozen=True)
class Principal:
    """(x - center) @ basis has uncorrelated coordinates, the widest first, with a mean variance of 1."""

    center: Tensor
    basis: Tensor
    deviations: Tensor  # of those coordinates

    @classmethod
    def fit(cls, chunks: Iterable[Tensor], shape: tuple[int, ...], name: str, noise_floor: float) -> "Principal":
        """Fit to chunks whose `shape` together is given. `noise_floor` is a share of the mean variance."""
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
        """Keep the `rank` widest directions."""
        if rank >= len(self.deviations):
            return self
        scale = self.deviations[:rank].square().mean().sqrt()
        return Principal(self.center, self.basis[:, :rank] / scale, self.deviations[:rank] / scale)

    def whitened(self, x: Tensor) -> Tensor:
        return (x - self.center) @ self.basis / self.deviations
