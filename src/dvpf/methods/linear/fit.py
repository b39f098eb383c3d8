"""Fit the linear funnel: scale, project to where the classes' moments agree, and refine by gradient steps."""

from collections.abc import Callable

from torch import Tensor

from dvpf.errors import DvpfError
from dvpf.methods.linear.config import LinearConfig
from dvpf.methods.linear.projection import check_width, class_moments, project, projected
from dvpf.methods.variational.fit import settle as settle_steps
from dvpf.methods.variational.fit import train
from dvpf.models.forward_pass import ForwardPass
from dvpf.models.leakage import neighbour_votes
from dvpf.models.release import FunnelBase
from dvpf.statistics.moments import ClassMoments
from dvpf.training.planning import Plan
from dvpf.training.run import Run
from dvpf.training.training_data import TrainingData


def settle(config: LinearConfig, plan: Plan) -> tuple[LinearConfig, TrainingData]:
    """Fix Z's width and the epochs, and refuse an encoder that the fit cannot serve."""
    config, data = settle_steps(config, plan)
    if plan.earlier is None:
        check_width(config.usual_width(data), data)
        is_in_doubt = config.architecture is not None and config.weights.leakage.get("moments")  # the usual is linear
        if is_in_doubt and plan.initialisation.funnel(config, data).linear_map() is None:
            raise DvpfError(
                f"The moments loss needs a linear encoder, and the architecture {config.architecture} is not one. "
                "Leave architecture out of the recipe, or moments out of its weights.leakage."
            )
    return config, data


def fit(config: LinearConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
    if run.earlier is None:
        funnel.set_scaling(run.data.principal.center, run.data.principal.basis)
        project(funnel, run.data, config.projection)
    refine(config, funnel, run)
    return funnel


def refine(config: LinearConfig, funnel: FunnelBase, run: Run, enough_utility: float = 1.0) -> None:
    """Train the funnel against the neighbour vote, while its class moments stay matched."""
    model = config.model_around(funnel, run.data.task)
    if funnel.linear_map() is not None:
        moments = class_moments(funnel, run.data, config.projection)
        model.leakage_losses = model.leakage_losses | refinement_losses(moments.to(run.accelerator.device))
    train(config, model, run, enough_utility)


def refinement_losses(moments: ClassMoments) -> dict[str, Callable[[ForwardPass], Tensor]]:
    """Return the two losses. Both see Z whitened, as an attacker would, so that shrinking a direction hides nothing."""

    def whitened_map(it: ForwardPass) -> Tensor:
        return moments.whitened(it.model.funnel.linear_map())

    def neighbours(it: ForwardPass) -> Tensor:
        return neighbour_votes(it, it.x * moments.covariance.diagonal().rsqrt(), it.x @ whitened_map(it).T)

    def moment_gaps(it: ForwardPass) -> Tensor:
        B = whitened_map(it)
        means = (moments.mean_gaps @ B.T).square().sum()
        return projected(moments.covariance_gaps, B.T).square().sum() + it.weights.mean_gap * means

    return {"neighbours": neighbours, "moments": moment_gaps}
