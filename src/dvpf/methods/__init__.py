"""The methods, one folder each, and how a request resolves to one of them."""

from dataclasses import asdict, replace
from functools import cache
from typing import Any

from pydantic import ValidationError

from dvpf import migrations
from dvpf.arguments import explain
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.releasing import method_of
from dvpf.methods import blinded, linear, mixture, variational
from dvpf.methods.variational.config import MODELS
from dvpf.models.release import FunnelBase
from dvpf.training.config import FitConfig
from dvpf.training.planning import Choice, Config, Method
from dvpf.training.recipes import InputKind, Settings, Situation, merged, read_recipe, settings_in, without_unused
from dvpf.training.request import Request

METHODS: list[Method[Any]] = [mixture.METHOD, blinded.METHOD, linear.METHOD, variational.METHOD]

BY_RECIPE = {name: method for method in METHODS for name in method.config_class.recipes}
BY_START = {name: method for method in METHODS for name in method.config_class.starts}
BUILT_IN = ("default", *BY_RECIPE)

_PROJECTIONS = ("mixture", "blinded", "projection")  # as `method_of` names them
# A recipe that extends `default` and changes one of these means to train the encoder by gradient steps.
_OF_A_TRAINED_ENCODER = ("select", "encoder_hidden", "encoder_learning_rate", "warmup_share", "leakage", "close_pairs")


@cache
def known_settings() -> Settings:
    """Return the settings of all methods together. A recipe may state any, and a method ignores those of others."""
    return merged({"format_version": None}, *(asdict(method.config_class()) for method in METHODS))


def setting_names(settings: Settings) -> list[str]:
    groups = [value for name, value in settings.items() if isinstance(value, dict) and name != "leakage"]
    return [*settings, *(name for group in groups for name in setting_names(group))]


def _config_of(method: Method[Config], settings: Settings) -> Config:
    config_class = method.config_class
    return config_class.from_settings(without_unused(settings, asdict(config_class()), known_settings()))


def _trains_the_encoder(stated: Settings) -> bool:
    """Whether a recipe that extends `default` asks for gradient steps on the encoder."""
    if "start" in stated:
        return stated["start"] in BY_START and BY_START[stated["start"]].config_class.trains_encoder
    configs = (_config_of(mixture.METHOD, settings) for settings in ({}, stated))
    usual, given = (vars(config) | vars(config.weights) for config in configs)
    names = [name for name in _OF_A_TRAINED_ENCODER if given[name] != usual[name]]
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
    trained_as = "" if earlier is None else method_of(earlier) or ""
    blinds = request.blind or (earlier is not None and earlier.config.blocks > 0)
    if not blinds:
        if situation.model in ("dispf", "genpf") and "start" not in stated and trained_as not in _PROJECTIONS:
            return "paper"
        if earlier is not None and trained_as != "mixture" and request.flags.get("model") != "mixture":
            return trained_as if trained_as in BY_RECIPE else "linear"  # what gradient steps began, they also finish
    if _trains_the_encoder(stated):
        return "linear"
    return "blinded" if blinds else "mixture"


def _hides_identity(request: Request, earlier: FunnelBase | None) -> bool:
    """Whether the request keeps a label and hides who a row is of, which only unlinking can do."""
    return bool(request.person and request.utility) and (earlier is None or method_of(earlier) == "unlink")


def _settings(request: Request, kind: InputKind, earlier: FunnelBase | None) -> tuple[Settings, Settings]:
    """Return the settings of the recipe's base, and those that the recipe and the flags state."""
    recipe, base = request.recipe, request.recipe.get("extends")
    if base == "default" and _hides_identity(request, earlier):
        recipe = {"model": "unlink"} | recipe
    situation = Situation(kind, bool(request.utility), request.flags.get("model", recipe.get("model")))
    stated = merged(settings_in(recipe, situation), request.flags)
    for method in METHODS:  # a wrong value is refused even where the chosen method would ignore it
        _config_of(method, stated)
    if base is None:
        return {}, stated
    situation = replace(situation, model=stated.get("model"))
    if base == "default":
        base = _default_recipe(request, situation, stated, earlier)
    elif base in ("linear", "redraw") and situation.keeps_similarity:
        base = "linear"
    elif base == "linear":  # then it is the same as `default`
        base = "variational"
    if base not in BY_RECIPE:
        raise ValueError(f"extends must be one of {listing(BUILT_IN)}")
    config_class = BY_RECIPE[base].config_class
    return merged(asdict(config_class()), config_class.preset(base, situation, stated)), stated


def choose(request: Request, kind: InputKind = "vectors", earlier: FunnelBase | None = None) -> Choice:
    """Return the method and the config that a request's recipe and flags give, without checking its other arguments."""
    try:
        stored = read_recipe(request.recipe, BUILT_IN)
        recipe = migrations.upgrade_recipe(stored, request.blind)
        recipe = migrations.recipe_as_begun(recipe, request.flags.get("model"), request.begun_with)
        base, stated = _settings(replace(request, recipe=recipe), kind, earlier)
        stated = migrations.with_earlier_search(stated, base, stored, request.begun_with)
        settings = merged(base, stated)
        if (method := BY_START.get(settings.get("start", ""))) is None:
            raise ValueError(f"start must be one of {listing(BY_START)}, not {settings.get('start')!r}")
        config = _config_of(method, settings)
        config.check_settings(Situation(kind, bool(request.utility)))
    except DvpfError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = explain(error, setting_names(known_settings())) if isinstance(error, ValidationError) else error
        name = "given" if isinstance(request.recipe, dict) else request.recipe
        raise DvpfError(f"Recipe {name} with these options: {problem}. docs/recipes.md lists the settings.") from error
    return Choice(method, config, stated, request.recipe if request.recipe in BUILT_IN else "custom")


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


def resolve(request: Request, has_images: bool, earlier: FunnelBase | None) -> Choice:
    """Return the method and the config for a request, checked against its arguments and any earlier funnel."""
    kind: InputKind = "images" if has_images else "vectors"
    if has_images and (request.backbone is not None or (earlier is not None and earlier.pretrained_parameters())):
        kind = "backbone"
    if earlier is not None:  # starting from a run must not quietly weaken its release
        request = replace(request, flags={"release": earlier.config.release} | request.flags)
    choice = choose(request, kind, earlier)
    if choice.method is not blinded.METHOD:
        _refuse_blinding(request, earlier)
    choice.config.check_request(request)
    if request.begun_with.get("start") != choice.config.start:  # a run goes on as it was begun
        _check_papers_name(request, choice.config, earlier)
    return choice
