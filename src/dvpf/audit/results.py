"""An audit's results. Their fields are the keys of metrics.json, and docs/audit.md describes them.

A field with a default is left out of the file unless it was measured, and may be absent from an older file.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from dvpf.data.atomic import read_json
from dvpf.errors import DvpfError

METRICS = "metrics.json"
METRICS_FORMAT = 1


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    def measured(self) -> dict[str, Any]:
        """The fields that were set, to build a fuller result from."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class Figure(Result):
    value: float
    unit: str
    kind: str
    note: str | None = None


class Reading(Result):
    """The best balanced accuracy among some attackers."""

    strongest: float
    strongest_attacker: str
    chance: float
    at_most: float | None = None  # the highest score of these attackers that the test rows cannot rule out

    @property
    def excess(self) -> float:
        return self.strongest - self.chance


class SeveralPhotos(Reading):
    people: int
    mean_photos: float


class SecondData(Reading):
    rows: int
    several_photos: SeveralPhotos | None


class RepeatedReleases(Reading):
    releases: int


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


class WorstClass(Result):
    """The class that an attacker best tells from the rest."""

    name: str
    guessed_as: str  # another class, if the attack and test rows name it differently
    attacker: str
    recall: float
    false_positive_rate: float
    advantage_at_least: float  # recall minus false positive rate, allowing for chance and for having picked the worst


class AsNumber(Result):
    attacker: str
    mean_absolute_error: float
    error_of_guessing: float  # of always answering the median
    r_squared: float
    above_median: Reading


class CurvePoint(Result):
    share: float
    rows: int
    strongest: float


class AttackerScore(Result):
    accuracy: float
    balanced_accuracy: float
    interval: tuple[float, float]
    recall: dict[str, float | None]


class Headline(Reading):
    interval: tuple[float, float]
    majority_share: float
    classes: list[str]
    attackers: dict[str, AttackerScore]
    confusion: list[list[int]] | None = None
    recall_at_1_percent_fpr: dict[str, float | None] | None = None
    worst_class: WorstClass | None = None
    below_chance: float | None = None  # an attacker's score, if it is too low to be luck
    unseen_classes: list[str] = []  # among the test rows, and not among the attack rows
    thin_classes: list[str] = []  # with too few people on one side to judge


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


class LinkerScore(Result):
    tmr: float
    interval: tuple[float, float]
    rank_1: float


class Linkage(Reading):
    """Among people whom the attacker never saw. `strongest` is the best linker's TMR, and `chance` its FMR."""

    interval: tuple[float, float]
    rank_1: float  # the best of any linker, in a gallery of `people`
    people: int
    genuine_pairs: int
    impostor_pairs: int
    linkers: dict[str, LinkerScore]
    learnt_from_identities: bool
    repeated_releases: RepeatedReleases | None = None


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


class Check(Result):
    subject: str
    outcome: Literal["passed", "over", "undecided"]
    reason: str

    def __str__(self) -> str:
        return f"{self.subject} {self.reason}"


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
