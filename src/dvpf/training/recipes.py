"""Read a recipe, and find the settings that it states for one situation."""

import copy
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from dvpf.data.importers.yaml_files import parse_yaml, read_yaml_text
from dvpf.errors import DvpfError, listing

Settings = dict[str, Any]
InputKind = Literal["vectors", "images", "backbone"]


@dataclass(frozen=True)
class Situation:
    """What the `when` of a recipe's case can ask about."""

    input: InputKind
    has_utility: bool
    model: str | None = None  # as a flag or the recipe names it

    @property
    def keeps_similarity(self) -> bool:
        """Whether the funnel is for vectors that must still match each other."""
        return self.input == "vectors" and not self.has_utility

    def matches(self, when: Settings) -> bool:
        models = [None, "dispf"] if self.model is None else [self.model]
        facts: dict[str, list[Any]] = {"model": models, "input": [self.input], "utility": [self.has_utility]}
        wanted = {key: value if isinstance(value, list) else [value] for key, value in when.items()}
        return all(set(facts[key]) & set(values) for key, values in wanted.items())


def _is_group(name: str, *values: object) -> bool:
    """Whether all the values are groups of settings. The leakage losses are a mapping, but count as one setting."""
    return name != "leakage" and all(isinstance(value, dict) for value in values)


def merged(*layers: Settings) -> Settings:
    """Return the layers as one, in which a later value wins. A group keeps the settings that a layer does not name."""
    result: Settings = {}
    for layer in layers:
        for name, value in layer.items():
            result[name] = merged(result[name], value) if _is_group(name, result.get(name), value) else value
    return result


def without_unused(settings: Settings, used: Settings, known: Settings) -> Settings:
    """Return the settings without those that are `known` but not `used`. Unknown ones stay, to be refused."""
    return {
        name: without_unused(value, used[name], known[name]) if _is_group(name, value, used.get(name)) else value
        for name, value in settings.items()
        if name in used or name not in known
    }


def settings_in(recipe: Settings, situation: Situation) -> Settings:
    """Return what a recipe itself states, with its cases applied in order."""
    own = {name: value for name, value in recipe.items() if name not in ("extends", "cases")}
    cases = [(case["when"], case["use"]) for case in recipe.get("cases", [])]
    return merged(own, *(use for when, use in cases if situation.matches(when)))


@lru_cache(maxsize=8)  # a sweep reads the built-in recipes for every run, and YAML is slow to parse
def _parsed(text: str, source: str) -> Any:
    return parse_yaml(text, source, may_override=True)


def read_recipe_file(path: Path) -> Settings:
    recipe = _parsed(read_yaml_text(path), str(path))
    if not isinstance(recipe, dict):
        raise DvpfError(f"Recipe {path} must hold lines of the form 'name: value'. docs/recipes.md lists the settings.")
    return copy.deepcopy(recipe)


def read_recipe(source: Any, built_in: Collection[str]) -> Settings:
    """Return the recipe that a mapping, a built-in name or the path of a YAML file gives."""
    if isinstance(source, dict):
        return source
    if source in built_in:
        return {"extends": source}
    if not Path(source).is_file():
        raise DvpfError(f"There is no recipe {str(source)!r}. Give {listing(built_in)} or the path of a YAML file.")
    return read_recipe_file(Path(source))
