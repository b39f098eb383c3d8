"""Project onto the subspace in which the classes' mixtures of Gaussians are closest."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dvpf.erasure.mixture_projection import comparisons, mixture_projection
from dvpf.erasure.partition import Partition
from dvpf.erasure.settings import PartitionSettings, ProjectionSettings
from dvpf.fitting.partitions import cell_sums, partitions_of
from dvpf.fitting.stages.base import Run, resized
from dvpf.fitting.stages.moment_projection import MomentProjection
from dvpf.fitting.training_data import TrainingData
from dvpf.models.release import FunnelBase
from dvpf.progress import status


@dataclass(frozen=True, kw_only=True)
class MixtureProjection:
    latent_dim: int
    cells: int
    alpha: float
    settings: ProjectionSettings
    partitioning: PartitionSettings
    continues: bool = False  # from the funnel's own projection

    def _partitions(self, data: TrainingData, rank: int, seed: int) -> list[Partition]:
        """None unless there is room for two, and every class has cells in them."""
        settings = self.settings
        wanted = round(np.interp(rank, settings.ranks, settings.partitions))
        count = min(wanted, settings.most_cell_numbers // (max(self.cells, data.strata) * rank**2))
        if count < 2 or not self.cells:
            return []
        found = partitions_of(
            data, count=count, cells=self.cells, em_rounds=settings.em_rounds, seed=seed, settings=self.partitioning
        )
        return found if found and found[0].is_whole and comparisons(found[0].strata) else []

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        if funnel.config.latent_dim != self.latent_dim:
            funnel = resized(funnel, type(funnel), latent_dim=self.latent_dim)
        (rank,) = funnel.prepared_shape

        def measure(x: Tensor) -> Tensor:
            return funnel.before_projection(funnel.prepare(x))

        with status("Matching the classes' mixtures"):
            if not (partitions := self._partitions(data, rank, run.seed)):
                return MomentProjection(self.settings).fit(funnel, data, run)
            earlier = funnel.projection() if self.continues else None
            projection, center = mixture_projection(
                partitions,
                cell_sums(data, partitions, measure, rank, run.accelerator),
                self.latent_dim,
                alpha=self.alpha,
                seed=run.seed,
                settings=self.settings,
                earlier=None if earlier is None else earlier.detach(),
            )
        funnel.set_projection(projection, center)
        return funnel
