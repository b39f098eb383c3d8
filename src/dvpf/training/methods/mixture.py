"""The mixture funnel: its encoder is fitted from statistics, and gradient steps train only the networks behind it."""

from dataclasses import replace

from dvpf.models.release import FunnelBase
from dvpf.training.methods.gradient_steps import alternating_steps
from dvpf.training.methods.mixture_sizes import MixtureSizes
from dvpf.training.plan import Plan
from dvpf.training.recipe import Recipe
from dvpf.training.stages.base import Stage
from dvpf.training.stages.contest import Contest
from dvpf.training.stages.fold import Folding
from dvpf.training.stages.linear_fallback import LinearFallback
from dvpf.training.stages.measured_width import MeasuredWidth
from dvpf.training.stages.mixture_projection import MixtureProjection
from dvpf.training.stages.moment_projection import MomentProjection
from dvpf.training.stages.remembered import Remembered
from dvpf.training.stages.scaling import InputScaling
from dvpf.training.stages.tabulation import Tabulation


def projection_stage(recipe: Recipe, sizes: MixtureSizes, width: int) -> MixtureProjection:
    return MixtureProjection(
        latent_dim=width,
        cells=sizes.cells,
        alpha=recipe.alpha,
        settings=recipe.projection,
        partitioning=recipe.partitions,
        blinding=recipe.blinding if recipe.blinds else None,
    )


def fold_stages(recipe: Recipe, sizes: MixtureSizes) -> list[Stage]:
    if not sizes.fold_cells:
        return []
    cells = sizes.fold_cells
    return [Folding(cells=cells, temperature=recipe.temperature, settings=recipe.fold, partitioning=recipe.partitions)]


def table_stages(plan: Plan, projection: MixtureProjection) -> list[Stage]:
    """A search reports its own trials."""
    is_search = plan.max_leakage is not None or plan.min_tmr is not None
    return [Tabulation(projection, plan.recipe.width)] if plan.recipe.width.table and not is_search else []


def continued_stages(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    """A funnel from an earlier run keeps its scaling and its fold."""
    projection = projection_stage(plan.recipe, MixtureSizes.of(plan.recipe, plan.data), funnel.config.latent_dim)
    return [replace(projection, continues=True)] if plan.recipe.epochs else []


def _contest(recipe: Recipe, sizes: MixtureSizes) -> Contest:
    candidates: dict[str, list[Stage]] = {}
    if sizes.fold_cells:
        for width in (sizes.folded_width, (sizes.folded_width + sizes.linear_width) // 2):
            candidates[f"fold at width {width}"] = [*fold_stages(recipe, sizes), projection_stage(recipe, sizes, width)]
    if not sizes.fold_cells or recipe.cells is None:
        width = sizes.linear_width
        candidates[f"linear map at width {width}"] = [projection_stage(recipe, sizes, width)]
    return Contest(
        candidates=candidates,
        yardstick=[MomentProjection(recipe.projection)],
        settings=recipe.check,
        guards_utility=recipe.cells is None and recipe.alpha <= 1,  # whoever asks for more hiding accepts its cost
    )


def _new_stages(plan: Plan) -> list[Stage]:
    recipe = plan.recipe
    sizes = MixtureSizes.of(recipe, plan.data)
    fold = fold_stages(recipe, sizes)
    projection = projection_stage(recipe, sizes, sizes.linear_width)
    refinement: list[Stage] = []
    if plan.refinement is not None:
        refinement.append(LinearFallback(alternating_steps(plan.refinement), recipe.projection, recipe.check))
    fit: list[Stage]
    if recipe.latent_share is not None:
        fit = [_contest(recipe, sizes), *refinement]
    elif recipe.latent_dim is not None or plan.verification is None:
        fit = [*fold, projection, *refinement]
    else:
        fit = [
            MeasuredWidth(
                designs=[fold, []] if fold and recipe.cells is None else [fold],
                projection=projection,
                verification=plan.verification,
                settings=recipe.width,
                refinement=refinement,
            )
        ]
    return [InputScaling(), *fit, *table_stages(plan, projection)]


def mixture_stages(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    encoder = _new_stages(plan) if plan.origin.earlier is None else continued_stages(plan, funnel)
    return [Remembered(encoder), alternating_steps(plan.recipe)]
