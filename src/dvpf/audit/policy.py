"""A policy: the limits that an audit must meet, as a short YAML file. docs/gate.md describes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from dvpf.audit.catalogue import SECTIONS
from dvpf.data.formats.text import read_text
from dvpf.errors import DvpfError, explain

Policy = Mapping[str, Any]  # the value of each limit that is set, by its name, such as "leakage.headline"

_LIMITS = [limit for section in SECTIONS for limit in section.limits]
GROUPS = list(dict.fromkeys(limit.group for limit in _LIMITS))


class _StatedTwice(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """YAML keeps the last of two equal keys, which may be the looser limit."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)  # this also brings the keys merged by << into the node
        lines: dict[Any, int] = {}
        for key_node, _ in node.value:
            key = self.construct_object(key_node)
            line = key_node.start_mark.line + 1
            if key in lines:
                where = f"line {line}" if lines[key] == line else f"lines {lines[key]} and {line}"
                raise _StatedTwice(f"states {key!r} twice, in {where}")
            lines[key] = line
        return mapping


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        for name, value in given.items() if isinstance(given, Mapping) else ():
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
    try:
        given = source if isinstance(source, Mapping) else yaml.load(read_text(Path(source).expanduser()), _Loader)
        groups = _schema().model_validate(given).model_dump(exclude_unset=True, exclude={"format_version"})
    except _StatedTwice as error:
        raise DvpfError(f"{name} {error}. Keep only the one that is meant.") from error
    except yaml.YAMLError as error:
        raise DvpfError(f"{name} is not valid YAML: {' '.join(str(error).split())}. Mend that line.") from error
    except ValidationError as error:
        known = ["format_version", *GROUPS, *(limit.key for limit in _LIMITS)]
        raise DvpfError(f"{name}: {explain(error, known)}. docs/gate.md shows a policy.") from error
    policy = {f"{group}.{key}": value for group in groups for key, value in groups[group].items() if value != {}}
    if not policy:
        raise DvpfError(f"{name} sets no limit, so it could never fail. docs/gate.md shows a policy.")
    return policy
