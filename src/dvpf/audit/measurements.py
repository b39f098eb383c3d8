"""The parts of metrics.json that belong to no one section."""

from typing import Literal

from pydantic import ConfigDict, JsonValue

from dvpf.attacks.results import Result
from dvpf.data.importers.protocols import TEMPLATE_PROTOCOL

Level = Literal["none", "unknown", "some", "clear", "utility", "limit"]
ForeignKind = Literal["function", "onnx", "table"]
Topic = Literal["hidden", "not_hidden", "cost", "who_pays"]  # in the verdict's order


class OpenResult(Result):
    """A result to which any section may add keys."""

    model_config = ConfigDict(extra="allow")


class Figure(Result):
    value: float
    unit: str
    kind: str
    note: str | None = None


class Line(Result):
    """A finding in the verdict."""

    level: Level
    topic: Topic | None = None
    title: str
    text: str


def not_hidden(title: str, text: str) -> Line:
    return Line(level="limit", topic="not_hidden", title=title, text=text)


class FunnelMetadata(OpenResult):
    """The mechanism that was audited. The further keys of one of our funnels are its provenance."""

    fingerprint: str
    latent_dim: int
    release: str  # "mean", "sample", or for finished rows "unknown"
    epsilon: float | None
    delta: float | None
    blocks: int = 0  # of a blinded release, which is not compared by cosine
    decoded_from: str | None = None  # if X̂ was audited: the funnel's fingerprint, while `fingerprint` is that of X̂
    kind: ForeignKind | None = None  # None for a funnel that dvpf trained
    name: str | None = None
    doubts: list[str] = []  # why its releases may not have been measured as they are

    @property
    def is_random(self) -> bool:
        """Unless it is known to give a row the same vector every time."""
        return self.release != "mean" or self.epsilon is not None


class DataMetadata(Result):
    names: dict[str, str]
    rows: dict[str, int]
    split: str
    labels_joined: list[str] = []  # empty if the labels were in the same table as the rows
    seen_in_training: dict[str, float] | None
    near_copies: float
    same_person: float
    people: dict[str, int] = {}  # by part; a row without an identity counts as one
    copies: dict[str, float] = {}  # by part: the share of rows that only repeat another
    other_columns: list[str] = []  # the label columns that were not named
    skipped_columns: dict[str, str] = {}  # those that may hold labels and were not attacked, each with the reason
    left_out_of_headline: dict[str, str] = {}  # the same, if no attribute was named and so every label was meant


class Training(Result):
    """As the run folder recorded it."""

    history: list[dict[str, JsonValue]] | None
    candidates: list[dict[str, JsonValue]] | None
    chosen: int | None


class OperatingPoint(Result):
    tmr: float | None
    threshold: float | None
    false_matches: int | None = None
    note: str | None = None
    interval: tuple[float, float] | None = None  # of the TMR


class Roc(Result):
    fmr: list[float]
    tmr: list[float]


class FalseMatches(Result):
    fmr: float
    fmr_interval: tuple[float, float] | None = None
    false_matches: int | None = None
    impostor_pairs: int | None = None
    people: int | None = None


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
    interval: tuple[float, float] | None = None
    people: int | None = None  # whom the probes show


class PairScores(Result):
    genuine_pairs: int
    impostor_pairs: int
    at_fmr: dict[str, OperatingPoint]
    eer: float
    accuracy: float
    roc: Roc
    people: int | None = None  # whom the genuine pairs show

    @property
    def usual_rate(self) -> str | None:
        """The false match rate that headlines use: 1e-3, unless there are too few pairs for it."""
        return next((fmr for fmr in ("1e-3", "1e-1") if self.at_fmr[fmr].tmr is not None), None)


class VerificationRates(PairScores):
    protocol: str
    rank_1: float | None = None
    open_set: OpenSet | None = None
    group_threshold: float | None = None  # the one at `usual_rate`
    groups: dict[str, dict[str, GroupErrors]] | None = None
    accuracy_std: float | None = None
    folds: int | None = None

    @property
    def compares_templates(self) -> bool:
        """Pooled photos score otherwise than single ones, so these thresholds do not hold for two photos."""
        return self.protocol == TEMPLATE_PROTOCOL
