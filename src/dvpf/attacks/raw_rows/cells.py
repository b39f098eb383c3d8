"""Split the attacker's labelled rows into cells, in several ways."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.views import Views
from dvpf.data.splits import subsample
from dvpf.statistics.cells import assign, cell_count, cluster

MOST_DIMENSIONS = 256  # full covariances cost the square of this; the widest directions are kept
_ROWS_PER_CELL = (250, 500, 125)  # the clusterings take these sizes in turn, since no one size is best everywhere
_MOST_CELLS = (64, 48, 96)
_MOST_CLUSTERED_ROWS = 40_000  # further rows are only assigned
_MANY_ROWS = 20_000
_CELLS_PER_ROW = 3
_SOFTNESS = 3  # a temperature: a row between cells counts a little for each
_LEAST_WEIGHT = 0.02
_FIRST_SEED = 1000  # away from those with which funnels are fitted


@dataclass(frozen=True)
class Clustering:
    cell: Tensor  # [rows, a few]
    weight: Tensor  # the same shape; how far the row belongs to that cell
    classes: int  # a cell's number modulo this is its class

    @classmethod
    def by_label(cls, label: Tensor, y: Tensor) -> "Clustering":
        classes = int(y.max()) + 1
        return cls((label.unique(return_inverse=True)[1] * classes + y)[:, None], torch.ones(len(y), 1), classes)

    def of(self, rows: np.ndarray) -> "Clustering":
        return Clustering(self.cell[rows], self.weight[rows], self.classes)

    def members(self, number: int) -> tuple[Tensor, Tensor]:
        """One cell's rows and their weights."""
        rows, place = ((self.cell == number) & (self.weight > _LEAST_WEIGHT)).nonzero().T
        return rows, self.weight[rows, place]


def _class_densities(rows: Tensor, count: int, most_rows: int, seed: int) -> Tensor:
    sample = subsample(len(rows), most_rows, seed)
    found = cluster(rows[sample], count, seed)
    if len(sample) == len(rows):
        return found
    densities = assign(rows, rows[sample], found.argmax(1), found.shape[1])
    densities[sample] = found
    return densities


def _clustering(x: Tensor, y: Tensor, number: int) -> Clustering:
    turn, classes = number % len(_ROWS_PER_CELL), int(y.max()) + 1
    cells = min(max(len(x) // _ROWS_PER_CELL[turn], 2 * classes), _MOST_CELLS[turn])
    cell, weight = y[:, None].repeat(1, _CELLS_PER_ROW), torch.zeros(len(x), _CELLS_PER_ROW)
    for label in range(classes):
        inside = y == label
        size = int(inside.sum())
        most_rows = max(_MOST_CLUSTERED_ROWS * size // len(x), _ROWS_PER_CELL[turn])
        densities = _class_densities(x[inside], cell_count(cells, size, len(x)), most_rows, _FIRST_SEED + number)
        shares, found = (densities / _SOFTNESS).softmax(1).topk(min(_CELLS_PER_ROW, densities.shape[1]))
        cell[inside, : found.shape[1]], weight[inside, : found.shape[1]] = found * classes + label, shares
    return Clustering(cell, weight, classes)


@dataclass(frozen=True)
class Cells:
    """Found once, on the raw rows if the attacker has them, and used against every representation."""

    views: Views
    labels: np.ndarray
    other_labels: list[np.ndarray] = field(default_factory=list)
    thorough: bool = True

    @cached_property
    def clusterings(self) -> list[Clustering]:
        x, y = self.views.white[0][:, -MOST_DIMENSIONS:], torch.from_numpy(self.labels).unique(return_inverse=True)[1]
        rounds_of_sizes = (2 if len(x) > _MANY_ROWS else 3) if self.thorough else 1
        found = [_clustering(x, y, number) for number in range(rounds_of_sizes * len(_ROWS_PER_CELL))]
        if self.other_labels:
            crossed = np.unique(np.stack(self.other_labels, 1), axis=0, return_inverse=True)[1].ravel()
            if (crossed.max() + 1) * (int(y.max()) + 1) > 2 * max(_MOST_CELLS):
                crossed = self.other_labels[0]
            found.append(Clustering.by_label(torch.from_numpy(crossed), y))
        return found
