"""Recipes: every training setting, as YAML that a user can copy and edit."""

import difflib
import math
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import yaml

from dvpf.data.text import read_text
from dvpf.errors import DvpfError, listing
from dvpf.objectives import OBJECTIVES
from dvpf.objectives.leakage import LEAKAGE_LOSSES, NEED_CLASSIFIER
from dvpf.objectives.steps import Weights

FORMAT_VERSION = 1
_BUILT_IN = Path(__file__).with_name("recipes")
_CHOICES = {
    "model": tuple(OBJECTIVES),
    "release": ("sample", "mean"),
    "start": ("random", "principal", "projection"),
    "select": ("last", "attackers"),
    "distortion_reduction": ("sum", "mean"),
}
_MAY_BE_ZERO = {"alpha", "beta", "alpha_start", "epochs", "warmup_share", "dropout"}


@dataclass(frozen=True)
class Recipe:
    """docs/recipes.md describes each setting."""

    format_version: int = FORMAT_VERSION
    model: str = "dispf"
    alpha: float = 1.0
    alpha_start: float | None = 0.0
    beta: float = 0.01
    latent_dim: int | None = None
    latent_share: float = 0.5
    release: str = "sample"
    start: str = "random"
    select: str = "last"
    rows_per_person: int | None = None
    epochs: int | None = None
    iterations: int = 2000
    warmup_share: float = 0.0
    batch_size: int = 256
    learning_rate: float = 1e-3
    encoder_learning_rate: float | None = None
    backbone_learning_rate: float = 1e-4
    steps: list[int] | None = None
    adversarial_every: int = 1
    encoder_hidden: list[int] = field(default_factory=lambda: [256])
    decoder_hidden: list[int] = field(default_factory=lambda: [256])
    classifier_hidden: list[int] = field(default_factory=lambda: [256])
    discriminator_hidden: list[int] = field(default_factory=lambda: [128])
    channels: list[int] = field(default_factory=lambda: [64, 128])
    decoder_channels: list[int] = field(default_factory=lambda: [16, 32])
    image_size: list[int] | None = None
    dropout: float = 0.0
    latent_noise: bool = True
    initial_log_variance: float = -4.0
    learned_prior: bool = True
    weights: Weights = field(default_factory=Weights)

    def to_yaml(self) -> str:
        return yaml.safe_dump(asdict(self), sort_keys=False, default_flow_style=None)

    def sized(self, rank: int, contrasts: int, batches_per_epoch: int) -> "Recipe":
        """With the latent size and the epochs that follow from the data."""
        epochs = math.ceil(self.iterations / batches_per_epoch) if self.epochs is None else self.epochs
        # Each further pair of classes to be matched uses up a little more of the space.
        share = self.latent_share * (max(contrasts, 1) ** -0.025 if self.start == "projection" else 1)
        return replace(self, latent_dim=self.latent_dim or max(round(share * rank), 1), epochs=epochs)


def _typed(value: Any, kind: Any, name: str) -> Any:
    """`value` as `kind`, or a ValueError."""
    if get_origin(kind) is UnionType:
        return None if value is None else _typed(value, get_args(kind)[0], name)
    if is_dataclass(kind) and isinstance(value, dict):
        return _build(kind, value)
    if get_origin(kind) is list and isinstance(value, list | tuple):
        return [_typed(item, get_args(kind)[0], name) for item in value]
    if get_origin(kind) is dict and isinstance(value, dict):
        return {key: _typed(item, get_args(kind)[1], str(key)) for key, item in value.items()}
    if kind in (int, float) and not isinstance(value, bool | list | dict | None):
        try:
            number = float(value)  # YAML reads 1e-3 as text
        except (ValueError, TypeError):
            number = math.nan
        positive = name in Recipe.__annotations__ and name not in _MAY_BE_ZERO
        in_range = name == "initial_log_variance" or (number > 0 if positive else number >= 0)
        if math.isfinite(number) and in_range and kind(number) == number:
            return kind(number)
        raise ValueError(
            f"{name} must be a {'whole ' * (kind is int)}number {'above' if positive else 'of at least'} 0"
        )
    if kind in (str, bool) and isinstance(value, kind):
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {listing(_CHOICES[name])}, not {value!r}")
        return value
    raise ValueError(f"{name} cannot be {value!r}")


def _build(cls: Any, settings: dict[str, Any]) -> Any:
    kinds = {entry.name: entry.type for entry in fields(cls)}
    for name in settings.keys() - kinds.keys():
        close = difflib.get_close_matches(str(name), kinds, 1)
        raise ValueError(f"there is no setting {name!r}" + (f" (did you mean {close[0]!r}?)" if close else ""))
    return cls(**{name: _typed(value, kinds[name], name) for name, value in settings.items()})


def _check(recipe: Recipe, situation: dict[str, Any]) -> None:
    losses = {name for name, weight in recipe.weights.leakage.items() if weight}
    is_linear = situation["input"] == "vectors" and not recipe.encoder_hidden
    problems = {
        f"it has format {recipe.format_version}, so it needs a newer dvpf": recipe.format_version > FORMAT_VERSION,
        f"leakage losses must be among {listing(LEAKAGE_LOSSES)}": losses - LEAKAGE_LOSSES.keys(),
        f"{listing(sorted(losses & NEED_CLASSIFIER.keys()))} needs the classifier of dispf or club": (
            recipe.model == "genpf" and losses & NEED_CLASSIFIER.keys()
        ),
        "the moments loss needs vectors, start: projection and encoder_hidden: []": (
            "moments" in losses and not (is_linear and recipe.start == "projection")
        ),
        "images need start: random and close_pairs: 0": (
            situation["input"] != "vectors" and (recipe.start != "random" or recipe.weights.close_pairs)
        ),
        f"--model {recipe.model} keeps a label, so name its column with --utility": (
            OBJECTIVES[recipe.model].needs_utility and not situation["utility"]
        ),
        "steps must include 1 and go up to 6": recipe.steps is not None
        and (1 not in recipe.steps or max(recipe.steps) > 6),
        "dropout and warmup_share must be below 1": max(recipe.dropout, recipe.warmup_share) >= 1,
        "image_size must be [height, width]": recipe.image_size is not None and len(recipe.image_size) != 2,
        "channels and decoder_channels need a width": not (recipe.channels and recipe.decoder_channels),
        "weights.leakage names no loss, so nothing would be hidden; add one, or 'extends: default'": (
            recipe.model in ("dispf", "club") and not recipe.weights.leakage
        ),
        "batch_size must be at least 2": recipe.batch_size < 2,
    }
    for problem, found in problems.items():
        if found:
            raise ValueError(problem)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {**base, **changes, "weights": {**base.get("weights", {}), **changes.get("weights", {})}}


def _read(source: Any) -> dict[str, Any]:
    if isinstance(source, dict):
        settings = dict(source)
    else:
        path = _BUILT_IN / f"{source}.yaml" if source in ("default", "paper") else Path(source)
        if not path.is_file():
            raise DvpfError(f"There is no recipe {str(source)!r}. Give 'default', 'paper' or the path of a YAML file.")
        settings = yaml.safe_load(read_text(path))
        if not isinstance(settings, dict):
            raise ValueError("it must hold lines of the form 'name: value'")
    if (parent := settings.pop("extends", None)) is None:
        return settings
    if parent not in ("default", "paper"):
        raise ValueError("extends must be 'default' or 'paper'")
    base, own_cases = _read(parent), settings.pop("cases", [])
    chosen = {"model": settings["model"]} if "model" in settings else {}
    return {**base, **chosen, "cases": [*base["cases"], {"when": {}, "use": settings}, *own_cases]}


def load_recipe(source: Any, kind: str, has_utility: bool, overrides: dict[str, Any]) -> Recipe:
    """`kind` is "vectors", "images" or "backbone". Cases apply in order, then the overrides that are not None."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    try:
        settings = _read(source)
        cases = settings.pop("cases", [])
        model = overrides.get("model", settings.get("model", "dispf"))
        situation = {"model": model, "input": kind, "utility": has_utility}
        for case in cases:
            if all(
                situation[key] in (value if isinstance(value, list) else [value]) for key, value in case["when"].items()
            ):
                settings = _merged(settings, case["use"])
        recipe: Recipe = _build(Recipe, _merged(settings, overrides))
        _check(recipe, situation)
    except DvpfError:
        raise
    except (ValueError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        name = "given" if isinstance(source, dict) else source
        raise DvpfError(f"Recipe {name} with these options: {error}. docs/recipes.md lists the settings.") from error
    return recipe
