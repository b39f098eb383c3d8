"""The attackers' settings, and the cells into which the mixture attackers split their labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dvpf.arguments import Count, Rate
from dvpf.data.splits import subsample
from dvpf.statistics.cells import assign, cell_count, cluster

_MOST_CLUSTERED_ROWS = 40_000  # further rows are only assigned
_MANY_ROWS = 20_000
_LEAST_WEIGHT = 0.02
_LEAST_CELL_ROWS = 5
_FIRST_SEED = 1000  # away from those with which funnels are fitted


@dataclass(frozen=True, kw_only=True)
class AttackSettings:
    """The attackers' settings. A fit chooses between funnels by these attackers, so its recipe stores them.

    An older recipe takes these defaults, so they never change. The audit is tuned in `AUDIT_SETTINGS`.
    """

    voters: Count = 200
    vote_sharpness: Rate = 20.0  # a voter's weight is exp(this times its cosine)
    quadratic_prior_rows: Rate = 4.0  # per dimension: how hard a class's covariance is shrunk to the pooled one
    mixture_prior_rows: Rate = 3.0  # the same for a cell's covariance
    cell_dimensions: Count = 256  # full covariances cost the square of this; the widest directions are kept
    # The clusterings take these sizes in turn, since no one size is best everywhere.
    rows_per_cell: tuple[Count, Count, Count] = (250, 500, 125)
    most_cells: tuple[Count, Count, Count] = (64, 48, 96)
    cells_per_row: Count = 3
    cell_softness: Rate = 3.0  # a temperature: a row between cells counts a little for each


AUDIT_SETTINGS = AttackSettings()


@dataclass(frozen=True)
class Clustering:
    cell: Tensor  # [rows, a few]
    weight: Tensor  # the same shape; how far the row belongs to that cell
    classes: int  # a cell's number modulo this is its class

    @classmethod
    def by_label(cls, label: Tensor, y: Tensor) -> "Clustering":
        classes = int(y.max()) + 1
        cell = label.unique(return_inverse=True)[1] * classes + y
        return cls(cell[:, None], torch.ones(len(y), 1, device=y.device), classes)

    def of(self, rows: np.ndarray) -> "Clustering":
        return Clustering(self.cell[rows], self.weight[rows], self.classes)

    def large_cells(self) -> list[int]:
        """Return the numbers of the cells with enough rows for a Gaussian."""
        sizes = torch.bincount(self.cell.flatten(), self.weight.flatten())
        return (sizes >= min(_LEAST_CELL_ROWS, float(sizes.max()))).nonzero()[:, 0].tolist()

    def members(self, number: int) -> tuple[Tensor, Tensor]:
        """Return one cell's rows and their weights."""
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


def _clustering(x: Tensor, y: Tensor, number: int, settings: AttackSettings) -> Clustering:
    turn = number % len(settings.rows_per_cell)
    rows_per_cell = settings.rows_per_cell[turn]
    classes = int(y.max()) + 1
    cells = min(max(len(x) // rows_per_cell, 2 * classes), settings.most_cells[turn])
    cell = y[:, None].repeat(1, settings.cells_per_row)
    weight = x.new_zeros(len(x), settings.cells_per_row)
    for label in range(classes):
        inside = y == label
        size = int(inside.sum())
        most_rows = max(_MOST_CLUSTERED_ROWS * size // len(x), rows_per_cell)
        densities = _class_densities(x[inside], cell_count(cells, size, len(x)), most_rows, _FIRST_SEED + number)
        kept = min(settings.cells_per_row, densities.shape[1])
        shares, found = (densities / settings.cell_softness).softmax(1).topk(kept)
        cell[inside, :kept] = found * classes + label
        weight[inside, :kept] = shares
    return Clustering(cell, weight, classes)


def find_clusterings(
    white: Tensor, y: Tensor, other_labels: Sequence[np.ndarray], thorough: bool, settings: AttackSettings
) -> list[Clustering]:
    """Cluster each class of the whitened rows in several ways. Their other labels make one more clustering."""
    x = white[:, -settings.cell_dimensions :]
    rounds_of_sizes = (2 if len(x) > _MANY_ROWS else 3) if thorough else 1
    found = [_clustering(x, y, number, settings) for number in range(rounds_of_sizes * len(settings.rows_per_cell))]
    if other_labels:
        crossed = np.unique(np.stack(other_labels, 1), axis=0, return_inverse=True)[1].ravel()
        if (crossed.max() + 1) * (int(y.max()) + 1) > 2 * max(settings.most_cells):
            crossed = other_labels[0]
        found.append(Clustering.by_label(torch.from_numpy(crossed).to(y.device), y))
    return found
