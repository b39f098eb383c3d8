"""Make a funnel a blinded one."""

from dataclasses import dataclass

from dvpf.models.blinded_funnel import BlindedFunnel
from dvpf.models.release import FunnelBase
from dvpf.training.stages.base import Run, resized
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True)
class Blinding:
    """It keeps the scaling and the fold. A projection must follow."""

    blocks: int
    unit_blocks: bool

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        cells = getattr(funnel.config, "cells", 1)  # one cell folds nothing
        shape = {"blocks": self.blocks, "unit_blocks": self.unit_blocks, "latent_dim": 2 * self.blocks}
        return resized(funnel, BlindedFunnel, cells=cells, **shape)
