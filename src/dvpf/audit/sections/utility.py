"""What the vectors are still good for, in one line and a few rows. The sections inside this one measure it."""

from collections.abc import Iterator

from dvpf.audit.measurements import Line, OpenResult
from dvpf.audit.section import Section, SectionResults
from dvpf.audit.sections import similarity, task, verification
from dvpf.audit.sections.fairness import Fairness
from dvpf.audit.sections.similarity import Similarities
from dvpf.audit.sections.task import Task


class Utility(OpenResult, Fairness, Similarities, Task):
    """The keys that the sections inside this one add."""

    def headlines(self) -> dict[str, float]:
        """The main figures, by title. Neighbours stand in where nothing better was measured."""
        return verification.headlines(self) | task.headlines(self) or similarity.headlines(self)


def _lines(found: SectionResults[Utility]) -> Iterator[Line]:
    sentences = [*verification.sentences(found.final, found.before), *task.sentences(found.final, found.before)]
    if text := " ".join(sentences or similarity.sentences(found.final)):
        title = "What it costs." if found.before else "What these vectors can do."
        yield Line(level="utility", topic="cost", title=title, text=text)


def _rows(found: SectionResults[Utility]) -> Iterator[list[str]]:
    both = [side.headlines() for side in found.sides.values()]
    for title in both[-1]:
        digits = 2 if "-fold" in title else 1
        yield [title, *(f"{one[title]:.{digits}%}" if title in one else "" for one in both), ""]


SECTION = Section[Utility](name="utility", order=120, result=Utility, unmeasured={}, lines=_lines, rows=_rows)
