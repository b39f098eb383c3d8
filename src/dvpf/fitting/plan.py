"""From a request and its rows to a plan, and from a recipe to its stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError
from dvpf.fitting.engine.loop import updates_per_epoch
from dvpf.fitting.networks import Companions
from dvpf.fitting.origin import Origin, continuing, find_origin
from dvpf.fitting.recipe import Recipe
from dvpf.fitting.recipe_files import BUILT_IN, InputKind, load_recipe
from dvpf.fitting.request import Request
from dvpf.fitting.stages.alternating import AlternatingSteps
from dvpf.fitting.stages.base import Stage
from dvpf.fitting.stages.moment_projection import MomentProjection
from dvpf.fitting.stages.neighbour_refinement import NeighbourRefinement
from dvpf.fitting.stages.scaling import InputScaling, PrincipalStart
from dvpf.fitting.stages.selection import Selection
from dvpf.fitting.training_data import TrainingData, gather
from dvpf.loading import load_funnel
from dvpf.models.release import FunnelBase

_SHRINKAGE_PER_CONTRAST = -0.025  # an exponent: each further class to be matched uses up a little of the space


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe  # with its latent size and epochs settled
    data: TrainingData
    origin: Origin
    provenance: dict[str, Any]
    privacy: tuple[float, float] | None  # epsilon, delta
    seed: int
    max_leakage: float | None
    searched_setting: str  # the one that --max-leakage varies


def alternating_steps(recipe: Recipe) -> AlternatingSteps:
    return AlternatingSteps(
        objective=recipe.objective,
        step_numbers=recipe.steps,
        companions=Companions(**{entry.name: getattr(recipe, entry.name) for entry in fields(Companions)}),
        weights=recipe.weights,
        alpha_start=recipe.alpha if recipe.alpha_start is None else min(recipe.alpha_start, recipe.alpha),
        alpha=recipe.alpha,
        beta=recipe.beta,
        latent_noise=recipe.latent_noise,
        decoders_steer=not recipe.weights.close_pairs,  # close pairs take over from them as the utility
        epochs=recipe.epochs or 0,
        batch_size=recipe.batch_size,
        adversarial_every=recipe.adversarial_every,
        warmup_share=recipe.warmup_share,
        learning_rate=recipe.learning_rate,
        encoder_learning_rate=recipe.encoder_learning_rate or recipe.learning_rate,
        backbone_learning_rate=recipe.backbone_learning_rate,
    )


def stages_for(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    """The one place where the flat recipe becomes stages, and where a new stage is registered."""
    recipe, stages = plan.recipe, list[Stage]()
    if plan.origin.earlier is None and not funnel.takes_images:
        starts: dict[str, list[Stage]] = {
            "random": [],
            "principal": [PrincipalStart()],
            "projection": [MomentProjection()],
        }
        stages += [InputScaling(), *starts[recipe.start]]
    steps = alternating_steps(recipe)
    if recipe.select == "attackers" and plan.data.validation is not None:
        steps = replace(steps, watch=Selection(plan.data.validation, recipe.warmup_share))
    is_refinable = recipe.projects and funnel.linear_map() is not None
    return [*stages, NeighbourRefinement(steps) if is_refinable else steps]


def _recipe(request: Request, earlier: FunnelBase | None, has_images: bool) -> Recipe:
    kind: InputKind = "images" if has_images else "vectors"
    if has_images and (request.backbone is not None or (earlier is not None and earlier.pretrained_parameters())):
        kind = "backbone"
    overrides = dict(request.overrides)
    if earlier is not None:  # starting from a run must not quietly weaken its release
        overrides["release"] = overrides.get("release") or earlier.config.release
    recipe = load_recipe(request.recipe, kind, bool(request.utility), overrides)
    request.check_against(recipe)
    return recipe


def _sized(recipe: Recipe, data: TrainingData, accelerator: Accelerator) -> Recipe:
    """With the latent size and the epochs that follow from the data."""
    epochs, share = recipe.epochs, recipe.latent_share
    if epochs is None:
        ranks, accumulation = accelerator.num_processes, accelerator.gradient_accumulation_steps
        epochs = math.ceil(recipe.iterations / updates_per_epoch(data.source, recipe.batch_size, ranks, accumulation))
    if recipe.projects:
        contrasts = sum(len(classes) - 1 for classes in data.task.sensitive.values())
        share *= max(contrasts, 1) ** _SHRINKAGE_PER_CONTRAST
    return replace(recipe, latent_dim=recipe.latent_dim or max(round(share * data.rank), 1), epochs=epochs)


def _privacy(request: Request, earlier: FunnelBase | None) -> tuple[float, float] | None:
    for source in (request, earlier.config if earlier is not None else request):
        if source.epsilon is not None and source.delta is not None:
            return float(source.epsilon), float(source.delta)
    return None


def _data_name(table: Table) -> str:
    """The config may be published, so an absolute path, which may name a user, gives only its last part."""
    path = Path(table.name)
    return str(table.stamp.get("dataset") or (path.name if path.is_absolute() else "/".join(path.parts[-2:])))


def make_plan(
    request: Request,
    tables: Sequence[Table],
    *,
    validation: Sequence[Table],
    accelerator: Accelerator,
    spool: Callable[[], Path],
) -> Plan:
    """Everything that can be refused is refused here, before anything is written."""
    stamp = common_stamp([*tables, *validation])
    earlier = None if request.init_from is None else load_funnel(request.init_from)
    recipe = _recipe(request, earlier, has_images=tables[0].images is not None)
    origin = find_origin(request, recipe, earlier, tables[0], stamp)
    latent_dim = request.overrides.get("latent_dim")
    if earlier is not None:
        recipe = continuing(recipe, earlier, latent_dim)
    data = gather(
        tables,
        request.sensitive,
        validation=validation,
        utility=request.utility,
        identity=request.identity,
        needs_validation=bool(validation) or recipe.select == "attackers" or request.max_leakage is not None,
        rows_per_person=recipe.rows_per_person,
        bins=recipe.bins,
        image_size=origin.image_size,
        seed=request.seed,
        spool=spool,
    )
    recipe = _sized(recipe, data, accelerator)
    projects_anew = recipe.projects and earlier is None
    if projects_anew and (recipe.latent_dim or 0) > data.rank:
        raise DvpfError(
            f"The vectors span {data.rank} dimensions, so the projection cannot keep {recipe.latent_dim}. Lower "
            "--latent-dim."
        )
    if request.max_leakage is not None and data.validation is None:
        raise DvpfError("--max-leakage needs more validation rows than this. Give them with --validation.")
    data.warn_if_thin()
    provenance = {
        "data": [_data_name(table) for table in tables],
        "sensitive": request.sensitive if recipe.objective.needs_sensitive else [],
        "utility": request.utility,
        "recipe": request.recipe if request.recipe in BUILT_IN else "custom",
        "backbone": origin.backbone_record,
    }
    return Plan(
        recipe=recipe,
        data=data,
        origin=origin,
        provenance=provenance,
        privacy=_privacy(request, earlier),
        seed=request.seed,
        max_leakage=request.max_leakage,
        searched_setting="latent_dim" if projects_anew and latent_dim is None else recipe.objective.weight_names[0],
    )
