"""The methods that train the encoder by gradient steps: the papers' models, the linear funnel and unlinking."""

from dataclasses import fields, replace

from dvpf.errors import DvpfError
from dvpf.models.release import FunnelBase
from dvpf.training.networks import AuxiliaryNetworks
from dvpf.training.plan import Plan
from dvpf.training.recipe import Recipe
from dvpf.training.stages.alternating import AlternatingSteps
from dvpf.training.stages.base import Stage
from dvpf.training.stages.moment_projection import MomentProjection
from dvpf.training.stages.neighbour_refinement import NeighbourRefinement
from dvpf.training.stages.scaling import InputScaling, PrincipalStart
from dvpf.training.stages.selection import Selection


def alternating_steps(recipe: Recipe) -> AlternatingSteps:
    return AlternatingSteps(
        objective=recipe.objective,
        step_numbers=recipe.steps,
        companions=AuxiliaryNetworks(
            **{entry.name: getattr(recipe, entry.name) for entry in fields(AuxiliaryNetworks)}
        ),
        weights=recipe.weights,
        alpha_start=recipe.alpha if recipe.alpha_start is None else min(recipe.alpha_start, recipe.alpha),
        alpha=recipe.alpha,
        alpha_increment=recipe.alpha_increment,
        alpha_steepness=recipe.alpha_steepness,
        beta=recipe.beta,
        latent_noise=recipe.latent_noise,
        input_noise=recipe.input_noise,
        decoders_steer=not recipe.weights.close_pairs,  # close pairs take over from them as the utility
        trains_encoder=recipe.trains_encoder,
        epochs=recipe.epochs or 0,
        batch_size=recipe.batch_size,
        adversarial_every=recipe.adversarial_every,
        warmup_share=recipe.warmup_share,
        adam_betas=recipe.adam_betas,
        last_rate_share=recipe.last_rate_share,
        learning_rate=recipe.learning_rate,
        encoder_learning_rate=recipe.encoder_learning_rate or recipe.learning_rate,
        backbone_learning_rate=recipe.backbone_learning_rate,
    )


def _start(recipe: Recipe) -> list[Stage]:
    starts: dict[str, list[Stage]] = {
        "random": [],
        "principal": [PrincipalStart()],
        "projection": [MomentProjection(recipe.projection)],
    }
    return [InputScaling(), *starts[recipe.start]]


def gradient_stages(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    recipe = plan.recipe
    stages = _start(recipe) if plan.origin.earlier is None and not funnel.takes_images else []
    steps = alternating_steps(recipe)
    if recipe.select == "attackers" and plan.data.validation is not None:
        steps = replace(steps, watch=Selection(plan.data.validation, recipe.warmup_share, recipe.check))
    if recipe.projects and funnel.linear_map() is not None:
        return [*stages, NeighbourRefinement(steps, recipe.projection)]
    if recipe.weights.leakage.get("moments"):
        raise DvpfError(
            f"The moments loss needs a linear encoder, and the architecture {funnel.config.model_type} is not one. "
            "Leave architecture out of the recipe, or moments out of its weights.leakage."
        )
    return [*stages, steps]
