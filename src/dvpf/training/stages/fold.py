"""Find the input's Gaussian cells, and give the funnel their fold."""

from dataclasses import dataclass

import numpy as np

from dvpf.methods.mixture.config import FoldSettings, PartitionSettings
from dvpf.methods.mixture.fold import fit_fold
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.models.release import FunnelBase
from dvpf.training.partitions import cell_sums, partitions_of
from dvpf.training.stages.base import Run, resized
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True, kw_only=True)
class Folding:
    cells: int
    temperature: float
    settings: FoldSettings
    partitioning: PartitionSettings

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        settings = self.settings
        softness = float(np.interp(data.rank, settings.ranks, settings.softness))
        prior_rows = float(np.interp(data.rank, settings.ranks, settings.prior_rows))
        partitions = partitions_of(
            data,
            count=1,
            cells=self.cells,
            em_rounds=settings.em_rounds,
            seed=run.seed + 1,  # the projection's partitions take the run's own seed
            settings=self.partitioning,
        )
        if not partitions:
            return funnel
        (sums,) = cell_sums(data, partitions, data.principal.whitened, data.rank, run.accelerator, softness)
        cells = partitions[0].moments(sums, prior_rows, data.rank)
        if not len(cells.counts):
            return funnel
        fold = fit_fold(cells)
        folded = resized(funnel, MixtureFunnel, cells=len(cells.counts), temperature=self.temperature)
        folded.set_fold(data.principal.deviations, fold.roots, fold.shifts, fold.offsets)
        return folded
