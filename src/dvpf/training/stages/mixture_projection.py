"""Project onto the subspace in which the classes' mixtures of Gaussians are closest, or closest to one Gaussian."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from torch import Tensor

from dvpf.methods.blinded.blinding import dealt, gaussian_contrasts
from dvpf.methods.mixture.cells import Partition
from dvpf.methods.mixture.config import BlindingSettings, PartitionSettings, ProjectionSettings
from dvpf.methods.mixture.projection import (
    Contrasts,
    Summary,
    class_contrasts,
    comparisons,
    mixture_projection,
    on_principal_axes,
)
from dvpf.models.base import checksum_of
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.training.partitions import cell_sums, partitions_of
from dvpf.training.stages.base import Run, resized
from dvpf.training.stages.moment_projection import class_moments
from dvpf.training.training_data import TrainingData

_OF_THE_PROJECTION = ("linear.weight", "linear.bias", "log_variance")


@dataclass(frozen=True)
class _Solved:
    """The summary of the rows behind one fold, and the projections found from it."""

    key: object
    summary: Summary
    projections: dict[tuple[int, float], Tensor] = field(default_factory=dict)  # by width and alpha


@dataclass(frozen=True, kw_only=True)
class MixtureProjection:
    latent_dim: int
    cells: int
    alpha: float
    settings: ProjectionSettings
    partitioning: PartitionSettings
    blinding: BlindingSettings | None = None
    continues: bool = False  # from the funnel's own projection

    def _partitions(self, data: TrainingData, rank: int, seed: int) -> list[Partition]:
        """None unless there is room for two, and they hold all that is to be matched."""
        settings = self.settings
        wanted = round(np.interp(rank, settings.ranks, settings.partitions))
        count = min(wanted, settings.most_cell_numbers // (max(self.cells, data.strata) * rank**2))
        if count < 2 or not self.cells:
            return []
        found = partitions_of(
            data, count=count, cells=self.cells, em_rounds=settings.em_rounds, seed=seed, settings=self.partitioning
        )
        if not found or self.blinding is not None:
            return found
        return found if found[0].is_whole and comparisons(found[0].strata) else []

    def _summary(self, funnel: FunnelBase, data: TrainingData, run: Run) -> Summary:
        (rank,) = funnel.prepared_shape
        partitions = self._partitions(data, rank, run.seed)
        if not partitions:
            return Summary(class_moments(funnel, data, self.settings))
        sums = cell_sums(data, partitions, lambda x: funnel.before_projection(funnel.prepare(x)), rank, run.accelerator)
        contrasts: Contrasts = class_contrasts
        if self.blinding is not None:
            contrasts = partial(gaussian_contrasts, settings=self.blinding)
        return Summary.of(partitions, sums, contrasts, self.settings)

    def _solved(self, funnel: FunnelBase, data: TrainingData, run: Run) -> _Solved:
        """Only the latest is kept, since a summary is large and widths are tried one after another."""
        before = {name: weights for name, weights in funnel.state_dict().items() if name not in _OF_THE_PROJECTION}
        key = (checksum_of(before), replace(self, latent_dim=0, alpha=0), run.seed)
        if _Solved not in data.memo or data.memo[_Solved].key != key:
            data.memo.pop(_Solved, None)
            data.memo[_Solved] = _Solved(key, self._summary(funnel, data, run))
        return data.memo[_Solved]

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        if funnel.config.latent_dim != self.latent_dim:
            funnel = resized(funnel, type(funnel), latent_dim=self.latent_dim)
        solved = self._solved(funnel, data, run)
        if (self.latent_dim, self.alpha) not in solved.projections:
            earlier = funnel.projection() if self.continues else None
            with status(f"Fitting the projection to width {self.latent_dim}"):
                solved.projections[self.latent_dim, self.alpha] = mixture_projection(
                    solved.summary,
                    self.latent_dim,
                    alpha=self.alpha,
                    seed=run.seed,
                    settings=self.settings,
                    earlier=None if earlier is None else earlier.detach(),
                )
        projection = solved.projections[self.latent_dim, self.alpha]
        if self.settings.whitening or funnel.config.blocks:
            power = self.settings.whitening * min(projection.shape[1] / self.settings.whitening_rank, 1)
            projection = on_principal_axes(projection, solved.summary.moments.covariance, power)
        if funnel.config.blocks:
            projection = dealt(projection, funnel.config.blocks)
        funnel.set_projection(projection, solved.summary.center)
        return funnel

    def at_width(self, width: int, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        """A funnel with this one's scaling and fold."""
        return replace(self, latent_dim=width).fit(copy.deepcopy(funnel), data, run)
