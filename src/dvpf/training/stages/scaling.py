"""Scale the input, and start from its principal directions."""

from dataclasses import dataclass

import torch

from dvpf.models.release import FunnelBase
from dvpf.training.stages.base import Run
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True)
class InputScaling:
    """Centre X, drop the directions that hold only rounding noise, and give the rest a mean variance of 1."""

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        funnel.set_scaling(data.principal.center, data.principal.basis)
        return funnel


@dataclass(frozen=True)
class PrincipalStart:
    """Let Z begin as the widest directions, so that it keeps X's cosines from the first update."""

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        funnel.set_projection(torch.eye(funnel.config.latent_dim, data.rank))
        return funnel
