"""The mixture funnel: its encoder is fitted from statistics, and gradient steps train only the networks behind it."""

from dvpf.fitting.methods.gradient_steps import alternating_steps
from dvpf.fitting.methods.mixture_sizes import MixtureSizes
from dvpf.fitting.plan import Plan
from dvpf.fitting.recipe import Recipe
from dvpf.fitting.stages.base import Stage
from dvpf.fitting.stages.contest import Contest
from dvpf.fitting.stages.fold import Folding
from dvpf.fitting.stages.linear_fallback import LinearFallback
from dvpf.fitting.stages.mixture_projection import MixtureProjection
from dvpf.fitting.stages.moment_projection import MomentProjection
from dvpf.fitting.stages.remembered import Remembered
from dvpf.fitting.stages.scaling import InputScaling
from dvpf.models.release import FunnelBase


def _projection(recipe: Recipe, sizes: MixtureSizes, width: int, continues: bool = False) -> Stage:
    return MixtureProjection(
        latent_dim=width,
        cells=sizes.cells,
        alpha=recipe.alpha,
        settings=recipe.projection,
        partitioning=recipe.partitions,
        continues=continues,
    )


def _contest(recipe: Recipe, sizes: MixtureSizes) -> Contest:
    candidates: dict[str, list[Stage]] = {}
    if sizes.fold_cells:
        fold = Folding(
            cells=sizes.fold_cells, temperature=recipe.temperature, settings=recipe.fold, partitioning=recipe.partitions
        )
        for width in (sizes.folded_width, (sizes.folded_width + sizes.linear_width) // 2):
            candidates[f"fold at width {width}"] = [fold, _projection(recipe, sizes, width)]
    if not sizes.fold_cells or recipe.cells is None:
        candidates[f"linear map at width {sizes.linear_width}"] = [_projection(recipe, sizes, sizes.linear_width)]
    return Contest(
        candidates=candidates,
        yardstick=[MomentProjection(recipe.projection)],
        settings=recipe.check,
        guards_utility=recipe.cells is None and recipe.alpha <= 1,  # whoever asks for more hiding accepts its cost
    )


def _encoder_stages(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    recipe = plan.recipe
    sizes = MixtureSizes.of(recipe, plan.data)
    if plan.origin.earlier is not None:  # it keeps its scaling and its fold
        return [_projection(recipe, sizes, funnel.config.latent_dim, continues=True)] if recipe.epochs else []
    stages: list[Stage] = [InputScaling(), _contest(recipe, sizes)]
    if plan.refinement is not None:
        stages.append(LinearFallback(alternating_steps(plan.refinement), recipe.projection, recipe.check))
    return stages


def mixture_stages(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    return [Remembered(_encoder_stages(plan, funnel)), alternating_steps(plan.recipe)]
