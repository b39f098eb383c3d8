"""The methods, one folder each, and how a request resolves to one of them."""

from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dvpf import migrations
from dvpf.errors import DvpfError, explain, listing, warn
from dvpf.inference.releasing import method_of
from dvpf.methods import blinded, linear, mixture, variational
from dvpf.methods.variational.config import MODELS
from dvpf.models.release import FunnelBase
from dvpf.training.config import FitConfig
from dvpf.training.planning import Choice, Method
from dvpf.training.recipes import (
    InputKind,
    Settings,
    Situation,
    differences,
    merged,
    read_recipe,
    settings_in,
    without_unused,
)
from dvpf.training.request import Request

METHODS: list[Method[Any]] = [mixture.METHOD, blinded.METHOD, linear.METHOD, variational.METHOD]

BY_RECIPE = {name: method for method in METHODS for name in method.config_class.recipes}
BY_START = {name: method for method in METHODS for name in method.config_class.starts}
BUILT_IN = ("default", *BY_RECIPE)

_PROJECTIONS = ("mixture", "blinded", "projection")  # as `method_of` names them
# A recipe that extends `default` and changes one of these means to train the encoder by gradient steps.
_OF_A_TRAINED_ENCODER = ("select", "encoder_hidden", "encoder_learning_rate", "warmup_share", "leakage", "close_pairs")


def known_settings() -> Settings:
    """Return the settings of all methods together. A recipe may state any, and a method ignores those of others."""
    return merged({"format_version": None}, *(asdict(method.config_class()) for method in METHODS))


def setting_names(settings: Settings) -> list[str]:
    groups = [value for name, value in settings.items() if isinstance(value, dict) and name != "leakage"]
    return [*settings, *(name for group in groups for name in setting_names(group))]


def _trains_the_encoder(stated: Settings) -> bool:
    """Whether a recipe that extends `default` asks for gradient steps on the encoder."""
    if "start" in stated:
        return stated["start"] in BY_START and BY_START[stated["start"]].config_class.trains_encoder
    changes = differences(asdict(mixture.METHOD.config_class()), stated)
    names = [name for name in _OF_A_TRAINED_ENCODER if name in changes or name in changes.get("weights", {})]
    if names:
        warn(
            f"The recipe changes {listing(names)}, which only gradient steps use, so it extends the linear recipe "
            "and not the mixture funnel's. Write 'extends: linear' if that is what you mean."
        )
    return bool(names)


def _default_recipe(request: Request, situation: Situation, stated: Settings, earlier: FunnelBase | None) -> str:
    """Return the built-in recipe that `default` stands for."""
    if not situation.keeps_similarity:
        return "variational"
    trained_as = None if earlier is None else method_of(earlier)
    blinds = request.blind or (earlier is not None and earlier.config.blocks > 0)
    if not blinds:
        if situation.model in ("dispf", "genpf") and "start" not in stated and trained_as not in _PROJECTIONS:
            return "paper"
        if earlier is not None and trained_as != "mixture" and request.flags.get("model") != "mixture":
            return "linear"  # what gradient steps began, they also finish
    if _trains_the_encoder(stated):
        return "linear"
    return "blinded" if blinds else "mixture"


def _hides_identity(request: Request, earlier: FunnelBase | None) -> bool:
    """Whether the request keeps a label and hides who a row is of, which only unlinking can do."""
    return bool(request.person and request.utility) and (earlier is None or method_of(earlier) == "unlink")


def _settings(request: Request, kind: InputKind, earlier: FunnelBase | None) -> Settings:
    """Return the settings of the recipe's base, overridden by its own and then by the flags."""
    recipe, base = request.recipe, request.recipe.get("extends")
    if base == "default" and _hides_identity(request, earlier):
        recipe = {"model": "unlink"} | recipe
    situation = Situation(kind, bool(request.utility), request.flags.get("model", recipe.get("model")))
    stated = merged(settings_in(recipe, situation), request.flags)
    if base is None:
        return stated
    situation = replace(situation, model=stated.get("model"))
    if base == "default":
        base = _default_recipe(request, situation, stated, earlier)
    elif base == "linear" and not situation.keeps_similarity:  # then it is the same as `default`
        base = "variational"
    elif base == "redraw" and situation.keeps_similarity:
        base = "linear"
    if base not in BY_RECIPE:
        raise ValueError(f"extends must be one of {listing(BUILT_IN)}")
    config_class = BY_RECIPE[base].config_class
    return merged(asdict(config_class()), config_class.preset(base, situation, stated), stated)


def _config(settings: Settings) -> FitConfig:
    if settings.get("start") not in BY_START:
        raise ValueError(f"start must be one of {listing(BY_START)}, not {settings.get('start')!r}")
    config_class = BY_START[settings["start"]].config_class
    defaults = asdict(config_class())
    return TypeAdapter(config_class).validate_python(
        merged(defaults, without_unused(settings, defaults, known_settings()))
    )


def _refuse_blinding(request: Request, earlier: FunnelBase | None) -> None:
    """Refuse what only the blinded funnel can follow, for any other method."""
    if request.blind:
        raise DvpfError(
            "--blind is for vectors without --utility, and for the default recipe or one that extends it. "
            "Run `dvpf embed` on images first."
        )
    if "blinding" in request.flags:
        raise DvpfError("--blocks is for the blinded funnel. Add --blind.")
    if earlier is not None and earlier.config.blocks:
        raise DvpfError(f"--init-from is blinded with {earlier.config.blocks} blocks. Drop --recipe, or --init-from.")


def _check_papers_name(request: Request, config: FitConfig, earlier: FunnelBase | None) -> None:
    """Refuse a paper's name on one of our own projections, whose figures must not go out under it."""
    model = MODELS.get(request.flags.get("model", ""))
    if model is None or not model.is_from_a_paper or not config.projects or (earlier and config.epochs == 0):
        return
    cause = "--init-from" if earlier is not None and method_of(earlier) in _PROJECTIONS else "the recipe"
    raise DvpfError(
        f"--model {config.model} is the paper's {model.title}, but {cause} makes the encoder one of dvpf's own "
        f"projections. Drop --model to fit that, or {cause} to train {model.title}."
    )


def _load(request: Request, kind: InputKind, earlier: FunnelBase | None) -> tuple[Request, FitConfig]:
    try:
        recipe = migrations.upgrade_recipe(read_recipe(request.recipe, BUILT_IN), request.blind)
        recipe, flags = migrations.recipe_as_begun(recipe, request.flags, request.begun_with)
        config = _config(_settings(replace(request, recipe=recipe, flags=flags), kind, earlier))
        config.check_settings(Situation(kind, bool(request.utility)))
    except DvpfError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = explain(error, setting_names(known_settings())) if isinstance(error, ValidationError) else error
        name = "given" if isinstance(request.recipe, dict) else request.recipe
        raise DvpfError(f"Recipe {name} with these options: {problem}. docs/recipes.md lists the settings.") from error
    return replace(request, flags=flags), config


def load_config(request: Request, kind: InputKind = "vectors") -> FitConfig:
    """Return the config that a request's recipe and flags give, without checking its other arguments."""
    return _load(request, kind, None)[1]


def resolve(request: Request, has_images: bool, earlier: FunnelBase | None) -> Choice:
    """Return the method and the config for a request, checked against its arguments and any earlier funnel."""
    kind: InputKind = "images" if has_images else "vectors"
    if has_images and (request.backbone is not None or (earlier is not None and earlier.pretrained_parameters())):
        kind = "backbone"
    if earlier is not None:  # starting from a run must not quietly weaken its release
        request = replace(request, flags={"release": earlier.config.release} | request.flags)
    request, config = _load(request, kind, earlier)
    method = BY_START[config.start]
    if method is not blinded.METHOD:
        _refuse_blinding(request, earlier)
    config.check_request(request)
    _check_papers_name(request, config, earlier)
    return Choice(method, config, request.recipe if request.recipe in BUILT_IN else "custom")
