"""A policy: the limits that an audit must meet, as a short YAML file. docs/audit.md describes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from dvpf.audit.verification import FALSE_MATCH_RATES
from dvpf.data.formats.text import read_text
from dvpf.errors import DvpfError, explain

Limit = Annotated[float, Field(ge=0, lt=1)] | None
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="after")
    def _without_blanks(self) -> Self:
        for name in self.model_fields_set:
            if getattr(self, name) is None:
                raise ValueError(f"must give {name} a value")
        return self


class LeakageLimits(Section):
    """Shares above chance, except for `linked_tmr`, which is the highest true match rate itself."""

    headline: Limit = None
    strangers: Limit = None
    worst_subgroup: Limit = None
    several_photos: Limit = None
    repeated_releases: Limit = None
    second_data: Limit = None
    other_attributes: Limit = None
    linked_tmr: Limit = None


class UtilityFloors(Section):
    tmr: dict[str, Share] = Field(default_factory=dict)  # by false match rate
    open_set: Share | None = None
    accuracy: Share | None = None

    @field_validator("tmr", mode="before")
    @classmethod
    def _by_measured_rate(cls, floors: Any) -> Any:
        rates = {float(rate): rate for rate in FALSE_MATCH_RATES}
        if not isinstance(floors, Mapping) or not all(float(rate) in rates for rate in floors):
            raise ValueError(f"must give floors by false match rate, among {', '.join(FALSE_MATCH_RATES)}")
        return {rates[float(rate)]: floor for rate, floor in floors.items()}


class GapLimits(Section):
    false_rejects: Share | None = None  # between the groups that fare best and worst
    false_match_ratio: Annotated[float, Field(ge=1)] | None = None


class Policy(Section):
    format_version: Annotated[int, Field(ge=1, le=1)] = 1
    leakage: LeakageLimits = LeakageLimits()
    utility: UtilityFloors = UtilityFloors()
    gaps: GapLimits = GapLimits()


def read_policy(source: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    name = "The policy" if isinstance(source, Mapping) else os.fspath(source)
    try:
        policy = Policy.model_validate(
            source if isinstance(source, Mapping) else yaml.safe_load(read_text(Path(source).expanduser()))
        )
    except yaml.YAMLError as error:
        raise DvpfError(f"{name} is not valid YAML: {' '.join(str(error).split())}. Mend that line.") from error
    except ValidationError as error:
        known = [key for section in (Policy, LeakageLimits, UtilityFloors, GapLimits) for key in section.model_fields]
        raise DvpfError(f"{name}: {explain(error, known)}. docs/audit.md shows a policy.") from error
    if not any(section.model_dump(exclude_defaults=True) for section in (policy.leakage, policy.utility, policy.gaps)):
        raise DvpfError(f"{name} sets no limit, so it could never fail. docs/audit.md shows a policy.")
    return policy
