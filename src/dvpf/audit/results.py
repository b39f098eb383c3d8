"""A whole audit as metrics.json holds it, and its verdict, which the terminal, the page and the card share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import Field, JsonValue, ValidationError, field_validator

from dvpf.attacks.results import Check, Result, Word
from dvpf.audit.measurements import Findings, Group, Measurements
from dvpf.audit.section import FigureSource, Line, Section, Topic
from dvpf.audit.sections import SECTIONS
from dvpf.data.atomic import read_json
from dvpf.errors import DvpfError
from dvpf.migrations import METRICS_FORMAT, upgrade_metrics

METRICS = "metrics.json"
Holds = Literal["rows", "labels", "pairs", "releases"]


class Gate(Result):
    limit: float | None
    passed: bool
    over: list[str]
    undecided: list[str]
    checks: list[Check] = []
    not_covered: list[str] = []
    note: str = Field(default="", exclude=True)  # shown in place of the checks
    outcome: Word | None = None  # an older file lacks it, so read `word`

    @property
    def word(self) -> Word:
        if self.passed:
            return "passed"
        return "failed" if self.over else "undecided"


class Input(Result):
    name: str
    holds: Holds
    rows: int
    sha256: str
    hash_of: Literal["file", "contents"]  # a folder or an array has no one file to hash


class Part(Result):
    """The rows that played one role, such as the test rows. Its hashes do not depend on their order or format."""

    inputs: list[str]
    rows: int
    rows_hash: str
    people_hash: str | None  # None if the rows have no identities
    label_hashes: dict[str, str]


class Record(Result):
    """When and how an audit was made, and from what. It may be published, so it names inputs without their paths."""

    date: str  # in UTC, without the time, so that a rerun gives the same file
    version: str
    seed: int
    quick: bool
    fail_above: float | None
    policy: dict[str, JsonValue]  # the further limits, by name
    released_by: str | None  # the fingerprint in the vectors' stamp, if they were given without their funnel
    inputs: list[Input]
    parts: dict[str, Part]
    measured_on: list[FigureSource]
    system: str | None = None  # the name, purpose and owner of what was assessed, as the user gave them
    purpose: str | None = None
    owner: str | None = None


class Audit(Findings):
    gate: Gate | None
    verdict: list[Line]
    record: Record | None = None

    @field_validator("raw", "released")
    @classmethod
    def _every_section_reads(cls, side: Measurements | None) -> Measurements | None:
        if side is not None:
            for section in SECTIONS:
                section.of(side)
        return side


def as_audit(metrics: object, where: object) -> Audit:
    try:
        return Audit.model_validate(upgrade_metrics(metrics))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "its content"
        raise DvpfError(f"{where} is not a whole audit: {place} is missing or wrong. Run the audit again.") from error


def read_audit(path: Path) -> Audit:
    """Read a metrics.json, or the folder that holds one."""
    file = path / METRICS if path.is_dir() else path
    return as_audit(read_json(file, METRICS_FORMAT), file)


def _of_group(line: Line, group: Group) -> Line:
    return line.replace(title=f"{group.capitalize()} people: {line.title[0].lower()}{line.title[1:]}")


def _lines(section: Section[Any], findings: Findings) -> Iterator[Line]:
    """Yield a section's lines, and say whom they are about where enrolled and later people may differ."""
    own = list(section.lines(section.results_in(findings)))
    if not (section.is_by_group and findings.data.enrolled_rows):
        yield from own
        return
    of_enrolled = section.lines(section.results_in(findings.enrolled)) if findings.enrolled else ()
    differing = {line.title: line for line in of_enrolled if line.topic == "hidden" or line not in own}
    yield from (_of_group(line, "enrolled") for line in differing.values())
    for line in own:
        yield _of_group(line, findings.data.group) if line.topic == "hidden" or line.title in differing else line


def verdict(findings: Findings) -> list[Line]:
    sections = sorted(SECTIONS, key=lambda section: section.line_order or section.order)
    lines = [line for section in sections for line in _lines(section, findings)]
    return sorted(lines, key=lambda line: get_args(Topic).index(line.topic))


def summary_rows(findings: Findings) -> list[list[str]]:
    """Return a header, and then one row for each headline figure."""
    is_decoded = findings.funnel is not None and findings.funnel.decoded_from is not None
    header = ["", *("decoded" if is_decoded and side == "released" else side for side in findings.sides), "chance"]
    groups = filter(None, (findings.enrolled, findings))
    return [
        header,
        *(row for group in groups for section in SECTIONS for row in section.rows(section.results_in(group))),
    ]
