"""The blinded funnel: fold and project towards one Gaussian, and cut Z into blocks. It has no other networks."""

from dvpf.models.release import FunnelBase
from dvpf.training.methods.mixture import continued_stages, fold_stages, projection_stage, table_stages
from dvpf.training.methods.mixture_sizes import MixtureSizes
from dvpf.training.plan import Plan, block_counts
from dvpf.training.stages.base import Stage
from dvpf.training.stages.blinding import Blinding
from dvpf.training.stages.measured_width import MeasuredWidth
from dvpf.training.stages.scaling import InputScaling


def blinded_stages(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    if plan.origin.earlier is not None:
        return continued_stages(plan, funnel)
    recipe = plan.recipe
    sizes = MixtureSizes.of(recipe, plan.data)
    fold = fold_stages(recipe, sizes)
    projection = projection_stage(recipe, sizes, sizes.linear_width)
    blindings = [Blinding(blocks, recipe.blinding.unit_blocks) for blocks in block_counts(recipe, plan.data)]
    designs: list[list[Stage]] = [[*fold, blinding] for blinding in blindings]
    if fold and recipe.cells is None:
        designs.append([blindings[-1]])
    fit: list[Stage] = [*designs[0], projection]
    if recipe.measures_width and recipe.latent_dim is None and plan.verification is not None:
        fit = [
            MeasuredWidth(designs=designs, projection=projection, verification=plan.verification, settings=recipe.width)
        ]
    return [InputScaling(), *fit, *table_stages(plan, projection)]
