"""First and second moments of X, overall and by class."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dvpf.statistics.shrinkage import trust
from dvpf.statistics.whitening import whitened_columns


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
        """Each comparison is the classes of one attribute in one source."""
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
        """Rows [d, r] with the span of `projection`'s, whose outputs have unit covariance."""
        return whitened_columns(projection, projection @ self.covariance @ projection.T, ridge=1e-6)


class CellSums:
    """Each cell's count, sum and sum of products. They add up over chunks and ranks. Rows must be about centred."""

    def __init__(self, cells: int, rank: int, device: torch.device | None = None) -> None:
        self.counts = torch.zeros(cells, device=device)
        self.sums = torch.zeros(cells, rank, device=device)
        self.products = torch.zeros(cells, rank, rank, device=device)

    def update(self, rows: Tensor, shares: Tensor) -> None:
        """`shares` [rows, cells] is how much each row counts in each cell."""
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
        """The means and covariances of these cells."""
        means = self.sums[cells] / self.counts[cells, None]
        return means, self.products[cells] / self.counts[cells, None, None] - means[:, :, None] * means[:, None]


@dataclass(frozen=True)
class Moments:
    count: float
    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, sums: CellSums, is_inside: Tensor) -> "Moments":
        """Of the union of the cells at which `is_inside` is 1."""
        count = float(is_inside @ sums.counts)
        mean = is_inside @ sums.sums / count
        return cls(count, mean, torch.tensordot(is_inside, sums.products, 1) / count - torch.outer(mean, mean))
