"""Gaussian cells: one class's rows as a mixture of clusters, each with its own mean and covariance.

Everything here expects whitened rows, so that the identity is the natural covariance to shrink towards.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.arguments import Count, Rate
from dvpf.statistics.moments import shrunk_covariance

_NUMBERS_PER_BLOCK = 2**22
_BAND = 64


@dataclass(frozen=True)
class ClusterSettings:
    """The attackers run on these defaults, and stored recipes choose funnels by them, so they never change."""

    k_means_rounds: Count = 8
    em_rounds: Count = 4
    prior_rows: Rate = 2.0  # per dimension
    least_rows: Count = 6  # of a cell
    dtype: torch.dtype = torch.float32  # of the product that whitens a row for every cell


USUAL_CLUSTERING = ClusterSettings()


@dataclass(frozen=True)
class Gaussians:
    numbers: Tensor  # [cells], which cells these are; those with too few rows are left out
    offsets: Tensor  # [cells], the log of the row count over the root of the determinant
    whiteners: Tensor  # [rank, cells * rank], side by side so that one product serves all cells
    centers: Tensor  # [cells * rank], each mean times its whitener

    @classmethod
    def fit(cls, cells: Iterable[tuple[int, Tensor, Tensor]], prior: float) -> "Gaussians":
        """Fit to each (number, rows, weights). Covariances shrink to the identity as by `prior` rows per dimension."""
        numbers, offsets, whiteners, centers = [], [], [], []
        for number, rows, weights in cells:
            count = weights.sum()
            mean = weights @ rows / count
            scaled = (rows - mean) * weights.sqrt()[:, None]
            root = torch.linalg.cholesky(shrunk_covariance(scaled, count, prior))
            eye = torch.eye(len(root), device=root.device)
            whiteners.append(torch.linalg.solve_triangular(root.T, eye, upper=True, left=False))  # the quickest form
            numbers.append(number)
            offsets.append(count.log() - root.diagonal().log().sum())
            centers.append(mean @ whiteners[-1])
        return cls(
            torch.tensor(numbers).to(centers[0].device),
            torch.stack(offsets),
            torch.cat(whiteners, 1),
            torch.cat(centers),
        )

    @classmethod
    def of_cells(cls, rows: Tensor, cell: Tensor, settings: ClusterSettings) -> "Gaussians":
        sizes = torch.bincount(cell)
        numbers = (sizes >= min(settings.least_rows, int(sizes.max()))).nonzero()[:, 0].tolist()
        fitted = cls.fit(((n, rows[cell == n], rows.new_ones(int(sizes[n]))) for n in numbers), settings.prior_rows)
        return replace(fitted, whiteners=fitted.whiteners.to(settings.dtype), centers=fitted.centers.to(settings.dtype))

    def to(self, device: torch.device) -> "Gaussians":
        return Gaussians(*(values.to(device) for values in (self.numbers, self.offsets, self.whiteners, self.centers)))

    def log_densities(self, rows: Tensor) -> Tensor:
        """Return [rows, cells], each weighted by its cell's size, up to a constant."""
        rank, cells = rows.shape[1], len(self.numbers)
        distances = rows.new_zeros(len(rows), cells)
        rows = rows.to(self.whiteners.dtype)
        # The whiteners are triangular, so a band of their columns reads only the coordinates up to its end.
        for start in range(0, rank, _BAND):
            end = min(start + _BAND, rank)
            whiteners = self.whiteners.view(rank, cells, rank)[:end, :, start:end].flatten(1)
            centers = self.centers.view(cells, rank)[:, start:end].flatten()
            block_rows = max(_NUMBERS_PER_BLOCK // len(centers), 64)
            for part, total in zip(rows[:, :end].split(block_rows), distances.split(block_rows), strict=True):
                whitened = torch.addmm(centers, part, whiteners, beta=-1).view(len(part), cells, end - start)
                total += torch.linalg.vector_norm(whitened, dim=2).to(total.dtype).square()
        return self.offsets - distances / 2


def _spherical_k_means(rows: Tensor, count: int, generator: torch.Generator, rounds: int) -> Tensor:
    """Return unit centres, [at most count, rank]. A row belongs to the one with which it has the largest product."""
    centers = F.normalize(rows[torch.randperm(len(rows), generator=generator)[:count]])
    for _ in range(rounds):
        centers = F.normalize(torch.zeros_like(centers).index_add_(0, (rows @ centers.T).argmax(1), rows))
    return centers


def assign(
    rows: Tensor, sample: Tensor, cell: Tensor, count: int, settings: ClusterSettings = USUAL_CLUSTERING
) -> Tensor:
    """Return log densities [rows, count] under the Gaussians of a sample's cells."""
    gaussians = Gaussians.of_cells(sample, cell, settings)
    densities = rows.new_full((len(rows), count), -torch.inf)
    densities[:, gaussians.numbers] = gaussians.log_densities(rows)
    return densities


def cluster(rows: Tensor, count: int, seed: int, settings: ClusterSettings = USUAL_CLUSTERING) -> Tensor:
    """Find at most `count` cells by spherical k-means, then hard EM, and return log densities [rows, count]."""
    if count == 1 or len(rows) < 2 * settings.least_rows:
        return rows.new_zeros(len(rows), 1)
    generator = torch.Generator().manual_seed(seed)
    cell = (rows @ _spherical_k_means(rows, count, generator, settings.k_means_rounds).T).argmax(1)
    for _ in range(settings.em_rounds):
        # Each half is assigned by the other half's Gaussians. By its own, every row would stay where it is.
        half = torch.randperm(len(rows), generator=generator).to(rows.device) % 2 == 0
        densities = rows.new_empty(len(rows), count)
        for side in (half, ~half):
            densities[side] = assign(rows[side], rows[~side], cell[~side], count, settings)
        cell = densities.argmax(1)
    return densities


def cell_count(cells: int, class_rows: int, all_rows: int) -> int:
    """Return one class's share of the cells."""
    return max(round(cells * class_rows / all_rows), 1)
