"""An audit whose sections can all be read, and its verdict, which the terminal, the page and the card share."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import field_validator

from dvpf.audit.measurements import Findings, Group, Measurements
from dvpf.audit.section import Line, Section, Topic
from dvpf.audit.sections import SECTIONS
from dvpf.audit.stored import StoredAudit


class Audit(StoredAudit):
    @field_validator("raw", "released")
    @classmethod
    def _every_section_reads(cls, side: Measurements | None) -> Measurements | None:
        if side is not None:
            for section in SECTIONS:
                section.of(side)
        return side


def _of_group(line: Line, group: Group) -> Line:
    return line.replace(title=f"{group.capitalize()} people: {line.title[0].lower()}{line.title[1:]}")


def _lines(section: Section[Any], findings: Findings) -> Iterator[Line]:
    """Yield a section's lines, and say whom they are about where enrolled and later people may differ."""
    own = list(section.lines(section.results_in(findings)))
    if not (section.is_by_group and findings.data.enrolled_rows):
        yield from own
        return
    of_enrolled = section.lines(section.results_in(findings.enrolled)) if findings.enrolled else ()
    differing = {line.title: line for line in of_enrolled if line.topic == "hidden" or line not in own}
    yield from (_of_group(line, "enrolled") for line in differing.values())
    for line in own:
        yield _of_group(line, findings.data.group) if line.topic == "hidden" or line.title in differing else line


def verdict(findings: Findings) -> list[Line]:
    sections = sorted(SECTIONS, key=lambda section: section.line_order or section.order)
    lines = [line for section in sections for line in _lines(section, findings)]
    return sorted(lines, key=lambda line: get_args(Topic).index(line.topic))


def summary_rows(findings: Findings) -> list[list[str]]:
    """Return a header, and then one row for each headline figure."""
    is_decoded = findings.funnel is not None and findings.funnel.decoded_from is not None
    header = ["", *("decoded" if is_decoded and side == "released" else side for side in findings.sides), "chance"]
    groups = filter(None, (findings.enrolled, findings))
    return [
        header,
        *(row for group in groups for section in SECTIONS for row in section.rows(section.results_in(group))),
    ]
