"""What a section of the audit declares, what its sentences and limits are given, and the phrases they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from pydantic import TypeAdapter

from dvpf.attacks.results import Check, Result
from dvpf.audit.measurements import Findings, Leakage, Measurements

if TYPE_CHECKING:  # these load torch, which reading a stored audit does without
    from dvpf.attacks.base import Scores
    from dvpf.audit.vectors import AuditedVectors

R = TypeVar("R")  # a section's result for the raw rows, or for their releases
CLEAR_LEAK = 0.10  # above chance: from here the verdict says that an attribute can be read
ONE_ROW = "leakage from one row"
SCENARIOS = {  # by their keys in a policy and in metrics.json
    "strangers": "strangers alone",
    "worst_subgroup": "the worst subgroup",
    "several_photos": "several photos of a person",
    "repeated_releases": "repeated releases",
    "second_data": "other populations",
}

Level = Literal["none", "unknown", "some", "clear", "utility", "limit"]
Topic = Literal["hidden", "not_hidden", "cost", "who_pays"]  # in the verdict's order


class Line(Result):
    """A finding in the verdict."""

    level: Level
    topic: Topic = "hidden"
    title: str
    text: str


class FigureSource(Result):
    """The parts of the rows that some figures came from."""

    figures: str
    fitted_on: list[str]  # by attackers, classifiers or a threshold
    scored_on: str


@dataclass(frozen=True)
class SectionResults(Generic[R]):
    audit: Findings
    sides: dict[str, R]  # by "raw" and "released", as far as the audit has them
    final: R  # for the released vectors, or for the raw ones if there are no releases
    before: R | None  # for the raw rows, if their releases were measured too


@dataclass(frozen=True)
class Limit(Generic[R]):
    """A setting of a policy. Sections that name the same one are all held to it."""

    name: str  # its group and key in the file, such as "leakage.headline"
    kind: object  # the type of its value
    checks: Callable[[SectionResults[R], Any], Iterable[Check]]  # given that value, it judges each figure
    covers: str | None = None  # what the gate says that it did not cover, unless a limit with these words is set
    has_anything_to_cover: Callable[[Findings], bool] = lambda audit: True  # if not, its words are left out

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]

    @property
    def key(self) -> str:
        return self.name.partition(".")[2]


@dataclass(frozen=True, kw_only=True, eq=False)
class Section(Generic[R]):
    """One part of an audit: its measurement, its sentences and its limits.

    `measure` is given the vectors and the earlier sections' results, and returns what stands under its `key`. A section
    inside "leakage" has `measure_attribute` in its place. That is given the vectors, an attribute's name, the
    attackers' scores and the attribute's result so far, and returns that result with its own fields added.
    """

    name: str  # of its template in report/sections/, and of its key on each side of metrics.json
    order: int  # its place among the sections
    inside: Literal["leakage", "utility"] | None = None  # the section to whose result and part of the page it adds
    line_order: int | None = None  # the place of its lines in their part of the verdict, if that is another
    result: Any = Any  # its type, unless `Measurements` has a field for it
    is_slow: bool = False  # then --quick skips it
    is_by_group: bool = False  # then it is measured for enrolled and for later people, and its lines say for which
    applies: Callable[["AuditedVectors"], bool] = lambda vectors: True
    measure: Callable[["AuditedVectors", Measurements], R] | None = None
    measure_attribute: Callable[["AuditedVectors", str, "Scores", Leakage], Leakage] | None = None
    lines: Callable[[SectionResults[R]], Iterable[Line]] = lambda found: ()  # of the verdict
    rows: Callable[[SectionResults[R]], Iterable[list[str]]] = lambda found: ()  # of the summary: title, sides, chance
    # Its figures that are not fitted on the attack rows and scored on the test rows.
    measured_on: Callable[[SectionResults[R]], Iterable[FigureSource]] = lambda found: ()
    limits: Sequence[Limit[R]] = ()  # what a policy can demand of it
    beyond_the_gate: str | None = None  # what it measures that no limit covers

    @property
    def key(self) -> str:
        return self.inside or self.name

    def of(self, side: Measurements) -> R:
        """Return its result. One that `Measurements` has no field for is plain JSON in an audit that was stored."""
        return TypeAdapter(self.result).validate_python(getattr(side, self.key, None))

    def results_in(self, audit: Findings) -> SectionResults[R]:
        sides = {name: self.of(side) for name, side in audit.sides.items()}
        return SectionResults(audit, sides, self.of(audit.final), sides["raw"] if audit.before else None)


ByAttribute = SectionResults[dict[str, Leakage]]  # what "leakage" and the sections inside it are given


def are_released(vectors: "AuditedVectors") -> bool:
    return vectors.release is not None


def not_hidden(title: str, text: str) -> Line:
    return Line(level="limit", topic="not_hidden", title=title, text=text)


def one_in(rate: float) -> str:
    if rate <= 0:
        return "none"
    rounded = float(f"{1 / rate:.2g}")
    return f"1 in {rounded:,.0f}"


def with_raw(after: float | None, before: float | None) -> str:
    return f"{after or 0:.1%}" if before is None else f"{after or 0:.1%} (raw {before:.1%})"
