"""What attacks find. The fields are keys of metrics.json, so one with a default may be absent from an older file."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    def measured(self) -> dict[str, Any]:
        """Return the fields that were set, to build a fuller result from."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.measured(), **changes})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class WorstClass(Result):
    """The class that an attacker best tells from the rest."""

    name: str
    guessed_as: str  # another class, if the attack and test rows name it differently
    attacker: str
    recall: float
    false_positive_rate: float
    advantage_at_least: float  # recall minus false positive rate, allowing for chance and for having picked the worst
    advantage_at_most: float | None = None  # by true labels, if these are model-labelled


class AttackResult(Result):
    """The best balanced accuracy among some attackers, and what a limit on it has to know."""

    strongest: float
    strongest_attacker: str
    chance: float
    at_most: float = 1.0  # the highest score of these attackers that the test rows cannot rule out
    at_least: float = 0.0  # the lowest, allowing for having picked the best attacker
    attack_rows: int | None = None  # if some lack the label
    test_rows: int | None = None
    test_people: int | None = None
    unlabelled_rows: int = 0  # test rows that were left out
    worst_class: WorstClass | None = None
    below_chance: float | None = None  # an attacker's score, if it is too low to be luck
    misnamed_classes: list[str] = []  # that an attacker takes for another class more than that class itself
    unseen_classes: list[str] = []  # among the test rows, and not among the attack rows
    thin_classes: list[str] = []  # with too few people on one side to judge
    people_lacking: dict[str, int] = {}  # in those classes, by "attack" and "test"
    is_model_labelled: bool = False  # then `strongest` is against guessed labels, and the bounds allow for that

    @property
    def excess(self) -> float:
        return self.strongest - self.chance

    @property
    def is_above_chance(self) -> bool:
        """Whether the score beats chance by more than luck would give the best of many attackers."""
        return self.at_least > self.chance

    def without_details(self) -> dict[str, Any]:
        """Return the fields of `AttackResult` alone, without those that a subclass adds."""
        return {name: getattr(self, name) for name in AttackResult.model_fields}


class RepeatedReleases(AttackResult):
    releases: int


class AsNumber(Result):
    attacker: str
    mean_absolute_error: float
    error_of_guessing: float  # of always answering the median
    r_squared: float
    above_median: AttackResult


class AttackerScore(Result):
    accuracy: float
    balanced_accuracy: float
    interval: tuple[float, float]
    recall: dict[str, float | None]


class Headline(AttackResult):
    interval: tuple[float, float]
    majority_share: float
    classes: list[str]
    attackers: dict[str, AttackerScore]
    confusion: list[list[int]] | None = None
    recall_at_1_percent_fpr: dict[str, float | None] | None = None


class LinkerScore(Result):
    tmr: float
    interval: tuple[float, float]
    rank_1: float


class Linkage(AttackResult):
    """How well unseen people are linked. `strongest` is the best linker's TMR, and `chance` its FMR."""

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
