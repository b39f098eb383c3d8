"""What an audit measures, as typed results. Their fields are the keys of metrics.json; see docs/audit.md.

A field with a default is left out of the file unless it was measured, and may be absent from an older file.
"""

from typing import Literal

from pydantic import JsonValue, field_validator

from dvpf.attacks.results import AsNumber, AttackResult, Headline, Linkage, RepeatedReleases, Result
from dvpf.audit.rates import FalseMatches, GroupErrors, VerificationRates

REPEATS = 10  # releases of each row, for the attacker that averages them
FURTHER_ROWS = ("unlabelled", "reference")  # the parts that some attackers learn from beside the attack rows
WITH_REFERENCE = "_with_reference"  # ends the name of an attacker that learnt from that part
NEIGHBOURS = 10
NEIGHBOURS_KEPT = f"{NEIGHBOURS} nearest neighbours kept"

ForeignKind = Literal["function", "onnx", "table"]
Group = Literal["enrolled", "later"]  # the rows of a gallery that the funnel was fitted on, or people it never saw


class Figure(Result):
    value: float
    unit: str
    kind: str
    note: str | None = None


class FunnelMetadata(Result, extra="allow"):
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
        """True unless the mechanism is known to give a row the same vector every time."""
        return self.release != "mean" or self.epsilon is not None


class Guesser(Result):
    """The classifier that labelled the audit's rows. Its accuracies are balanced ones."""

    attribute: str
    reference: str  # the rows that it learnt from
    chance: float
    accuracy: float  # on reference rows that it did not learn from
    least_accuracy: float  # on the audit's rows, by a cautious estimate; the intervals allow for this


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
    public_data: list[str] = []  # the built-in data sets that the figures were scored on, if on those alone
    other_columns: list[str] = []  # the label columns that were not named
    skipped_columns: dict[str, str] = {}  # those that may hold labels and were not attacked, each with the reason
    left_out_of_headline: dict[str, str] = {}  # the same, if no attribute was named and so every label was meant
    model_labelled: dict[str, Guesser] = {}  # by the name of the figures, such as "gender (model-labelled)"
    enrolled_rows: int = 0  # of a gallery, that the funnel was fitted on
    group: Group = "later"  # whom the test rows show
    attackers_lacked: list[Literal["own_rows", "weights"]] = []  # that a real attacker of enrolled rows may hold

    @property
    def learnt_from(self) -> list[str]:
        """The parts that attackers learnt from."""
        return [part for part in ("attack", *FURTHER_ROWS) if part in self.rows]


class _Epoch(Result):
    epoch: int
    alpha: float
    losses: dict[str, float | None]


class Training(Result):
    """The funnel's training, as its run folder recorded it."""

    history: list[dict[str, JsonValue]] | None
    candidates: list[dict[str, JsonValue]] | None
    chosen: int | None

    @field_validator("history")
    @classmethod
    def _can_be_drawn(cls, history: list[object] | None) -> list[object] | None:
        for epoch in history or ():
            _Epoch.model_validate(epoch)
        return history


class PartOfRows(AttackResult):
    rows: int


class Strangers(PartOfRows):
    told_by: Literal["identity", "similarity"]


class MostConfident(Result):
    share: float
    rows: int
    accuracy: float
    attacker: str


class Subgroup(PartOfRows):
    column: str
    name: str


class SmallSubgroup(Result):
    """One with too few test rows to be read, or only one class of the attribute among them."""

    column: str
    name: str
    rows: int


class CurvePoint(Result):
    share: float
    rows: int
    strongest: float


class SeveralPhotos(AttackResult):
    people: int
    mean_photos: float


class Template(SeveralPhotos):
    one_photo: float  # what the same attackers read from the first photo of the same people


class SecondData(PartOfRows):
    several_photos: SeveralPhotos | None
    template: Template | None = None


class ImpliedByUtility(AttackResult):
    information: Figure


class Leakage(Headline, extra="allow"):
    """One attribute's headline, and what the sections inside "leakage" add to it."""

    information: dict[str, Figure] = {}
    strangers: Strangers | None = None
    known_people: PartOfRows | None = None
    most_confident: MostConfident | None = None
    worst_subgroup: Subgroup | None = None  # of those with enough people
    subgroups: list[Subgroup] = []
    small_subgroups: list[SmallSubgroup] = []
    not_broken_down_by: list[str] = []  # label columns with too many classes
    as_number: AsNumber | None = None
    exact_values: Headline | None = None
    by_rows: list[CurvePoint] | None = None
    still_rising: bool = False
    several_photos: SeveralPhotos | None = None
    template: Template | None = None
    second_data: SecondData | None = None
    repeated_releases: RepeatedReleases | None = None
    implied_by_utility: ImpliedByUtility | None = None

    @property
    def above_median(self) -> AttackResult | None:
        return self.as_number.above_median if self.as_number else None

    def better_placed(self) -> dict[str, AttackResult]:
        """Return the scenarios that were measured, by what the attacker does."""
        second = self.second_data
        scenarios = {
            f"averaging {REPEATS} releases of each row": self.repeated_releases,
            "combining several photos of a person": self.several_photos,
            "holding a template pooled from a person's photos": self.template,
            "on the second data set": second,
            "combining several photos on the second data set": second and second.several_photos,
            "holding a pooled template on the second data set": second and second.template,
        }
        return {way: one for way, one in scenarios.items() if one}


class FalseMatchesByGroup(Result):
    """False matches among the test rows, which need no identities for this."""

    threshold: float
    set_on: Literal["verification", "test"]  # the rows on which that threshold gives `nominal_fmr`
    nominal_fmr: str
    overall: FalseMatches
    groups: dict[str, dict[str, FalseMatches]]


class TaskUtility(Result):
    column: str
    accuracy: float
    balanced_accuracy: float
    information: dict[str, Figure]
    interval: tuple[float, float] | None = None  # of the accuracy
    untested_classes: list[str] = []


class Similarity(Result):
    similarity_correlation: float
    neighbours_kept: float


class Utility(Result, extra="allow"):
    """What the sections inside "utility" measure."""

    task: TaskUtility | None = None
    similarity: Similarity | None = None
    verification: VerificationRates | None = None  # of all pairs of rows with identities
    protocol: VerificationRates | None = None  # of a standard list of pairs
    enrolled_pairs: VerificationRates | None = None  # of the rows that the funnel was fitted on
    false_matches: FalseMatchesByGroup | None = None
    groups_to_compare: dict[str, list[str] | None] = {}  # by column; None if it has too many classes
    unpaired_columns: list[str] = []  # those that were not named, and that the verification table does not have

    def scored_pairs(self) -> dict[str, VerificationRates]:
        """Return the sets of pairs, by the part of the rows that they were scored on."""
        every = {"verification": self.verification, "protocol": self.protocol, "enrolled_pairs": self.enrolled_pairs}
        return {key: scored for key, scored in every.items() if scored}

    def headlines(self, always_neighbours: bool = False) -> dict[str, float]:
        """Return the main figures by title, the most telling first. Neighbours stand in for want of better."""
        figures = {}
        for scored in self.scored_pairs().values():
            for fmr in scored.shown_rates:
                figures[f"TMR at FMR {fmr} ({scored.protocol})"] = scored.at_fmr[fmr].tmr or 0.0
            if search := scored.open_set:
                who = "enrolled people " if scored is self.enrolled_pairs else ""
                figures[f"{who}found by a search at {search.false_alarms:.0%} false alarms"] = search.identified
            if scored.folds:
                figures[f"{scored.folds}-fold accuracy ({scored.protocol})"] = scored.accuracy
        if self.task:
            figures[f"accuracy on {self.task.column}"] = self.task.accuracy
        if self.similarity and (always_neighbours or not figures):
            figures[NEIGHBOURS_KEPT] = self.similarity.neighbours_kept
        return figures

    def group_errors(self) -> dict[str, dict[str, GroupErrors]]:
        return (self.verification.groups if self.verification else None) or {}

    def group_false_matches(self) -> dict[str, dict[str, FalseMatches]]:
        return self.false_matches.groups if self.false_matches else {}


class Measurements(Result, extra="allow"):
    """The raw rows' results, or their releases'. A section that no other code reads keeps its own as a further key."""

    width: int
    blocks: int = 0  # if the vectors are blinded; their thresholds are then of the blinded score
    leakage: dict[str, Leakage]
    linkage: dict[str, Linkage] = {}  # by the identity column, if that was named as sensitive
    utility: Utility
    joint: dict[str, Headline] = {}
    other_attributes: dict[str, AttackResult] = {}

    @property
    def attacked(self) -> list[str]:
        """The columns that were named as sensitive."""
        return [*self.linkage, *self.leakage]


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
    enrolled: "Findings | None" = None  # the leakage of the enrolled rows, if the test rows are later people

    @property
    def groups(self) -> dict[Group, "Findings"]:
        """The findings for each group whose leakage was measured. With no label to attack there are none."""
        return {one.data.group: one for one in (self.enrolled, self) if one and one.final.attacked}

    def whose(self, subject: str) -> str:
        """Name a figure of leakage after its group, if there are two to tell apart."""
        return f"{subject}, {self.data.group} people" if self.data.enrolled_rows else subject

    @property
    def sides(self) -> dict[str, Measurements]:
        return {name: side for name, side in (("raw", self.raw), ("released", self.released)) if side}

    @property
    def final(self) -> Measurements:
        """The results for the released vectors, or for the raw ones if there are no releases."""
        return list(self.sides.values())[-1]

    @property
    def before(self) -> Measurements | None:
        """The results for the raw rows, if their releases were measured too."""
        return self.raw if self.released else None

    @property
    def releases_are_alike(self) -> bool:
        """Whether a row is known to give the same vector every time."""
        return self.funnel is not None and not self.funnel.is_random
