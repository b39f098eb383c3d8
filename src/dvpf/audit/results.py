"""A whole audit, as metrics.json holds it. docs/audit.md describes the keys.

A field with a default is left out of the file unless it was measured, and may be absent from an older file.
"""

from pathlib import Path
from typing import Self, get_args

from pydantic import ValidationError, model_validator

from dvpf.attacks.results import Check, Linkage, Result, Word
from dvpf.audit.catalogue import SECTIONS
from dvpf.audit.measurements import DataMetadata, FunnelMetadata, Line, OpenResult, Topic, Training
from dvpf.audit.record import Record
from dvpf.audit.section import R, Section, SectionResults
from dvpf.audit.sections.leakage import Leakage
from dvpf.audit.sections.utility import Utility
from dvpf.data.atomic import read_json
from dvpf.errors import DvpfError

METRICS = "metrics.json"
METRICS_FORMAT = 1


class Measurements(OpenResult):
    """Of the raw rows, or of their releases: each section's result under its key, to be read by `Section.of`.

    The fields are only those that the rest of the package reads too.
    """

    width: int
    blocks: int = 0  # if the vectors are blinded; their thresholds are then of the blinded score
    leakage: dict[str, Leakage]
    linkage: dict[str, Linkage] = {}  # by the identity column, if that was named as sensitive
    utility: Utility

    @property
    def attacked(self) -> list[str]:
        """The columns that were named as sensitive."""
        return [*self.linkage, *self.leakage]

    @model_validator(mode="after")
    def _every_section_reads(self) -> Self:
        for section in SECTIONS:
            section.of(self)
        return self


class Findings(Result):
    """Everything that was measured, before it is judged."""

    format_version: int
    funnel: FunnelMetadata | None
    data: DataMetadata
    warnings: list[str]
    shortcuts: list[str]
    raw: Measurements | None
    released: Measurements | None
    training: Training | None

    @property
    def sides(self) -> dict[str, Measurements]:
        return {name: side for name, side in (("raw", self.raw), ("released", self.released)) if side}

    @property
    def final(self) -> Measurements:
        """The vectors that would leave the user's hands."""
        return list(self.sides.values())[-1]

    @property
    def before(self) -> Measurements | None:
        return self.raw if self.released else None

    def by(self, section: Section[R]) -> SectionResults[R]:
        return SectionResults(section, self.sides, self.funnel, self.data)


class Gate(Result):
    limit: float | None
    passed: bool
    over: list[str]
    undecided: list[str]
    checks: list[Check] = []
    not_covered: list[str] = []
    outcome: Word | None = None  # an older file lacks it, so read `word`

    @property
    def word(self) -> Word:
        return "passed" if self.passed else "failed" if self.over else "undecided"


class Audit(Findings):
    gate: Gate | None
    verdict: list[Line]
    record: Record | None = None


def as_audit(metrics: object, where: object) -> Audit:
    try:
        return Audit.model_validate(metrics)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "its content"
        raise DvpfError(f"{where} is not a whole audit: {place} is missing or wrong. Run the audit again.") from error


def read_audit(path: Path) -> Audit:
    """`path` is a metrics.json, or the folder that holds one."""
    file = path / METRICS if path.is_dir() else path
    return as_audit(read_json(file, METRICS_FORMAT), file)


def verdict(findings: Findings) -> list[Line]:
    sections = sorted(SECTIONS, key=lambda section: section.line_order or section.order)
    lines = [line for section in sections for line in section.lines(findings.by(section))]
    return sorted(lines, key=lambda line: get_args(Topic).index(line.topic or "hidden"))


def summary_rows(findings: Findings) -> list[list[str]]:
    """A header, then one row per headline figure."""
    is_decoded = findings.funnel is not None and findings.funnel.decoded_from is not None
    header = ["", *("decoded" if is_decoded and side == "released" else side for side in findings.sides), "chance"]
    return [header, *(row for section in SECTIONS for row in section.rows(findings.by(section)))]
