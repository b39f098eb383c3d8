"""A policy: the limits that an audit must meet, as a short YAML file. docs/gate.md describes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from dvpf.audit.catalogue import SECTIONS
from dvpf.data.importers.yaml_files import read_yaml
from dvpf.errors import DvpfError, explain

Policy = Mapping[str, Any]  # the value of each limit that is set, by its name, such as "leakage.headline"

_LIMITS = [limit for section in SECTIONS for limit in section.limits]
GROUPS = list(dict.fromkeys(limit.group for limit in _LIMITS))


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            raise ValueError("must hold lines of the form 'name: value'")
        for name, value in given.items():
            if value is None and name in cls.model_fields:
                raise ValueError(f"must give {name} a value")
        return given


def _optional(kinds: Mapping[str, object]) -> type[_Settings]:
    fields: dict[str, Any] = {name: (kind, None) for name, kind in kinds.items()}
    return create_model("settings", __base__=_Settings, **fields)


def _schema() -> type[_Settings]:
    groups = {group: _optional({one.key: one.kind for one in _LIMITS if one.group == group}) for group in GROUPS}
    return _optional({"format_version": Annotated[int, Field(ge=1, le=1)], **groups})


def read_policy(source: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    name = "The policy" if isinstance(source, Mapping) else os.fspath(source)
    given = source if isinstance(source, Mapping) else read_yaml(Path(source).expanduser())
    try:
        settings = _schema().model_validate({} if given is None else given)
    except ValidationError as error:
        known = ["format_version", *GROUPS, *(limit.key for limit in _LIMITS)]
        raise DvpfError(f"{name}: {explain(error, known)}. docs/gate.md shows a policy.") from error
    groups = settings.model_dump(exclude_unset=True, exclude={"format_version"})
    policy = {f"{group}.{key}": value for group in groups for key, value in groups[group].items() if value != {}}
    if not policy:
        raise DvpfError(f"{name} sets no limit, so it could never fail. docs/gate.md shows a policy.")
    return policy
