"""Read a policy, a short YAML file of limits, and hold an audit to it. docs/gate.md describes both.

Whatever a policy asks for and the audit could not measure is undecided.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from dvpf.arguments import explain
from dvpf.attacks.limits import TRUE_LABELS, undecided, unmeasured, worst_of
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import Check
from dvpf.audit.measurements import Findings
from dvpf.audit.preconditions import HOW_TO_MEASURE, missing_groups
from dvpf.audit.section import Limit, Section
from dvpf.audit.sections import SECTIONS
from dvpf.audit.stored import Gate
from dvpf.data.importers.yaml_files import read_yaml
from dvpf.errors import DvpfError
from dvpf.migrations import POLICY_FORMAT

_LIMITS = [limit for section in SECTIONS for limit in section.limits]
_GROUPS = list(dict.fromkeys(limit.group for limit in _LIMITS))
_HEADLINE = "leakage.headline"
_OF_NEITHER_GROUP = ("leakage.second_data", "utility.tmr", "utility.open_set")  # these have rows of their own
_GUESSED_GROUPS = UnmetPrecondition("the groups are model-labelled, which blurs a gap", TRUE_LABELS)
_TITLES = {
    "passed": "Gate passed, on these checks only.",
    "failed": "Gate failed.",
    "undecided": "Gate undecided, so it did not pass.",
}

Policy = Mapping[str, Any]  # the value of each limit that is set, by its name, such as "leakage.headline"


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
    groups = {group: _optional({one.key: one.kind for one in _LIMITS if one.group == group}) for group in _GROUPS}
    return _optional({"format_version": Annotated[int, Field(ge=1, le=POLICY_FORMAT)], **groups})


def read_policy(source: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    name = "The policy" if isinstance(source, Mapping) else os.fspath(source)
    given = source if isinstance(source, Mapping) else read_yaml(Path(source).expanduser())
    try:
        settings = _schema().model_validate({} if given is None else given)
    except ValidationError as error:
        known = ["format_version", *_GROUPS, *(limit.key for limit in _LIMITS)]
        raise DvpfError(f"{name}: {explain(error, known)}. docs/gate.md shows a policy.") from error
    groups = settings.model_dump(exclude_unset=True, exclude={"format_version"})
    policy = {f"{group}.{key}": value for group in groups for key, value in groups[group].items() if value != {}}
    if not policy:
        raise DvpfError(f"{name} sets no limit, so it could never fail. docs/gate.md shows a policy.")
    return policy


def _held_to(findings: Findings, section: Section[Any], limit: Limit[Any], value: object) -> Iterator[Check]:
    """Judge one limit. One on leakage holds for enrolled and later people alike."""
    if limit.group == "leakage" and limit.name not in _OF_NEITHER_GROUP:
        for group in findings.groups.values():
            for check in limit.checks(section.results_in(group), value):
                yield check.replace(subject=group.whose(check.subject))
        return
    for check in limit.checks(section.results_in(findings), value):
        is_blurred = limit.group == "gaps" and findings.data.model_labelled and check.outcome == "passed"
        yield undecided(check.subject, check.reason, [_GUESSED_GROUPS]) if is_blurred else check


def _checks(findings: Findings, policy: Policy) -> Iterator[Check]:
    limits = [(section, limit) for section in SECTIONS for limit in section.limits if limit.name in policy]
    checked = set()
    for section, limit in sorted(limits, key=lambda entry: _GROUPS.index(entry[1].group)):
        for check in _held_to(findings, section, limit, policy[limit.name]):
            checked.add(limit.name)
            yield check
    for name in policy:
        if name not in checked:
            lacks_labels = not findings.groups and not name.startswith("utility.")
            yield unmeasured(
                name, HOW_TO_MEASURE if lacks_labels else "give the data that it needs, and leave out --quick"
            )
    if findings.groups and policy.keys() - set(_OF_NEITHER_GROUP):
        for group, remedy in missing_groups(findings).items():
            yield unmeasured(f"the group of {group} people", remedy)


def _not_covered(findings: Findings, policy: Policy) -> list[str]:
    is_covered: dict[str, bool] = {}
    for section in SECTIONS:
        for limit in section.limits:
            if limit.covers and limit.has_anything_to_cover(findings):
                is_covered[limit.covers] = is_covered.get(limit.covers, False) or limit.name in policy
        if section.beyond_the_gate:
            is_covered[section.beyond_the_gate] = False
    knows_training_rows = findings.released is None or findings.data.seen_in_training is not None
    is_covered["whether these rows trained the mechanism"] = knows_training_rows
    is_covered["whether the labels belong to these rows"] = len(findings.sides) > 1
    return [words for words, covered in is_covered.items() if not covered]


def gate(findings: Findings, fail_above: float | None, policy: Policy | None) -> Gate | None:
    """Judge the findings, or return None if nothing is demanded. With both a limit and a policy, both must be met."""
    if fail_above is None and policy is None:
        return None
    policy = dict(policy or {})
    if fail_above is not None:
        policy[_HEADLINE] = min(fail_above, policy.get(_HEADLINE, fail_above))
    checks = list(_checks(findings, policy))
    return Gate(
        limit=policy.get(_HEADLINE),
        passed=all(check.outcome == "passed" for check in checks),
        over=[check.subject for check in checks if check.outcome == "over"],
        undecided=[check.subject for check in checks if check.outcome == "undecided"],
        checks=checks,
        not_covered=_not_covered(findings, policy),
        outcome=worst_of(checks).word,
    )


def gate_sentences(found: Gate) -> tuple[str, list[str]]:
    """Return the banner's title, and the sentences that it rests on."""
    checks = [check for check in found.checks if found.passed or check.outcome != "passed"]
    shown = [f"{check.word.capitalize()}: {check}." for check in sorted(checks, key=lambda check: check.word)]
    if found.note:
        shown = [found.note]
    if found.not_covered:
        shown.append(f"The gate did not cover {', '.join(found.not_covered[:-1])} or {found.not_covered[-1]}.")
    return _TITLES[found.word], shown
