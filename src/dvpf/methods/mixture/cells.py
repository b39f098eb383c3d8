"""Partitions of the rows into Gaussian cells.

A row's key is its source and its class of each attribute, with -1 for a label that it lacks. The rows of one key are a
stratum, and every cell lies inside one stratum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.methods.mixture.config import PartitionSettings
from dvpf.statistics.cells import ClusterSettings, Gaussians, cell_count, cluster
from dvpf.statistics.moments import CellSums
from dvpf.statistics.shrinkage import trust

NO_CELL = -1


@dataclass(frozen=True)
class CellMoments:
    """The cells that hold enough rows to be modelled."""

    stratum_of: Tensor  # [cells]
    counts: Tensor  # [cells]
    means: Tensor  # [cells, rank]
    covariances: Tensor  # [cells, rank, rank]
    trust: Tensor  # [cells], how far each covariance is believed, beside the identity


@dataclass(frozen=True, eq=False)
class Partition:
    strata: Tensor  # [strata, 1 + attributes], their keys
    gaussians: list[Gaussians]  # the cells of each stratum, over whitened rows
    stratum_of: Tensor  # [cells]
    independence: Tensor  # [cells], how much of a row each row is worth, given that people repeat
    is_whole: bool  # whether every class has a cell in every source that holds it
    settings: PartitionSettings

    @property
    def cells(self) -> int:
        return len(self.stratum_of)

    def to(self, device: torch.device) -> "Partition":
        return replace(
            self,
            strata=self.strata.to(device),
            gaussians=[one.to(device) for one in self.gaussians],
            stratum_of=self.stratum_of.to(device),
            independence=self.independence.to(device),
        )

    def _log_densities(self, white: Tensor, keys: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each stratum: its rows, its cells, and [rows, cells]. A stratum that is too rare has no cell."""
        for number, (stratum, gaussians) in enumerate(zip(self.strata, self.gaussians, strict=True)):
            rows = (keys == stratum).all(1).nonzero()[:, 0]
            cells = (self.stratum_of == number).nonzero()[:, 0]
            yield rows, cells, gaussians.log_densities(white[rows, : self.settings.most_dimensions])

    def soft_shares(self, white: Tensor, keys: Tensor, softness: float) -> Tensor:
        """[rows, cells]: how much of each row goes to each cell of its stratum."""
        shares = white.new_zeros(len(white), self.cells)
        for rows, cells, densities in self._log_densities(white, keys):
            shares[rows[:, None], cells] = F.threshold((densities / softness).softmax(1), self.settings.least_share, 0)
        return shares

    def likeliest(self, white: Tensor, keys: Tensor) -> Tensor:
        """[rows]: each row's likeliest cell, or `NO_CELL`."""
        found = white.new_full((len(white),), NO_CELL, dtype=torch.int16)
        for rows, cells, densities in self._log_densities(white, keys):
            found[rows] = cells[densities.argmax(1)].short()
        return found

    def moments(self, sums: CellSums, prior_rows_per_dimension: float, rank: int) -> CellMoments:
        kept = (sums.counts >= self.settings.least_cell_rows).nonzero()[:, 0]
        believed = trust(sums.counts * self.independence, rank, prior_rows_per_dimension)
        return CellMoments(self.stratum_of[kept], sums.counts[kept], *sums.moments(kept), believed[kept])


def _gaussians(rows: Tensor, cells: int, seed: int, settings: ClusterSettings) -> Gaussians:
    return Gaussians.of_cells(rows, cluster(rows, cells, seed, settings).argmax(1), settings)


def _has_every_class(kept: Tensor, strata: Tensor) -> bool:
    source_and_attribute = [[0, column] for column in range(1, strata.shape[1])]
    return all(len(kept[:, pair].unique(dim=0)) == len(strata[:, pair].unique(dim=0)) for pair in source_and_attribute)


def find_partitions(
    white: Tensor,
    keys: Tensor,
    independence: Tensor,
    *,
    count: int,
    cells: int,
    em_rounds: int,
    seed: int,
    settings: PartitionSettings,
) -> Iterator[Partition]:
    """`count` partitions of about `cells` cells each, or none if no stratum fills a cell.

    `independence` is what a row of each source is worth.
    """
    strata, stratum, sizes = keys.unique(dim=0, return_inverse=True, return_counts=True)
    commonest = sizes.argsort(descending=True, stable=True)[: settings.most_strata]
    kept = commonest[sizes[commonest] >= settings.least_cell_rows]
    if not len(kept):
        return
    parts = [white[stratum == number, : settings.most_dimensions] for number in kept]
    is_whole = _has_every_class(strata[kept], strata)
    clustering = settings.clustering(em_rounds)
    for own_seed in torch.randint(2**31, (count,), generator=torch.Generator().manual_seed(seed)).tolist():
        gaussians = [_gaussians(part, cell_count(cells, len(part), len(white)), own_seed, clustering) for part in parts]
        stratum_of = torch.repeat_interleave(kept.new_tensor([len(one.numbers) for one in gaussians]))
        worth = independence[strata[kept][stratum_of, 0]]
        yield Partition(strata[kept], gaussians, stratum_of, worth, is_whole, settings)
