"""From a request and its rows to a plan, and from a recipe to its stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator

from dvpf.data.labels import person_column
from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError, warn
from dvpf.fitness import off_scale
from dvpf.fitting.engine.loop import updates_per_epoch
from dvpf.fitting.mixture_sizes import MixtureSizes
from dvpf.fitting.networks import Companions
from dvpf.fitting.origin import Origin, continuing, find_origin
from dvpf.fitting.recipe import Recipe
from dvpf.fitting.recipe_files import BUILT_IN, FOR_IDENTITY, InputKind, load_recipe
from dvpf.fitting.request import Request
from dvpf.fitting.stages.alternating import AlternatingSteps
from dvpf.fitting.stages.base import Stage
from dvpf.fitting.stages.contest import Contest, Remembered
from dvpf.fitting.stages.fold import Fold
from dvpf.fitting.stages.linear_fallback import LinearFallback
from dvpf.fitting.stages.mixture_projection import MixtureProjection
from dvpf.fitting.stages.moment_projection import MomentProjection
from dvpf.fitting.stages.neighbour_refinement import NeighbourRefinement
from dvpf.fitting.stages.scaling import InputScaling, PrincipalStart
from dvpf.fitting.stages.selection import Selection
from dvpf.fitting.stages.self_labelling import self_labelled
from dvpf.fitting.training_data import TrainingData, gather
from dvpf.loading import load_funnel
from dvpf.models.release import FunnelBase
from dvpf.releasing import method_of

# Rows held out of each source. A mixture gains from every row, and its candidates differ by far more than the noise.
_HELD_OUT_TO_TUNE = 3000
_HELD_OUT_TO_CHECK = 1000
_WIDEST_FOR_A_LABEL = 16
_SHRINKAGE_PER_CONTRAST = -0.025  # an exponent: each further class to be matched uses up a little of the space


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe  # with its latent size and epochs settled
    refinement: Recipe | None  # for a mixture fit that ends in a linear map
    data: TrainingData
    origin: Origin
    provenance: dict[str, Any]
    privacy: tuple[float, float] | None  # epsilon, delta
    seed: int
    max_leakage: float | None
    min_tmr: float | None
    searched_setting: str  # the one that --max-leakage and --min-tmr vary


def alternating_steps(recipe: Recipe) -> AlternatingSteps:
    return AlternatingSteps(
        objective=recipe.objective,
        step_numbers=recipe.steps,
        companions=Companions(**{entry.name: getattr(recipe, entry.name) for entry in fields(Companions)}),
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
        learning_rate=recipe.learning_rate,
        encoder_learning_rate=recipe.encoder_learning_rate or recipe.learning_rate,
        backbone_learning_rate=recipe.backbone_learning_rate,
    )


def _mixture(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    recipe, data = plan.recipe, plan.data
    sizes = MixtureSizes.of(recipe, data, _latent_share(recipe, data))

    def projection(width: int, continues: bool = False) -> Stage:
        return MixtureProjection(latent_dim=width, cells=sizes.cells, alpha=recipe.alpha, continues=continues)

    if plan.origin.earlier is not None:  # it keeps its scaling and its fold
        return [projection(funnel.config.latent_dim, continues=True)] if recipe.epochs else []
    fold, candidates = Fold(sizes.fold_cells, recipe.temperature), dict[str, list[Stage]]()
    if sizes.fold_cells:
        for width in dict.fromkeys([sizes.folded_width, (sizes.folded_width + sizes.linear_width) // 2]):
            candidates[f"fold at width {width}"] = [fold, projection(width)]
    if not sizes.fold_cells or recipe.cells is None:
        candidates[f"linear map at width {sizes.linear_width}"] = [projection(sizes.linear_width)]
    is_unforced = recipe.cells is None and recipe.alpha <= 1  # whoever asks for more hiding accepts its cost
    contest = Contest(candidates=candidates, yardstick=[MomentProjection()], guards_utility=is_unforced)
    refinement = [] if plan.refinement is None else [LinearFallback(alternating_steps(plan.refinement))]
    return [InputScaling(), contest, *refinement]


def stages_for(plan: Plan, funnel: FunnelBase) -> list[Stage]:
    """The one place where the flat recipe becomes stages, and where a new stage is registered."""
    recipe, stages, steps = plan.recipe, list[Stage](), alternating_steps(plan.recipe)
    if not recipe.trains_encoder:
        return [Remembered(_mixture(plan, funnel)), steps]
    if plan.origin.earlier is None and not funnel.takes_images:
        starts: dict[str, list[Stage]] = {
            "random": [],
            "principal": [PrincipalStart()],
            "projection": [MomentProjection()],
        }
        stages += [InputScaling(), *starts[recipe.start]]
    if recipe.select == "attackers" and plan.data.validation is not None:
        steps = replace(steps, watch=Selection(plan.data.validation, recipe.warmup_share))
    is_refinable = recipe.projects and funnel.linear_map() is not None
    return [*stages, NeighbourRefinement(steps) if is_refinable else steps]


def first_funnel(plan: Plan) -> FunnelBase:
    """What the first stage is given. A mixture's width may still change."""
    width = plan.recipe.latent_dim or max(round(_latent_share(plan.recipe, plan.data) * plan.data.rank), 1)
    return plan.origin.funnel(replace(plan.recipe, latent_dim=width), plan.data)


def _recipe(request: Request, earlier: FunnelBase | None, has_images: bool) -> Recipe:
    kind: InputKind = "images" if has_images else "vectors"
    if has_images and (request.backbone is not None or (earlier is not None and earlier.pretrained_parameters())):
        kind = "backbone"
    overrides = dict(request.overrides)
    if earlier is not None:  # starting from a run must not quietly weaken its release
        overrides["release"] = overrides.get("release") or earlier.config.release
    # A funnel that gradient steps made goes on by gradient steps, unless the mixture is asked for by name.
    was_trained = earlier is not None and method_of(earlier) != "mixture" and overrides.get("model") != "mixture"
    default = "linear" if request.resumes_format_1 or was_trained else "default"
    person, model = person_column(request.sensitive, request.identity), overrides.get("model")
    is_free = model is None and not request.resumes_format_1 and (earlier is None or method_of(earlier) == "unlink")
    if model == "unlink" or (person and request.utility and is_free):
        default = FOR_IDENTITY
    recipe = load_recipe(request.recipe, kind, bool(request.utility), overrides, default)
    request.check_against(recipe)
    if recipe.objective.hides_people and person is None:
        raise DvpfError(
            f"--model {recipe.model} hides who a row is of. Give --sensitive identity, or name the people's column "
            "with both --sensitive and --identity."
        )
    return recipe


def _latent_share(recipe: Recipe, data: TrainingData) -> float:
    contrasts = sum(len(classes) - 1 for classes in data.task.sensitive.values())
    return recipe.latent_share * (max(contrasts, 1) ** _SHRINKAGE_PER_CONTRAST if recipe.projects else 1)


def _sized(recipe: Recipe, data: TrainingData, accelerator: Accelerator) -> Recipe:
    """With the epochs that follow from the data, and the latent size unless a stage chooses it."""
    if recipe.epochs is None:
        ranks, accumulation = accelerator.num_processes, accelerator.gradient_accumulation_steps
        per_epoch = updates_per_epoch(data.source, recipe.batch_size, ranks, accumulation)
        recipe = replace(recipe, epochs=math.ceil(recipe.iterations / per_epoch))
    if recipe.latent_dim is None and recipe.objective.hides_people:  # a spare dimension could only tell who it is
        recipe = replace(recipe, latent_dim=min(len(data.task.utility_classes) - 1, _WIDEST_FOR_A_LABEL))
    if recipe.latent_dim is None and recipe.trains_encoder:
        recipe = replace(recipe, latent_dim=max(round(_latent_share(recipe, data) * data.rank), 1))
    return recipe


def _refinement(recipe: Recipe, data: TrainingData, accelerator: Accelerator) -> Recipe | None:
    if not recipe.refinement_updates or not recipe.epochs:
        return None
    overrides = {"alpha": recipe.alpha, "iterations": recipe.refinement_updates}
    return _sized(load_recipe("linear", "vectors", False, overrides), data, accelerator)


def _check_width(recipe: Recipe, data: TrainingData) -> None:
    width = recipe.latent_dim or max(round(_latent_share(recipe, data) * data.rank), 1)
    contrasts = sum(len(classes) - 1 for classes in data.task.sensitive.values())
    if width > data.rank:
        raise DvpfError(
            f"The vectors span {data.rank} dimensions, so the projection cannot keep {width}. Lower --latent-dim."
        )
    if width == data.rank:
        warn(
            f"Z is as wide as the {data.rank} dimensions that the vectors span, so nothing is left out and "
            "the funnel hides nothing. Lower --latent-dim."
        )
    elif width > data.rank - contrasts:
        warn(
            f"Z keeps {width} of {data.rank} dimensions, too many to match even the classes' means, so it "
            "hides little. Lower --latent-dim."
        )


def _trained_as(recipe: Recipe, earlier: FunnelBase | None) -> str:
    """A paper's name is used only if the paper's losses trained the encoder."""
    if earlier is not None and not recipe.epochs:
        return method_of(earlier) or recipe.model
    if not recipe.trains_encoder:
        return "mixture"
    return "projection" if recipe.weights.close_pairs else recipe.model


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
    unlabelled: Sequence[Table],
    accelerator: Accelerator,
    spool: Callable[[], Path],
) -> Plan:
    """Everything that can be refused is refused here, before anything is written."""
    stamp = common_stamp([*tables, *validation, *unlabelled])
    earlier = None if request.init_from is None else load_funnel(request.init_from)
    recipe = _recipe(request, earlier, has_images=tables[0].images is not None)
    origin = find_origin(request, recipe, earlier, tables[0], stamp)
    latent_dim = request.overrides.get("latent_dim")
    if earlier is not None:
        recipe = continuing(recipe, earlier, latent_dim)
    person = person_column(request.sensitive, request.identity) if recipe.objective.hides_people else None
    data = gather(
        tables,
        [name for name in request.sensitive if name != person],
        hidden_people=person,
        validation=validation,
        unlabelled=unlabelled,
        most_held_out=_HELD_OUT_TO_TUNE if recipe.trains_encoder or request.is_search else _HELD_OUT_TO_CHECK,
        needs_pairs=request.min_tmr is not None,
        utility=request.utility,
        identity=request.identity,
        needs_validation=bool(validation or person) or recipe.select == "attackers" or request.is_search,
        rows_per_person=recipe.rows_per_person,
        bins=recipe.bins,
        image_size=origin.image_size,
        seed=request.seed,
        spool=spool,
    )
    if data.gaps:
        data = self_labelled(data)
    recipe = _sized(recipe, data, accelerator)
    projects_anew = recipe.projects and earlier is None
    if projects_anew:
        _check_width(recipe, data)
    if request.is_search and data.validation is None:
        raise DvpfError("--max-leakage and --min-tmr need more validation rows than this. Give them with --validation.")
    if earlier is not None and not data.has_images:
        for message in off_scale(earlier, data.table, np.array(data.lengths[1:2])):
            warn(message)
    data.warn_if_thin()
    provenance = {
        "model": _trained_as(recipe, earlier),
        "other_networks": recipe.model,
        "data": [_data_name(table) for table in tables],
        **({"unlabelled": [_data_name(table) for table in unlabelled]} if unlabelled else {}),
        "sensitive": request.sensitive if recipe.objective.needs_sensitive else [],
        "utility": request.utility,
        "recipe": request.recipe if request.recipe in BUILT_IN else "custom",
        "backbone": origin.backbone_record,
    }
    return Plan(
        recipe=recipe,
        refinement=_refinement(recipe, data, accelerator),
        data=data,
        origin=origin,
        provenance=provenance,
        privacy=_privacy(request, earlier),
        seed=request.seed,
        max_leakage=request.max_leakage,
        min_tmr=request.min_tmr,
        searched_setting="latent_dim" if projects_anew and latent_dim is None else recipe.objective.weight_names[0],
    )
