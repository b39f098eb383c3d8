"""Look for training rows among synthetic ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from dvpf.data.splits import subsample
from dvpf.data.table import Table

_REFERENCE_ROWS = 500
_MOST_CELLS = 2**26
# A copy lies this much closer to a training row than training rows usually lie to one another.
_COPY_RATIO = 1 / 3


@dataclass(frozen=True)
class Copies:
    rows_checked: int
    copies: list[int]  # rows of the synthetic table, counted from 1
    median_distance_to_training: float
    median_distance_within_training: float


def _least_distances(rows: np.ndarray, chunks: Iterator[np.ndarray], own_places: np.ndarray) -> torch.Tensor:
    """From each row to its nearest training row; `own_places` are positions to pass over, or -1."""
    flat = torch.from_numpy(rows).flatten(1).float()
    start = 0
    center = flat.mean(0)
    least = torch.full((len(rows),), torch.inf)
    flat = flat - center
    for chunk in chunks:
        distances = torch.cdist(flat, torch.tensor(chunk).flatten(1).float() - center)
        own = np.flatnonzero((own_places >= start) & (own_places < start + len(chunk)))
        distances[own, own_places[own] - start] = torch.inf
        least = torch.minimum(least, distances.amin(1))
        start = start + len(chunk)
    return least


def find_copies(synthetic: Table, training: Table) -> Copies:
    checked = subsample(len(synthetic), min(10_000, _MOST_CELLS // int(np.prod(synthetic.shape))), 0)
    reference = subsample(len(training), _REFERENCE_ROWS, 0)
    rows = np.concatenate([synthetic.take(checked), training.take(reference)])
    distances = _least_distances(rows, training.chunks(), np.concatenate([np.full(len(checked), -1), reference]))
    made = distances[: len(checked)]
    real = distances[len(checked) :]
    # Duplicates among the training rows must not bring the yardstick down to zero.
    apart = real[real > 1e-2 * real.max()]
    usual = float(apart.median()) if len(apart) else 0.0
    return Copies(
        rows_checked=len(checked),
        copies=(checked[(made <= _COPY_RATIO * usual).numpy()] + 1).tolist(),
        median_distance_to_training=float(made.median()),
        median_distance_within_training=usual,
    )
