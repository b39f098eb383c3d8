"""Checks of what a user passes: the ranges of numeric settings, column names and seeds."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from dvpf.errors import DvpfError


def _not_yes_or_no(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_yes_or_no)]
Rate = Annotated[float, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_not_yes_or_no)]
Share = Annotated[float, Field(ge=0, lt=1)]


def as_names(names: str | Sequence[str] | None) -> list[str]:
    """Return one column name, several or none as a list without repeats."""
    listed = [names] if isinstance(names, str) else [] if names is None else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise DvpfError("Give columns by name. An array of labels goes in `labels`, as {'name': array}.")
    return list(dict.fromkeys(listed))


def check_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise DvpfError(f"--seed must be 0 or more, not {seed}.")


def explain(error: ValidationError, known: Iterable[str]) -> str:
    """Put the first fault in a file of settings into words. `known` are the settings that exist."""
    first = error.errors()[0]
    name = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "it")
    if first["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        if close := difflib.get_close_matches(name, known, 1):
            return f"there is no setting {name!r} (did you mean {close[0]!r}?)"
        return f"there is no setting {name!r}"
    demand = re.sub(r"^(\w+ should|Value error, must)", "must", first["msg"])
    return f"{name} {demand}, not {first['input']!r}"
