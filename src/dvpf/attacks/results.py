"""What attacks find. The fields are keys of metrics.json, so one with a default may be absent from an older file."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    def measured(self) -> dict[str, Any]:
        """The fields that were set, to build a fuller result from."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def but(self, **changes: Any) -> Self:
        return type(self)(**{**self.measured(), **changes})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class Reading(Result):
    """The best balanced accuracy among some attackers."""

    strongest: float
    strongest_attacker: str
    chance: float
    at_most: float | None = None  # the highest score of these attackers that the test rows cannot rule out

    @property
    def excess(self) -> float:
        return self.strongest - self.chance


class RepeatedReleases(Reading):
    releases: int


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


Word = Literal["passed", "failed", "undecided"]


class Check(Result):
    subject: str
    outcome: Literal["passed", "over", "undecided"]
    reason: str
    remedy: str | None = None  # what would decide an undecided check, as an instruction

    @property
    def word(self) -> Word:
        """The outcome as a reader is told it."""
        return "failed" if self.outcome == "over" else self.outcome

    def __str__(self) -> str:
        return f"{self.subject} {self.reason}" + (f": {self.remedy}" if self.remedy else "")
