"""A whole audit as metrics.json holds it. Reading one this way needs none of the code that measures."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, JsonValue, ValidationError

from dvpf.attacks.results import Check, Result, Word
from dvpf.audit.measurements import Findings
from dvpf.audit.section import FigureSource, Line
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


class StoredAudit(Findings):
    gate: Gate | None
    verdict: list[Line]
    record: Record | None = None

    @classmethod
    def of(cls, metrics: object, where: object) -> Self:
        try:
            return cls.model_validate(upgrade_metrics(metrics))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"])) or "its content"
            problem = f"{where} is not a whole audit: {place} is missing or wrong. Run the audit again."
            raise DvpfError(problem) from error

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a metrics.json, or the folder that holds one."""
        file = path / METRICS if path.is_dir() else path
        return cls.of(read_json(file, METRICS_FORMAT), file)
