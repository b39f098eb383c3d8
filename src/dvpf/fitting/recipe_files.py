"""Read a recipe: a built-in one, a YAML file or a mapping, with its cases and the flags that override it."""

from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ValidationError

from dvpf.data.formats.text import read_text
from dvpf.errors import DvpfError, explain, listing
from dvpf.fitting.objectives.leakage import LEAKAGE_LOSSES, NEED_CLASSIFIER
from dvpf.fitting.objectives.steps import Weights
from dvpf.fitting.recipe import FORMAT_VERSION, Recipe

InputKind = Literal["vectors", "images", "backbone"]
BUILT_IN = ("default", "linear", "paper")
FOR_IDENTITY = "identity"  # what "default" stands for when identity is hidden and a label is kept
# An extension of `default` that sets one of these means to train the encoder by gradient steps.
_OF_A_TRAINED_ENCODER = {
    "start",
    "select",
    "encoder_hidden",
    "encoder_learning_rate",
    "warmup_share",
    "leakage",
    "close_pairs",
}
_FOLDER = Path(__file__).with_name("recipes")


def _check_together(recipe: Recipe, kind: InputKind, has_utility: bool) -> None:
    """Raise a ValueError for settings that are each in range but do not go together."""
    objective, losses = recipe.objective, {name for name, weight in recipe.weights.leakage.items() if weight}
    if losses - {*LEAKAGE_LOSSES, "moments"}:
        raise ValueError(f"leakage losses must be among {listing([*LEAKAGE_LOSSES, 'moments'], 20)}")
    if not objective.trains_encoder and (recipe.trains_encoder or has_utility):
        raise ValueError(
            f"--model {recipe.model} is for vectors without --utility, and needs start: mixture, as the "
            "default recipe has"
        )
    if objective.uses_alpha and not objective.uses_classifier and (unfit := losses & NEED_CLASSIFIER.keys()):
        raise ValueError(f"{listing(sorted(unfit))} needs the classifier of dispf or club")
    if "moments" in losses and (recipe.encoder_hidden or recipe.start != "projection"):
        raise ValueError("the moments loss needs vectors, start: projection and encoder_hidden: []")
    if kind != "vectors" and (recipe.start != "random" or recipe.weights.close_pairs):
        raise ValueError("images need start: random and close_pairs: 0")
    if objective.needs_utility and not has_utility:
        raise ValueError(f"--model {recipe.model} keeps a label, so name its column with --utility")
    if kind != "vectors" and recipe.input_noise:
        raise ValueError("input_noise is for vectors")
    if recipe.bins == 1:
        raise ValueError("bins must be at least 2, or 0 to take each number as a class")
    if recipe.steps is not None and 1 not in recipe.steps:
        raise ValueError("steps must include 1")
    if not recipe.trains_encoder and (recipe.encoder_hidden or recipe.architecture):
        raise ValueError("start: mixture builds its own encoder, so it needs encoder_hidden: [] and no architecture")
    if objective.uses_classifier and recipe.trains_encoder and not recipe.weights.leakage:
        raise ValueError("weights.leakage names no loss, so nothing would be hidden; add one, or 'extends: default'")


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {**base, **changes, "weights": {**base.get("weights", {}), **changes.get("weights", {})}}


def _trains_encoder(settings: dict[str, Any], cases: list[dict[str, Any]]) -> bool:
    given = [settings, *(case["use"] for case in cases)]
    names = {name for one in given for name in (*one, *one.get("weights", {}))}
    return bool(names & _OF_A_TRAINED_ENCODER) and all(one.get("start") != "mixture" for one in given)


def _read(source: Any, default: str) -> dict[str, Any]:
    """`default` is the built-in recipe that the name "default" stands for."""
    if isinstance(source, dict):
        settings = dict(source)
    else:
        name = default if source == "default" else source
        path = _FOLDER / f"{name}.yaml" if source in BUILT_IN else Path(source)
        if not path.is_file():
            raise DvpfError(f"There is no recipe {str(source)!r}. Give {listing(BUILT_IN)} or the path of a YAML file.")
        settings = yaml.safe_load(read_text(path))
        if not isinstance(settings, dict):
            raise ValueError("it must hold lines of the form 'name: value'")
    if (parent := settings.pop("extends", None)) is None:
        return settings
    if parent not in BUILT_IN:
        raise ValueError(f"extends must be one of {listing(BUILT_IN)}")
    own_cases = settings.pop("cases", [])
    base = _read(parent, "linear" if default == "default" and _trains_encoder(settings, own_cases) else default)
    chosen = {"model": settings["model"]} if "model" in settings else {}
    return {**base, **chosen, "cases": [*base["cases"], {"when": {}, "use": settings}, *own_cases]}


def _applies(when: dict[str, Any], situation: dict[str, Any]) -> bool:
    return all(set(situation[key]) & set(value if isinstance(value, list) else [value]) for key, value in when.items())


def load_recipe(
    source: Any, kind: InputKind, has_utility: bool, overrides: dict[str, Any], default: str = "default"
) -> Recipe:
    """Cases apply in order, then the overrides that are not None."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    try:
        settings = _read(source, default)
        model = overrides.get("model", settings.get("model"))
        models = [None, Recipe.model] if model is None else [model]
        for case in settings.pop("cases", []):
            if _applies(case["when"], {"model": models, "input": [kind], "utility": [has_utility]}):
                settings = _merged(settings, case["use"])
        if int(settings.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise ValueError(f"it has format {settings['format_version']}, so it needs a newer dvpf")
        recipe = Recipe(**_merged(settings, {**overrides, "format_version": FORMAT_VERSION}))
        _check_together(recipe, kind, has_utility)
    except DvpfError:
        raise
    except (ValueError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        names = [entry.name for entry in (*fields(Recipe), *fields(Weights))]
        problem = explain(error, names) if isinstance(error, ValidationError) else error
        name = "given" if isinstance(source, dict) else source
        raise DvpfError(f"Recipe {name} with these options: {problem}. docs/recipes.md lists the settings.") from error
    return recipe
