"""The fold: send each Gaussian cell (μ_k, C_k) to N(0, I) by x -> C_k^(-1/2) (x - μ_k), so that the cells coincide."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dvpf.methods.mixture.cells import CellMoments, cell_sums, partitions_of
from dvpf.methods.mixture.config import CellsConfig
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.models.release import FunnelBase
from dvpf.statistics.moments import Axes, shrunk
from dvpf.training.run import Run
from dvpf.training.training_data import TrainingData

AnyFunnel = TypeVar("AnyFunnel", bound=FunnelBase)


@dataclass(frozen=True)
class Fold:
    """The cells' maps, laid out as the mixture funnel holds them."""

    roots: Tensor  # [rank, cells * rank], each C_k^(-1/2), side by side
    shifts: Tensor  # [cells * rank], each -C_k^(-1/2) μ_k
    offsets: Tensor  # [cells], the log of each cell's share over the root of its determinant


def fit_fold(cells: CellMoments) -> Fold:
    """Return the fold of these cells of whitened rows."""
    own = Axes.of_covariance(cells.covariances)
    axes = Axes(shrunk(own.variances.clamp_min(0), cells.trust[:, None]), own.directions)
    # Symmetric roots stay near the identity, so two photos that fall in different cells still match.
    roots = axes.symmetric_whitener()
    return Fold(
        roots=torch.cat(list(roots), 1),
        shifts=-(cells.means[:, None] @ roots).flatten(),
        offsets=(cells.counts / cells.counts.sum()).log() - axes.variances.log().sum(1) / 2,
    )


def resized(funnel: FunnelBase, architecture: type[AnyFunnel], **changes: Any) -> AnyFunnel:
    """Return a funnel with other settings, and with every weight of this one that still fits."""
    made = architecture.from_settings({**funnel.config.to_dict(), **changes}).to(funnel.device)
    torch.nn.init.constant_(made.log_variance, float(funnel.log_variance.detach().mean()))
    shapes = {name: weights.shape for name, weights in made.state_dict().items()}
    made.load_state_dict(
        {name: w for name, w in funnel.state_dict().items() if w.shape == shapes.get(name)}, strict=False
    )
    return made


def supported_cells(config: CellsConfig, data: TrainingData) -> int:
    """Return how many cells the rows can fill, and the fold's weights can afford."""
    sizes = config.sizes
    filled = int(data.independent_rows / (sizes.rows_per_cell_and_dimension * data.rank))
    return min(sizes.most_cells, filled, sizes.most_fold_numbers // data.rank**2)


def fold_cells(config: CellsConfig, data: TrainingData) -> int:
    """Return the number of the fold's cells, or 0 if there are too few to be worth a fold."""
    if config.cells is not None:
        return config.cells
    cells = supported_cells(config, data)
    return cells if cells >= max(config.sizes.least_cells, data.strata / 2) else 0


def fold(config: CellsConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
    """Return a funnel with this one's scaling and the fold of the rows' cells, or this very one if they have none."""
    data, settings = run.data, config.fold
    count = fold_cells(config, data)
    seed = run.seed + 1  # the projection's partitions take the run's own seed
    clustering = config.partitions.clustering(settings.em_rounds)
    partitions = partitions_of(run, 1, count, seed, clustering, config.partitions) if count else []
    if not partitions:
        return funnel
    softness = float(np.interp(data.rank, settings.ranks, settings.softness))
    prior_rows = float(np.interp(data.rank, settings.ranks, settings.prior_rows))
    (sums,) = cell_sums(run, partitions, data.principal.whitened, data.rank, softness)
    cells = partitions[0].moments(sums, prior_rows, data.rank)
    if not len(cells.counts):
        return funnel
    maps = fit_fold(cells)
    temperature = config.temperature * (config.own_people.softening if data.enrolled else 1)
    folded = resized(funnel, MixtureFunnel, cells=len(cells.counts), temperature=temperature)
    folded.set_fold(data.principal.deviations, maps.roots, maps.shifts, maps.offsets)
    return folded
