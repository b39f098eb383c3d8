"""Their fields are keys of metrics.json."""

from typing import Literal

from dvpf.attacks.results import Result
from dvpf.data.importers.protocols import TEMPLATE_PROTOCOL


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


class Verification(PairScores):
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
