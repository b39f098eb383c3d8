"""What a file in sections/ declares, and what its sentences and limits are given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, TypeAdapter

from dvpf.attacks.results import Check, Result
from dvpf.audit.evidence import Attribute, Side
from dvpf.audit.measurements import DataMetadata, FunnelMetadata, Line, OpenResult
from dvpf.audit.record import FigureSource

R = TypeVar("R")  # a section's result for one side
Other = TypeVar("Other")

ABOVE_CHANCE = Annotated[float, Field(ge=0, lt=1)]
SHARE = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class SectionResults(Generic[R]):
    """A section's results in a finished audit."""

    section: "Section[R]"
    measurements: Mapping[str, OpenResult]  # every section's, by side
    funnel: FunnelMetadata | None
    data: DataMetadata

    @cached_property
    def sides(self) -> dict[str, R]:
        """By "raw" and "released", as far as the audit has them."""
        return {name: self.section.of(side) for name, side in self.measurements.items()}

    @property
    def final(self) -> R:
        """Of the vectors that would leave the user's hands."""
        return list(self.sides.values())[-1]

    @property
    def before(self) -> R | None:
        """Of the raw rows, if their releases were measured too."""
        return self.sides["raw"] if len(self.sides) > 1 else None

    @property
    def width(self) -> int:
        """Of the vectors that would leave the user's hands."""
        return int(dict(list(self.measurements.values())[-1])["width"])

    @property
    def releases_are_alike(self) -> bool:
        """Whether a row is known to give the same vector every time."""
        return self.funnel is not None and not self.funnel.is_random

    def by(self, section: "Section[Other]") -> "SectionResults[Other]":
        return SectionResults(section, self.measurements, self.funnel, self.data)


@dataclass(frozen=True)
class Limit(Generic[R]):
    """A setting of a policy. Sections that name the same one are all held to it.

    Args:
        name: Its group and key in the file, such as "leakage.headline".
        kind: The type of its value.
        checks: Given the results and that value, it hands each figure to `attacks.judging`.
        covers: What the gate says that it did not cover, unless a limit with these words is set.
        has_anything_to_cover: If not, its words are left out.
    """

    name: str
    kind: object
    checks: Callable[[SectionResults[R], Any], Iterable[Check]]
    covers: str | None = None
    has_anything_to_cover: Callable[[SectionResults[R]], bool] = lambda found: True

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]

    @property
    def key(self) -> str:
        return self.name.partition(".")[2]


@dataclass(frozen=True, kw_only=True, eq=False)
class Section(Generic[R]):
    """One part of an audit.

    Args:
        name: That of its file, of its template in report/sections/, and of its key on each side of metrics.json.
        inside: Another section's name, to add keys to that one's result and a block to its part of the page.
        order: Its place among the sections.
        line_order: The place of its lines in their part of the verdict, if that is another.
        result: The type of what is under its key.
        unmeasured: What stands there if it did not run. With None, the key is left out.
        is_slow: Whether `--quick` skips it.
        applies: Whether a side has what it needs.
        measure: Its result for a side.
        measure_attribute: In place of `measure`, its result for each named attribute.
        lines: Its findings, for the verdict.
        rows: Its rows of the summary: a title, a figure for each side, and chance.
        measured_on: Its figures that are not fitted on the attack rows and scored on the test rows.
        limits: What a policy can demand of it.
        beyond_the_gate: What it measures that no limit covers.
    """

    name: str
    inside: str | None = None
    order: int
    line_order: int | None = None
    result: Any
    unmeasured: object = None
    is_slow: bool = False
    applies: Callable[[Side], bool] = lambda side: True
    measure: Callable[[Side], Result | Mapping[str, Result] | None] | None = None
    measure_attribute: Callable[[Attribute], Result] | None = None
    lines: Callable[[SectionResults[R]], Iterable[Line]] = lambda found: ()
    rows: Callable[[SectionResults[R]], Iterable[list[str]]] = lambda found: ()
    measured_on: Callable[[SectionResults[R]], Iterable[FigureSource]] = lambda found: ()
    limits: Sequence[Limit[R]] = ()
    beyond_the_gate: str | None = None

    @property
    def key(self) -> str:
        return self.inside or self.name

    @cached_property
    def _reader(self) -> TypeAdapter[R]:
        return TypeAdapter(self.result)

    def of(self, side: OpenResult) -> R:
        return self._reader.validate_python(getattr(side, self.key, self.unmeasured), from_attributes=True)

    def so_far(self, side: Side) -> R:
        """Its result on a side that is still being measured, for a later section to build on."""
        return self._reader.validate_python(side.measured.get(self.key, {}))
