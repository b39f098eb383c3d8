"""Refine a linear funnel against the neighbour vote, while its class moments stay matched."""

from dataclasses import dataclass, replace

from torch import Tensor

from dvpf.methods.mixture.config import ProjectionSettings
from dvpf.models.release import FunnelBase
from dvpf.statistics.moments import ClassMoments
from dvpf.training.objectives.leakage import neighbour_votes
from dvpf.training.objectives.steps import ENCODER, ForwardPass, Loss
from dvpf.training.stages.alternating import AlternatingSteps
from dvpf.training.stages.base import Run
from dvpf.training.stages.moment_projection import class_moments
from dvpf.training.training_data import TrainingData


def refinement_losses(moments: ClassMoments) -> dict[str, Loss]:
    """Both see Z whitened, as an attacker would, so that shrinking a direction hides nothing."""

    def whitened_map(it: ForwardPass) -> Tensor:
        return moments.whitened(it.networks[ENCODER].linear_map())

    def neighbours(it: ForwardPass) -> Tensor:
        return neighbour_votes(it, it.x * moments.covariance.diagonal().rsqrt(), it.x @ whitened_map(it).T)

    def moment_gaps(it: ForwardPass) -> Tensor:
        B = whitened_map(it)
        means = (moments.mean_gaps @ B.T).square().sum()
        return (B @ moments.covariance_gaps @ B.T).square().sum() + it.weights.mean_gap * means

    return {"neighbours": neighbours, "moments": moment_gaps}


@dataclass(frozen=True)
class NeighbourRefinement:
    steps: AlternatingSteps
    projection: ProjectionSettings

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        losses = refinement_losses(class_moments(funnel, data, self.projection).to(run.accelerator.device))
        return replace(self.steps, own_losses=losses).fit(funnel, data, run)
