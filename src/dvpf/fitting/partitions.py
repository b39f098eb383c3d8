"""Ways to divide the training rows into cells, and the cells' statistics over all rows and ranks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor

from dvpf.data.batches import Batch
from dvpf.fitting.training_data import TrainingData
from dvpf.statistics.cells import EM_PRIOR, Gaussians, cell_count, cluster, spherical_k_means
from dvpf.statistics.moments import CellSums

LEAST_CELL_ROWS = 20
_SAMPLE_ROWS = 32_000  # cells are found on these; their statistics come from all rows
_MOST_STRATA = 64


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
    routers: list[Callable[[Tensor], Tensor]]  # for each stratum, whitened rows -> their cell within it
    stratum_of: Tensor  # [cells]
    independence: Tensor  # [cells], how much of a row each row is worth, given that people repeat
    is_whole: bool  # whether every class has a cell in every source that holds it

    def trust(self, counts: Tensor, prior_rows: float) -> Tensor:
        """How far each cell's own covariance is believed, beside the identity."""
        return counts * self.independence / (counts * self.independence + prior_rows)

    def cells(self, white: Tensor, batch: Batch) -> Tensor:
        """-1 for a row of a stratum that is too rare to have a cell."""
        keys, cell = _keys(batch, self.names), torch.full((len(white),), -1)
        for number, (stratum, router) in enumerate(zip(self.strata, self.routers, strict=True)):
            if (inside := (keys == stratum).all(1)).any():
                cell[inside] = router(white[inside]) + int((self.stratum_of < number).sum())
        return cell


@dataclass(frozen=True)
class _NearestCenter:
    centers: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows @ self.centers.T).argmax(1)


@dataclass(frozen=True)
class _LikeliestGaussian:
    gaussians: Gaussians

    def __call__(self, rows: Tensor) -> Tensor:
        return self.gaussians.numbers[self.gaussians.log_densities(rows).argmax(1)]


def _router(rows: Tensor, count: int, em_rounds: int, seed: int) -> Callable[[Tensor], Tensor]:
    if em_rounds == 0 or count == 1:
        return _NearestCenter(spherical_k_means(rows, count, torch.Generator().manual_seed(seed)))
    return _LikeliestGaussian(Gaussians.of_cells(rows, cluster(rows, count, seed, em_rounds).argmax(1), EM_PRIOR))


def whitened(data: TrainingData, batch: Batch) -> Tensor:
    principal = data.principal
    return (batch.x - principal.center) @ principal.basis / principal.deviations


def find_partitions(data: TrainingData, cells: int, em_rounds: Sequence[int], seed: int) -> list[Partition]:
    """One partition for each entry of `em_rounds`. With 0 it is k-means alone, which costs far less."""
    sample, names = data.source.sample(_SAMPLE_ROWS), list(data.task.sensitive)
    strata, stratum, sizes = _keys(sample, names).unique(dim=0, return_inverse=True, return_counts=True)
    kept = [
        n for n in sizes.argsort(descending=True, stable=True)[:_MOST_STRATA].tolist() if sizes[n] >= LEAST_CELL_ROWS
    ]
    white = whitened(data, sample)
    rows, counts = [white[stratum == n] for n in kept], [cell_count(cells, int(sizes[n]), len(white)) for n in kept]
    stratum_of = torch.arange(len(kept)).repeat_interleave(torch.tensor(counts, dtype=torch.long))
    is_whole = (
        all(
            len(strata[kept][:, [0, column]].unique(dim=0)) == len(strata[:, [0, column]].unique(dim=0))
            for column in range(1, strata.shape[1])
        )
        if kept
        else False
    )
    independence = torch.from_numpy(data.independence).float()[strata[kept][stratum_of, 0]]
    seeds = torch.randint(2**31, (len(em_rounds),), generator=torch.Generator().manual_seed(seed)).tolist()
    partitions = [
        Partition(
            names,
            strata[kept],
            [_router(part, count, rounds, own) for part, count in zip(rows, counts, strict=True)],
            stratum_of,
            independence,
            is_whole,
        )
        for rounds, own in zip(em_rounds, seeds, strict=True)
    ]
    shared: list[Partition] = from_main_rank(partitions)
    return shared


def own_batches(data: TrainingData, accelerator: Accelerator) -> Iterator[Batch]:
    """This rank's share of the training rows."""
    return islice(data.source.in_order(), accelerator.process_index, None, accelerator.num_processes)


def cell_sums(
    data: TrainingData,
    partitions: Sequence[Partition],
    measure: Callable[[Batch], Tensor],
    rank: int,
    accelerator: Accelerator,
) -> list[CellSums]:
    """For each partition, the sums of `measure` [rows, rank] over the rows of each cell."""
    sums = [CellSums(len(partition.stratum_of), rank) for partition in partitions]
    for batch in own_batches(data, accelerator):
        white, measured = whitened(data, batch), measure(batch)
        for partition, own in zip(partitions, sums, strict=True):
            own.update(measured, partition.cells(white, batch))

    def total(values: Tensor) -> Tensor:
        summed: Any = accelerator.reduce(values.to(accelerator.device), "sum")
        return summed.cpu()

    for own in sums if accelerator.num_processes > 1 else ():
        own.add_up(total)
    return sums
