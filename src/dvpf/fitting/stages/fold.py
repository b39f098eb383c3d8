"""Find the input's Gaussian cells, and make the funnel send each of them to N(0, I)."""

from dataclasses import dataclass

import torch

from dvpf.fitting.partitions import LEAST_CELL_ROWS, cell_sums, find_partitions, whitened
from dvpf.fitting.stages.base import Run, resized
from dvpf.fitting.training_data import TrainingData
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.models.release import FunnelBase
from dvpf.progress import status

_EM_ROUNDS = 4
_PRIOR_ROWS_PER_DIMENSION = 1.0


@dataclass(frozen=True)
class Fold:
    cells: int
    temperature: float

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        with status("Finding the cells"):
            partitions = find_partitions(data, self.cells, [_EM_ROUNDS], run.seed + 1)
            (sums,) = cell_sums(data, partitions, lambda batch: whitened(data, batch), data.rank, run.accelerator)
        if not len(kept := (sums.counts >= LEAST_CELL_ROWS).nonzero()[:, 0]):
            return funnel
        counts, (means, covariances) = sums.counts[kept], sums.moments(kept)
        variances, directions = torch.linalg.eigh(covariances)
        trust = partitions[0].trust(sums.counts, _PRIOR_ROWS_PER_DIMENSION * data.rank)[kept, None]
        variances = trust * variances.clamp_min(0) + 1 - trust
        # Symmetric roots stay near the identity, so two photos that fall in different cells still match.
        roots = (directions * variances.rsqrt()[:, None]) @ directions.mT
        folded = resized(funnel, MixtureFunnel, cells=len(kept), temperature=self.temperature)
        folded.deviations.copy_(data.principal.deviations)
        folded.roots.copy_(torch.cat(list(roots), 1))
        folded.shifts.copy_(-(means[:, None] @ roots).flatten())
        folded.offsets.copy_((counts / counts.sum()).log() - variances.log().sum(1) / 2)
        return folded
