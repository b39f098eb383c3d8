"""The ranges that a numeric setting may take. They are checked when a recipe is read."""

from typing import Annotated

from pydantic import BeforeValidator, Field


def _not_yes_or_no(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_yes_or_no)]
Rate = Annotated[float, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_not_yes_or_no)]
Share = Annotated[float, Field(ge=0, lt=1)]
