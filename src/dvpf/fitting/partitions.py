"""Ways to divide the training rows into cells, and the cells' statistics over all rows and ranks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor
from torch.nn import functional as F

from dvpf.data.batches import Batch
from dvpf.fitting.training_data import TrainingData
from dvpf.statistics.cells import ClusterSettings, Gaussians, cell_count, cluster
from dvpf.statistics.moments import CellSums

LEAST_CELL_ROWS = 20
_SAMPLE_ROWS = 32_000  # cells are found on these; their statistics come from all rows
_MOST_STRATA = 64
_LEAST_SHARE = 0.02  # of a row in a cell; smaller ones cost time and change nothing


def from_main_rank(value: Any) -> Any:
    """Rounding may differ between machines, and ranks must agree on every choice."""
    return broadcast_object_list([value])[0]


def _keys(batch: Batch, names: Sequence[str]) -> Tensor:
    """Each row's source and classes, with -1 for a label that it lacks."""
    return torch.stack([batch.source, *(batch.labels[name].where(batch.known[name], -1) for name in names)], 1)


@dataclass(frozen=True)
class Partition:
    """Every cell lies inside one stratum: one source, and one class of each attribute."""

    names: list[str]
    strata: Tensor  # [strata, 1 + attributes], as `_keys` gives them
    gaussians: list[Gaussians]  # the cells of each stratum, over whitened rows
    stratum_of: Tensor  # [cells]
    independence: Tensor  # [cells], how much of a row each row is worth, given that people repeat
    is_whole: bool  # whether every class has a cell in every source that holds it
    _likeliest: dict[int, Tensor] = field(default_factory=dict, repr=False)  # each row's cell, by batch number

    def trust(self, counts: Tensor, prior_rows: float) -> Tensor:
        """How far each cell's own covariance is believed, beside the identity."""
        return counts * self.independence / (counts * self.independence + prior_rows)

    def _log_densities(self, white: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each stratum: its rows, its cells, and [rows, cells]. A stratum that is too rare has no cell."""
        keys = _keys(batch, self.names)
        for number, (stratum, gaussians) in enumerate(zip(self.strata, self.gaussians, strict=True)):
            rows, cells = (keys == stratum).all(1).nonzero()[:, 0], (self.stratum_of == number).nonzero()[:, 0]
            yield rows, cells, gaussians.log_densities(white[rows])

    def soft_shares(self, white: Tensor, batch: Batch, softness: float) -> Tensor:
        """[rows, cells]: how much of each row goes to each cell of its stratum."""
        shares = torch.zeros(len(white), len(self.stratum_of))
        for rows, cells, densities in self._log_densities(white, batch):
            shares[rows[:, None], cells] = F.threshold((densities / softness).softmax(1), _LEAST_SHARE, 0)
        return shares

    def hard_shares(self, white: Tensor, batch: Batch, batch_number: int) -> Tensor:
        """[rows, cells]: 1 at each row's likeliest cell, which is remembered because every candidate asks for it."""
        if batch_number not in self._likeliest:
            likeliest = torch.full((len(white),), -1, dtype=torch.int16)
            for rows, cells, densities in self._log_densities(white, batch):
                likeliest[rows] = cells[densities.argmax(1)].short()
            self._likeliest[batch_number] = likeliest
        return (self._likeliest[batch_number][:, None] == torch.arange(len(self.stratum_of))).float()


def whitened(data: TrainingData, batch: Batch) -> Tensor:
    principal = data.principal
    return (batch.x - principal.center) @ principal.basis / principal.deviations


def find_partitions(data: TrainingData, *, count: int, cells: int, em_rounds: int, seed: int) -> list[Partition]:
    """`count` partitions of about `cells` cells each. They depend on no funnel, so every fit on `data` shares them."""
    key = ("partitions", count, cells, em_rounds, seed)
    if key not in data.memo:
        data.memo[key] = from_main_rank(_partitions(data, count, cells, em_rounds, seed))
    found: list[Partition] = data.memo[key]
    return found


def _gaussians(rows: Tensor, cells: int, em_rounds: int, seed: int) -> Gaussians:
    return Gaussians.of_cells(
        rows, cluster(rows, cells, seed, ClusterSettings(em_rounds=em_rounds)).argmax(1), ClusterSettings()
    )


def _partitions(data: TrainingData, count: int, cells: int, em_rounds: int, seed: int) -> list[Partition]:
    sample, names = data.source.sample(_SAMPLE_ROWS), list(data.task.sensitive)
    strata, stratum, sizes = _keys(sample, names).unique(dim=0, return_inverse=True, return_counts=True)
    kept = [
        n for n in sizes.argsort(descending=True, stable=True)[:_MOST_STRATA].tolist() if sizes[n] >= LEAST_CELL_ROWS
    ]
    if not kept:
        return []
    white = whitened(data, sample)
    rows = [white[stratum == n] for n in kept]
    is_whole = all(
        len(strata[kept][:, [0, column]].unique(dim=0)) == len(strata[:, [0, column]].unique(dim=0))
        for column in range(1, strata.shape[1])
    )
    independence, partitions = torch.from_numpy(data.independence).float()[strata[kept][:, 0]], []
    for own_seed in torch.randint(2**31, (count,), generator=torch.Generator().manual_seed(seed)).tolist():
        gaussians = [_gaussians(part, cell_count(cells, len(part), len(white)), em_rounds, own_seed) for part in rows]
        stratum_of = torch.arange(len(kept)).repeat_interleave(torch.tensor([len(one.numbers) for one in gaussians]))
        partitions.append(Partition(names, strata[kept], gaussians, stratum_of, independence[stratum_of], is_whole))
    return partitions


def own_batches(data: TrainingData, accelerator: Accelerator) -> Iterator[Batch]:
    """This rank's share of the training rows."""
    return islice(data.source.in_order(), accelerator.process_index, None, accelerator.num_processes)


def cell_sums(
    data: TrainingData,
    partitions: Sequence[Partition],
    measure: Callable[[Batch], Tensor],
    rank: int,
    accelerator: Accelerator,
    softness: float = 0,
) -> list[CellSums]:
    """For each partition, the sums of `measure` [rows, rank] over the rows of each cell."""
    sums = [CellSums(len(partition.stratum_of), rank) for partition in partitions]
    for number, batch in enumerate(own_batches(data, accelerator)):
        white, measured = whitened(data, batch), measure(batch)
        for partition, own in zip(partitions, sums, strict=True):
            if softness:
                own.update(measured, partition.soft_shares(white, batch, softness))
            else:
                own.update(measured, partition.hard_shares(white, batch, number))

    def total(values: Tensor) -> Tensor:
        summed: Any = accelerator.reduce(values.to(accelerator.device), "sum")
        return summed.cpu()

    for own in sums if accelerator.num_processes > 1 else ():
        own.add_up(total)
    return sums
