"""Read a recipe: a built-in one, a YAML file or a mapping, with its cases and the flags that override it."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from dvpf.data.importers.yaml_files import parse_yaml, read_yaml_text
from dvpf.errors import DvpfError, explain, listing, warn
from dvpf.training.objectives.leakage import LEAKAGE_LOSSES, NEED_CLASSIFIER
from dvpf.training.recipe import FORMAT_VERSION, GRADIENT_STARTS, Recipe, merged, setting_names

InputKind = Literal["vectors", "images", "backbone"]
BUILT_IN = ("default", "linear", "paper", "redraw")
# An extension of `default` that changes one of these means to train the encoder by gradient steps.
_OF_A_TRAINED_ENCODER = ("start", "select", "encoder_hidden", "encoder_learning_rate", "warmup_share")
_WEIGHTS_OF_A_TRAINED_ENCODER = ("leakage", "close_pairs")
_FOLDER = Path(__file__).with_name("recipes")


def _check_together(recipe: Recipe, kind: InputKind, has_utility: bool) -> None:
    """Raise a ValueError for settings that are each in range but do not go together."""
    objective = recipe.objective
    losses = {name for name, weight in recipe.weights.leakage.items() if weight}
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
    if recipe.measures_width and recipe.trains_encoder:
        raise ValueError("latent_share must be a number, since only start: mixture or blinded measures the width")
    if recipe.bins == 1:
        raise ValueError("bins must be at least 2, or 0 to take each number as a class")
    if recipe.steps is not None and 1 not in recipe.steps:
        raise ValueError("steps must include 1")
    if not recipe.trains_encoder and (recipe.encoder_hidden or recipe.architecture):
        raise ValueError("start: mixture builds its own encoder, so it needs encoder_hidden: [] and no architecture")
    if objective.uses_classifier and recipe.trains_encoder and not recipe.weights.leakage:
        raise ValueError("weights.leakage names no loss, so nothing would be hidden; add one, or 'extends: default'")


@dataclass(frozen=True)
class _Case:
    when: dict[str, object]
    use: dict[str, Any]

    def applies(self, situation: dict[str, list[object]]) -> bool:
        wanted = {key: value if isinstance(value, list) else [value] for key, value in self.when.items()}
        return all(set(situation[key]) & set(values) for key, values in wanted.items())


@dataclass(frozen=True)
class _File:
    """A recipe's own settings, with its parents' before them, as cases in the order in which they apply."""

    cases: list[_Case]
    model: str | None
    extends: str | None = None

    def settings(self, kind: InputKind, has_utility: bool, model: str | None) -> dict[str, Any]:
        model = model or self.model
        models: list[object] = [None, Recipe.model] if model is None else [model]
        settings = asdict(Recipe())
        for case in self.cases:
            if case.applies({"model": models, "input": [kind], "utility": [has_utility]}):
                settings = merged(settings, case.use)
        return settings


@lru_cache(maxsize=8)
def _parsed(text: str, source: str) -> Any:
    """A sweep reads the built-in recipes for every run, and YAML is slow to parse."""
    return parse_yaml(text, source, may_override=True)


def _parse(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise DvpfError(f"There is no recipe {str(path)!r}. Give {listing(BUILT_IN)} or the path of a YAML file.")
    settings = copy.deepcopy(_parsed(read_yaml_text(path), str(path)))
    if not isinstance(settings, dict):
        raise ValueError("it must hold lines of the form 'name: value'")
    return settings


def _file(settings: dict[str, Any], read_parent: Callable[[str], _File]) -> _File:
    extends = settings.pop("extends", None)
    later = [_Case(case["when"], case["use"]) for case in settings.pop("cases", [])]
    cases = [_Case({}, settings), *later]
    if extends is None:
        return _File(cases, settings.get("model"))
    parent = read_parent(extends)
    return _File([*parent.cases, *cases], settings.get("model", parent.model), extends)


def _packaged(name: str) -> _File:
    return _file(_parse(_FOLDER / f"{name}.yaml"), _packaged)


def _read(source: Any, default: str) -> _File:
    """`default` is the packaged recipe that the name "default" stands for."""

    def built_in(name: str) -> _File:
        if name not in BUILT_IN:
            raise ValueError(f"extends must be one of {listing(BUILT_IN)}")
        return _packaged(default if name == "default" else name)

    if isinstance(source, dict):
        return _file(dict(source), built_in)
    return replace(built_in(source), extends=None) if source in BUILT_IN else _file(_parse(Path(source)), built_in)


def _changes_that_train_the_encoder(usual: dict[str, Any], given: dict[str, Any]) -> list[str]:
    changed = [name for name in _OF_A_TRAINED_ENCODER if given[name] != usual[name]]
    return changed + [
        name for name in _WEIGHTS_OF_A_TRAINED_ENCODER if given["weights"][name] != usual["weights"][name]
    ]


def _settings(source: Any, default: str, kind: InputKind, has_utility: bool, model: str | None) -> dict[str, Any]:
    file = _read(source, default)
    given = file.settings(kind, has_utility, model)
    if file.extends != "default" or default in ("linear", "paper"):
        return given
    if default == "default" and (given["latent_share"] is not None or int(given["format_version"]) < FORMAT_VERSION):
        return _settings(source, "share", kind, has_utility, model)
    usual = _read("default", default).settings(kind, has_utility, model or file.model)
    changed = _changes_that_train_the_encoder(usual, given)
    if usual["start"] in GRADIENT_STARTS or not changed:
        return given
    linear = _read(source, "linear").settings(kind, has_utility, model)
    if linear["start"] not in GRADIENT_STARTS:  # the recipe itself names a fit from statistics
        return given
    if "start" not in changed:
        warn(
            f"The recipe changes {listing(changed)}, which only gradient steps use, so it extends the linear recipe "
            "and not the mixture funnel's. Write 'extends: linear' if that is what you mean."
        )
    return linear


def _names_a_papers_encoder(source: Any, kind: InputKind, has_utility: bool, model: str | None) -> bool:
    """Whether DisPF or GenPF is asked for where `default` would otherwise fit one of our own projections."""
    if kind != "vectors" or has_utility or (source != "default" and source in BUILT_IN):
        return False
    file = _read(source, "paper")
    own = file.cases[len(_packaged("paper").cases) :]
    named = model or next((case.use["model"] for case in own if "model" in case.use), None)
    is_pinned = any(
        "start" in case.use or case.use.get("format_version", FORMAT_VERSION) < FORMAT_VERSION for case in own
    )
    return named in ("dispf", "genpf") and (source == "default" or file.extends == "default") and not is_pinned


def load_recipe(
    source: Any,
    kind: InputKind,
    has_utility: bool,
    overrides: dict[str, Any],
    default: str = "default",
    *,
    keeps_its_method: bool = False,
) -> Recipe:
    """Cases apply in order, then the overrides that are not None.

    A run that `keeps_its_method` goes on from a projection, whichever model is named for its other networks.
    """
    overrides = {name: value for name, value in overrides.items() if value is not None}
    try:
        if not keeps_its_method and _names_a_papers_encoder(source, kind, has_utility, overrides.get("model")):
            default = "paper"
        settings = _settings(source, default, kind, has_utility, overrides.get("model"))
        if int(settings["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"it has format {settings['format_version']}, so it needs a newer dvpf")
        recipe = Recipe(**merged(settings, {**overrides, "format_version": FORMAT_VERSION}))
        _check_together(recipe, kind, has_utility)
    except DvpfError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = explain(error, setting_names()) if isinstance(error, ValidationError) else error
        name = "given" if isinstance(source, dict) else source
        raise DvpfError(f"Recipe {name} with these options: {problem}. docs/recipes.md lists the settings.") from error
    return recipe
