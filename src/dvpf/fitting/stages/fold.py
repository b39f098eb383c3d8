"""Find the input's Gaussian cells, and make the funnel send each of them to N(0, I)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from dvpf.fitting.partitions import LEAST_CELL_ROWS, cell_sums, find_partitions, whitened
from dvpf.fitting.stages.base import Run, resized
from dvpf.fitting.training_data import TrainingData
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.models.release import FunnelBase
from dvpf.progress import status

_EM_ROUNDS = 4
# A row is shared between the cells of its class. A cell that also learns from its neighbours' rows is less noisy, so it
# needs less shrinking, and more like them, so two photos on either side of a border stay closer. At a low rank the
# cells' densities differ less and sharing would blur them into one, so these settings move with the rank.
_RANKS = (0, 192)
_SOFTNESS = (0.0, 12.0)
_PRIOR_ROWS_PER_DIMENSION = (1.0, 0.3)


@dataclass(frozen=True)
class Fold:
    cells: int
    temperature: float

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        softness = float(np.interp(data.rank, _RANKS, _SOFTNESS))
        prior_rows = float(np.interp(data.rank, _RANKS, _PRIOR_ROWS_PER_DIMENSION)) * data.rank
        with status("Finding the cells"):
            partitions = find_partitions(data, count=1, cells=self.cells, em_rounds=_EM_ROUNDS, seed=run.seed + 1)
            if not partitions:
                return funnel
            (sums,) = cell_sums(data, partitions, partial(whitened, data), data.rank, run.accelerator, softness)
        if not len(kept := (sums.counts >= LEAST_CELL_ROWS).nonzero()[:, 0]):
            return funnel
        counts, (means, covariances) = sums.counts[kept], sums.moments(kept)
        variances, directions = torch.linalg.eigh(covariances)
        trust = partitions[0].trust(sums.counts, prior_rows)[kept, None]
        variances = trust * variances.clamp_min(0) + 1 - trust
        # Symmetric roots stay near the identity, so two photos that fall in different cells still match.
        roots = (directions * variances.rsqrt()[:, None]) @ directions.mT
        folded = resized(funnel, MixtureFunnel, cells=len(kept), temperature=self.temperature)
        folded.deviations.copy_(data.principal.deviations)
        folded.roots.copy_(torch.cat(list(roots), 1))
        folded.shifts.copy_(-(means[:, None] @ roots).flatten())
        folded.offsets.copy_((counts / counts.sum()).log() - variances.log().sum(1) / 2)
        return folded
