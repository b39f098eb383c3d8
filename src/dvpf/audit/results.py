"""An audit's results. Their fields are the keys of metrics.json, and docs/audit.md describes them.

A field with a default is left out of the file unless it was measured, and may be absent from an older file.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, ValidationError

from dvpf.attacks.results import (
    AsNumber,
    Check,
    Headline,
    Linkage,
    Reading,
    RepeatedReleases,
    Result,
)
from dvpf.data.atomic import read_json
from dvpf.errors import DvpfError

METRICS = "metrics.json"
METRICS_FORMAT = 1


class Figure(Result):
    value: float
    unit: str
    kind: str
    note: str | None = None


class SeveralPhotos(Reading):
    people: int
    mean_photos: float


class SecondData(Reading):
    rows: int
    several_photos: SeveralPhotos | None


class ImpliedByUtility(Reading):
    information: Figure


class PartOfRows(Reading):
    rows: int


class Strangers(PartOfRows):
    told_by: Literal["identity", "similarity"]


class Subgroup(PartOfRows):
    column: str
    name: str


class MostConfident(Result):
    share: float
    rows: int
    accuracy: float
    attacker: str


class CurvePoint(Result):
    share: float
    rows: int
    strongest: float


class Leakage(Headline):
    information: dict[str, Figure]
    strangers: Strangers | None = None
    known_people: PartOfRows | None = None
    most_confident: MostConfident | None = None
    worst_subgroup: Subgroup | None = None
    as_number: AsNumber | None = None
    exact_values: Headline | None = None
    by_rows: list[CurvePoint] | None = None
    still_rising: bool = False
    several_photos: SeveralPhotos | None = None
    second_data: SecondData | None = None
    implied_by_utility: ImpliedByUtility | None = None
    repeated_releases: RepeatedReleases | None = None

    def better_placed(self) -> dict[str, Reading]:
        """The readings that are reported apart from the headline, by what the attacker does."""
        second = self.second_data
        readings = {
            "averaging 10 releases of each row": self.repeated_releases,
            "combining several photos of a person": self.several_photos,
            "on the second data set": second,
            "combining several photos on the second data set": second and second.several_photos,
        }
        return {name: reading for name, reading in readings.items() if reading}


class OperatingPoint(Result):
    tmr: float | None
    threshold: float | None
    false_matches: int | None = None
    note: str | None = None


class Roc(Result):
    fmr: list[float]
    tmr: list[float]


class FalseMatches(Result):
    fmr: float
    fmr_interval: tuple[float, float] | None = None
    false_matches: int | None = None
    impostor_pairs: int | None = None


class GroupErrors(FalseMatches):
    fnmr: float
    genuine_pairs: int
    fnmr_interval: tuple[float, float] | None = None
    false_rejects: int | None = None


class FalseMatchesByGroup(Result):
    """Among the test rows, which need no identities for this."""

    threshold: float
    set_on: Literal["verification", "test"]  # the rows on which that threshold gives `nominal_fmr`
    nominal_fmr: str
    overall: FalseMatches
    groups: dict[str, dict[str, FalseMatches]]


class OpenSet(Result):
    identified: float
    false_alarms: float
    threshold: float
    gallery: int
    probes: int


class PairScores(Result):
    genuine_pairs: int
    impostor_pairs: int
    at_fmr: dict[str, OperatingPoint]
    eer: float
    accuracy: float
    roc: Roc

    @property
    def usual_rate(self) -> str | None:
        """The false match rate that headlines use: 1e-3, unless there are too few pairs for it."""
        return next((fmr for fmr in ("1e-3", "1e-1") if self.at_fmr[fmr].tmr is not None), None)


class Verification(PairScores):
    protocol: str
    rank_1: float | None = None
    open_set: OpenSet | None = None
    group_threshold: float | None = None  # the one at `usual_rate`
    groups: dict[str, dict[str, GroupErrors]] | None = None
    accuracy_std: float | None = None
    folds: int | None = None


class TaskUtility(Result):
    column: str
    accuracy: float
    balanced_accuracy: float
    information: dict[str, Figure]


class Similarity(Result):
    similarity_correlation: float
    neighbours_kept: float


class Utility(Result):
    verification: Verification | None = None
    protocol: Verification | None = None
    task: TaskUtility | None = None
    similarity: Similarity | None = None
    false_matches: FalseMatchesByGroup | None = None

    def group_errors(self) -> dict[str, dict[str, GroupErrors]]:
        return (self.verification.groups if self.verification else None) or {}

    def scored_pairs(self) -> dict[str, Verification]:
        both = {"verification": self.verification, "protocol": self.protocol}
        return {key: scored for key, scored in both.items() if scored}


class Inversion(Result):
    known_pairs: int
    cosine_to_input: float
    tmr_against_raw: float | None
    fmr: str | None = None


class Measurements(Result):
    """Of one representation: the raw rows, or their releases."""

    width: int
    leakage: dict[str, Leakage]
    linkage: dict[str, Linkage] = {}  # by the identity column, if that was named as sensitive
    joint: dict[str, Headline] = {}
    other_attributes: dict[str, Reading]
    utility: Utility
    complexity: Figure | None = None
    inversion: Inversion | None = None


class FunnelFacts(Result):
    model_config = ConfigDict(extra="allow")  # the funnel's provenance

    fingerprint: str
    latent_dim: int
    release: str
    epsilon: float | None
    delta: float | None
    decoded_from: str | None = None  # if X̂ was audited: the funnel's fingerprint, while `fingerprint` is that of X̂

    @property
    def is_random(self) -> bool:
        return self.release == "sample" or self.epsilon is not None


class DataFacts(Result):
    names: dict[str, str]
    rows: dict[str, int]
    split: str
    labels_joined: list[str] = []  # empty if the labels were in the same table as the rows
    seen_in_training: dict[str, float] | None
    near_copies: float
    same_person: float


class Training(Result):
    history: list[dict[str, Any]] | None
    candidates: list[dict[str, Any]] | None
    chosen: int | None


class Findings(Result):
    """Everything that was measured, before it is judged."""

    format_version: int
    funnel: FunnelFacts | None
    data: DataFacts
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


class Gate(Result):
    limit: float | None
    passed: bool
    over: list[str]
    undecided: list[str]
    checks: list[Check] = []
    not_covered: list[str] = []


class Line(Result):
    level: Literal["none", "unknown", "some", "clear", "utility", "limit"]
    topic: Literal["hidden", "not_hidden", "cost", "who_pays"] | None = None
    title: str
    text: str


class Audit(Findings):
    gate: Gate | None
    verdict: list[Line]


def read_audit(path: Path) -> Audit:
    """`path` is a metrics.json, or the folder that holds one."""
    file = path / METRICS if path.is_dir() else path
    try:
        return Audit.model_validate(read_json(file, METRICS_FORMAT))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise DvpfError(f"{file} is not a whole audit: {place} is missing or wrong. Run the audit again.") from error
