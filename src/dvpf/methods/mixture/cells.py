"""Partition the training rows into Gaussian cells, and sum over each cell's rows.

A row's key is its source and its class of each attribute, with -1 for a label that it lacks. The rows of one key are a
stratum, and every cell lies inside one stratum.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.data.batches import Batch
from dvpf.methods.mixture.config import PartitionSettings
from dvpf.runtime import from_main_rank, track
from dvpf.statistics.cells import ClusterSettings, Gaussians, cell_count, cluster
from dvpf.statistics.moments import CellSums, trust
from dvpf.training.run import Run
from dvpf.training.training_data import TrainingData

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
        """Yield each stratum's rows, its cells, and [rows, cells]. A stratum that is too rare has no cell."""
        for number, (stratum, gaussians) in enumerate(zip(self.strata, self.gaussians, strict=True)):
            rows = (keys == stratum).all(1).nonzero()[:, 0]
            cells = (self.stratum_of == number).nonzero()[:, 0]
            yield rows, cells, gaussians.log_densities(white[rows, : self.settings.most_dimensions])

    def soft_shares(self, white: Tensor, keys: Tensor, softness: float) -> Tensor:
        """Return [rows, cells]: how much of each row goes to each cell of its stratum."""
        shares = white.new_zeros(len(white), self.cells)
        for rows, cells, densities in self._log_densities(white, keys):
            shares[rows[:, None], cells] = F.threshold((densities / softness).softmax(1), self.settings.least_share, 0)
        return shares

    def memberships(self, white: Tensor, softness: float) -> Tensor:
        """Return how likely rows without labels are of each cell and of each class, [rows, cells + classes]."""
        widest = white[:, : self.settings.most_dimensions]
        shares = (torch.cat([one.log_densities(widest) for one in self.gaussians], 1) / softness).softmax(1)
        classes = [labels[:, None] == labels[labels >= 0].unique() for labels in self.strata[self.stratum_of, 1:].T]
        return torch.cat([shares, *(shares @ of_cell.float() for of_cell in classes)], 1)

    def likeliest(self, white: Tensor, keys: Tensor) -> Tensor:
        """Return each row's likeliest cell, or `NO_CELL`."""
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


def _keys_of(data: TrainingData, batch: Batch) -> Tensor:
    labels = [batch.labels[name].where(batch.known[name], -1) for name in data.stratum_attributes]
    return torch.stack([batch.source, *labels], 1)


def find_partitions(
    data: TrainingData, count: int, cells: int, seed: int, clustering: ClusterSettings, settings: PartitionSettings
) -> list[Partition]:
    """Return `count` partitions of about `cells` cells each, or none if no stratum fills a cell."""
    sample = data.source.sample(settings.sample_rows, data.device)
    white = data.principal.whitened(sample.x)
    strata, stratum, sizes = _keys_of(data, sample).unique(dim=0, return_inverse=True, return_counts=True)
    commonest = sizes.argsort(descending=True, stable=True)[: settings.most_strata]
    kept = commonest[sizes[commonest] >= settings.least_cell_rows]
    if not len(kept):
        return []
    parts = [white[stratum == number, : settings.most_dimensions] for number in kept]
    is_whole = _has_every_class(strata[kept], strata)
    independence = torch.from_numpy(data.independence).float().to(data.device)
    found = []
    with track("Finding the cells", count) as advance:
        for own_seed in torch.randint(2**31, (count,), generator=torch.Generator().manual_seed(seed)).tolist():
            gaussians = [
                _gaussians(one, cell_count(cells, len(one), len(white)), own_seed, clustering) for one in parts
            ]
            stratum_of = torch.repeat_interleave(kept.new_tensor([len(one.numbers) for one in gaussians]))
            worth = independence[strata[kept][stratum_of, 0]]
            found.append(Partition(strata[kept], gaussians, stratum_of, worth, is_whole, settings))
            advance()
    return found


def partitions_of(
    run: Run, count: int, cells: int, seed: int, clustering: ClusterSettings, settings: PartitionSettings
) -> list[Partition]:
    """Return the main rank's partitions. They depend on no funnel, so every fit on the run's data shares them."""
    data, key = run.data, (count, cells, seed, clustering, settings)
    if key not in data.memo:
        # By way of the processor, or every rank would receive them on the main one's device.
        found = from_main_rank([partition.to(torch.device("cpu")) for partition in find_partitions(data, *key)])
        data.memo[key] = [partition.to(data.device) for partition in found]
    return list(data.memo[key])


def _own_batches(run: Run) -> Iterator[Batch]:
    """Yield this rank's share of the training rows."""
    ranks = run.accelerator.num_processes
    with track("Summing rows", -(-len(run.data.source) // ranks)) as advance:
        for batch in islice(run.data.batches(), run.accelerator.process_index, None, ranks):
            yield batch
            advance(count=len(batch.x))


def hard_shares(data: TrainingData, partition: Partition, white: Tensor, keys: Tensor, batch_number: int) -> Tensor:
    """Return [rows, cells] with 1 at each row's likeliest cell. That is remembered, since every candidate asks."""
    if (partition, batch_number) not in data.memo:
        data.memo[partition, batch_number] = partition.likeliest(white, keys)
    return (data.memo[partition, batch_number][:, None] == torch.arange(partition.cells, device=white.device)).float()


def cell_sums(
    run: Run, partitions: Sequence[Partition], measure: Callable[[Tensor], Tensor], rank: int, softness: float = 0
) -> list[CellSums]:
    """Return, for each partition, the sums of `measure(x)` [rows, rank] over each cell's rows on all ranks."""
    data, accelerator = run.data, run.accelerator
    sums = [CellSums(partition.cells, rank, data.device) for partition in partitions]
    for number, batch in enumerate(_own_batches(run)):
        white = data.principal.whitened(batch.x)
        keys = _keys_of(data, batch)
        measured = measure(batch.x)
        for partition, own in zip(partitions, sums, strict=True):
            if softness:
                own.update(measured, partition.soft_shares(white, keys, softness))
            else:
                own.update(measured, hard_shares(data, partition, white, keys, number))

    def total(values: Tensor) -> Tensor:
        summed: Any = accelerator.reduce(values.to(accelerator.device), "sum")
        return summed.to(values.device)

    if accelerator.num_processes > 1:
        for own in sums:
            own.add_up(total)
    return sums
