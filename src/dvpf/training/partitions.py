"""Partitions of the training rows, and their cells' sums over all batches and ranks."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor

from dvpf.data.batches import Batch
from dvpf.methods.mixture.cells import Partition, find_partitions
from dvpf.methods.mixture.config import PartitionSettings
from dvpf.progress import track
from dvpf.statistics.moments import CellSums
from dvpf.training.training_data import TrainingData

Value = TypeVar("Value")


def from_main_rank(value: Value) -> Value:
    """Rounding may differ between machines, and ranks must agree on every choice."""
    return broadcast_object_list([value])[0]


def keys_of(data: TrainingData, batch: Batch) -> Tensor:
    labels = [batch.labels[name].where(batch.known[name], -1) for name in data.stratum_attributes]
    return torch.stack([batch.source, *labels], 1)


def partitions_of(
    data: TrainingData, *, count: int, cells: int, em_rounds: int, seed: int, settings: PartitionSettings
) -> list[Partition]:
    """They depend on no funnel, so every fit on `data` shares them."""
    key = (count, cells, em_rounds, seed, settings)
    if key not in data.memo:
        sample = data.source.sample(settings.sample_rows, data.device)
        found = find_partitions(
            data.principal.whitened(sample.x),
            keys_of(data, sample),
            torch.from_numpy(data.independence).float().to(data.device),
            count=count,
            cells=cells,
            em_rounds=em_rounds,
            seed=seed,
            settings=settings,
        )
        own = []
        with track("Finding the cells", count) as advance:
            for partition in found:
                own.append(partition.to(torch.device("cpu")))  # or every rank would receive it on the main one's device
                advance()
        data.memo[key] = [partition.to(data.device) for partition in from_main_rank(own)]
    return list(data.memo[key])


def own_batches(data: TrainingData, accelerator: Accelerator) -> Iterator[Batch]:
    """This rank's share of the training rows."""
    ranks = accelerator.num_processes
    with track("Summing rows", -(-len(data.source) // ranks)) as advance:
        for batch in islice(data.batches(), accelerator.process_index, None, ranks):
            yield batch
            advance(count=len(batch.x))


def hard_shares(data: TrainingData, partition: Partition, white: Tensor, keys: Tensor, batch_number: int) -> Tensor:
    """[rows, cells]: 1 at each row's likeliest cell, which is remembered because every candidate asks for it."""
    if (partition, batch_number) not in data.memo:
        data.memo[partition, batch_number] = partition.likeliest(white, keys)
    return (data.memo[partition, batch_number][:, None] == torch.arange(partition.cells, device=white.device)).float()


def cell_sums(
    data: TrainingData,
    partitions: Sequence[Partition],
    measure: Callable[[Tensor], Tensor],
    rank: int,
    accelerator: Accelerator,
    softness: float = 0,
) -> list[CellSums]:
    """For each partition, the sums of `measure(x)` [rows, rank] over the rows of each cell."""
    sums = [CellSums(partition.cells, rank, data.device) for partition in partitions]
    for number, batch in enumerate(own_batches(data, accelerator)):
        white = data.principal.whitened(batch.x)
        keys = keys_of(data, batch)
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
