"""From a request and its rows to a plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from accelerate import Accelerator

from dvpf.attacks.preconditions import unreadable_labels
from dvpf.data.blinding import refuse_as_input
from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError, warn
from dvpf.inference.input_checks import screen
from dvpf.inference.loading import load_funnel
from dvpf.inference.releasing import method_of
from dvpf.models.release import FunnelBase
from dvpf.training.engine.loop import updates_per_epoch
from dvpf.training.genuine_pairs import read_real_pairs
from dvpf.training.initialisation import continuing, find_initialisation
from dvpf.training.method_names import PAPERS_MODELS, trained_as
from dvpf.training.methods import default_method, method_in
from dvpf.training.plan import Plan, usual_width, width_step
from dvpf.training.recipe import Recipe
from dvpf.training.recipe_files import BUILT_IN, InputKind, load_recipe
from dvpf.training.request import Request
from dvpf.training.stages.self_labelling import self_labelled
from dvpf.training.training_data import TrainingData, gather
from dvpf.training.working_space import (
    at_a_share,
    can_measure_width,
    narrowed,
    stratified_as_far_as_cells_allow,
    with_best_sightings,
    with_given_sightings,
)

_WIDEST_FOR_A_LABEL = 16


def _goes_on_from_a_projection(earlier: FunnelBase | None) -> bool:
    return earlier is not None and method_of(earlier) in ("mixture", "blinded", "projection")


def _recipe(request: Request, earlier: FunnelBase | None, has_images: bool, default: str | None = None) -> Recipe:
    kind: InputKind = "images" if has_images else "vectors"
    if has_images and (request.backbone is not None or (earlier is not None and earlier.pretrained_parameters())):
        kind = "backbone"
    overrides = dict(request.overrides)
    if earlier is not None:  # starting from a run must not quietly weaken its release
        overrides["release"] = overrides.get("release") or earlier.config.release
    default = default or default_method(request, earlier).recipe
    keeps = request.blind or request.resumes_a_projection or _goes_on_from_a_projection(earlier)
    recipe = load_recipe(request.recipe, kind, bool(request.utility), overrides, default, keeps_its_method=keeps)
    method_in(recipe)
    return recipe


def _checked_recipe(request: Request, earlier: FunnelBase | None, has_images: bool) -> Recipe:
    recipe = _recipe(request, earlier, has_images)
    request.check_against(recipe)
    _check_method(request, recipe, earlier)
    if recipe.objective.hides_people and request.person is None:
        raise DvpfError(
            f"--model {recipe.model} hides who a row is of. Give --sensitive identity, or name the people's column "
            "with both --sensitive and --identity."
        )
    return recipe


def _sized(recipe: Recipe, data: TrainingData, accelerator: Accelerator) -> Recipe:
    """With the epochs that follow from the data, and the latent size unless a stage chooses it."""
    if recipe.epochs is None:
        ranks, accumulation = accelerator.num_processes, accelerator.gradient_accumulation_steps
        per_epoch = updates_per_epoch(data.source, recipe.batch_size, ranks, accumulation)
        recipe = replace(recipe, epochs=math.ceil(recipe.iterations / per_epoch))
    if recipe.latent_dim is None and recipe.objective.hides_people:  # a spare dimension could only tell who it is
        recipe = replace(recipe, latent_dim=min(len(data.task.utility_classes) - 1, _WIDEST_FOR_A_LABEL))
    if recipe.latent_dim is None and recipe.trains_encoder:
        recipe = replace(recipe, latent_dim=usual_width(recipe, data))
    return recipe


def _refinement(recipe: Recipe, data: TrainingData, accelerator: Accelerator) -> Recipe | None:
    if not recipe.refinement_updates or not recipe.epochs:
        return None
    linear = Recipe(
        **vars(recipe.refinement),
        start="projection",
        alpha=recipe.alpha,
        alpha_start=None,
        iterations=recipe.refinement_updates,
        steps=[1],
        decoder_hidden=[],
        classifier_hidden=[],
        latent_noise=False,
    )
    return _sized(linear, data, accelerator)


def _in_working_space(
    request: Request, recipe: Recipe, data: TrainingData, earlier: FunnelBase | None
) -> tuple[Recipe, TrainingData]:
    data = narrowed(data, recipe)
    if recipe.measures_width:
        data = with_best_sightings(data, recipe)
        if earlier is None and not can_measure_width(data, recipe):
            recipe = at_a_share(recipe, _recipe(request, earlier, data.has_images, default="share"))
            data = narrowed(data, recipe)
    return recipe, stratified_as_far_as_cells_allow(data, recipe) if recipe.blinds else data


def _check_blocks(recipe: Recipe, data: TrainingData) -> None:
    blocks = width_step(recipe, data)
    if 2 * blocks > data.rank:
        raise DvpfError(
            f"{blocks} blocks need {2 * blocks} dimensions, and the fit works in {data.rank}. Lower --blocks."
        )
    width = usual_width(recipe, data)
    if width % blocks or width < 2 * blocks:
        raise DvpfError(
            f"Z is cut into {blocks} equal blocks of two numbers or more, so --latent-dim cannot be {width}. "
            f"Take {max(round(width / blocks), 2) * blocks}, or change --blocks."
        )


def _check_width(recipe: Recipe, data: TrainingData) -> None:
    if recipe.blinds:
        _check_blocks(recipe, data)
    width = usual_width(recipe, data)
    if width > data.rank:
        raise DvpfError(
            f"The vectors span {data.rank} dimensions, so the projection cannot keep {width}. Lower --latent-dim."
        )
    if recipe.blinds:  # it hides even if it leaves nothing out
        return
    if width == data.rank:
        warn(
            f"Z is as wide as the {data.rank} dimensions that the vectors span, so nothing is left out and "
            "the funnel hides nothing. Lower --latent-dim."
        )
    elif width > data.rank - data.contrasts:
        warn(
            f"Z keeps {width} of {data.rank} dimensions, too many to match even the classes' means, so it "
            "hides little. Lower --latent-dim."
        )


def _is_chosen_on_purpose(request: Request, recipe: Recipe, earlier: FunnelBase | None) -> bool:
    """Whether the user has set the point on the trade-off, or studies a paper's model, and so may hide little."""
    given = {name for name, value in request.overrides.items() if value is not None}
    if request.is_search or "latent_dim" in given or (earlier is not None and recipe.epochs == 0):
        return True
    if recipe.projects:
        return recipe.latent_dim is not None
    if recipe.model in PAPERS_MODELS and (request.recipe != "default" or given & {"model", "epochs"}):
        return True
    return bool(given & {"alpha", "beta"})


def _check_method(request: Request, recipe: Recipe, earlier: FunnelBase | None) -> None:
    """Figures of our own funnels must not go out under a paper's name."""
    if request.model not in PAPERS_MODELS or request.resumes_a_projection or (earlier and recipe.epochs == 0):
        return
    name = PAPERS_MODELS[request.model]
    if recipe.projects:
        cause = "--init-from" if _goes_on_from_a_projection(earlier) else "the recipe"
        raise DvpfError(
            f"--model {request.model} is the paper's {name}, but {cause} makes the encoder one of dvpf's own "
            f"projections. Drop --model to fit that, or {cause} to train {name}."
        )


def _check_measured_tmr(data: TrainingData, recipe: Recipe) -> None:
    if data.validation is None or not data.validation.has_real_pairs:
        raise DvpfError(
            f"--min-tmr needs {recipe.attackers.least_genuine_pairs} pairs of rows of one person to measure a TMR on. "
            "Give rows with identities as --verification."
        )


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
    verification: Sequence[Table] = (),
) -> Plan:
    """Everything that can be refused is refused here, before anything is written."""
    everything = [*tables, *validation, *unlabelled, *verification]
    for table in everything:
        refuse_as_input(table)
    stamp = common_stamp(everything)
    earlier = None if request.init_from is None else load_funnel(request.init_from)
    recipe = _checked_recipe(request, earlier, has_images=tables[0].images is not None)
    origin = find_initialisation(request, recipe, earlier, tables[0], stamp)
    latent_dim = request.overrides.get("latent_dim")
    may_hide_little = _is_chosen_on_purpose(request, recipe, earlier)
    if earlier is not None:
        recipe = continuing(recipe, earlier, latent_dim)
    person = request.person if recipe.objective.hides_people else None
    data = gather(
        tables,
        [name for name in request.sensitive if name != person],
        hidden_people=person,
        validation=validation,
        unlabelled=unlabelled,
        tunes=recipe.trains_encoder or request.is_search,
        needs_pairs=request.min_tmr is not None or recipe.measures_width,
        needs_labels=not recipe.blinds,
        utility=request.utility,
        identity=request.identity,
        needs_validation=bool(validation or verification or person)
        or recipe.select == "attackers"
        or request.is_search,
        recipe=recipe,
        image_size=origin.image_size,
        seed=request.seed,
        spool=spool,
    )
    if verification:
        least_pairs = recipe.attackers.least_genuine_pairs
        data = with_given_sightings(data, read_real_pairs(verification, data.table, request.identity, least_pairs))
    if request.min_tmr is not None:
        _check_measured_tmr(data, recipe)
    if earlier is not None:
        screen(earlier, data.table)
    for message in unreadable_labels(data.sample.raw) if data.sample else ():
        warn(message)
    if data.gaps:
        data = self_labelled(data, recipe.attackers)
    recipe, data = _in_working_space(request, recipe, data, earlier)
    recipe = _sized(recipe, data, accelerator)
    projects_anew = recipe.projects and earlier is None
    if projects_anew:
        _check_width(recipe, data)
    if (request.is_search or verification) and data.validation is None:
        flags = "--max-leakage and --min-tmr need" if request.is_search else "--verification needs"
        raise DvpfError(f"{flags} more validation rows than this. Give them with --validation.")
    data.warn_if_thin()
    provenance = {
        "model": trained_as(recipe, earlier),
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
        may_hide_little=may_hide_little,
        searched_setting="latent_dim" if projects_anew and latent_dim is None else recipe.objective.weight_names[0],
    )
