"""Whose leakage was measured, and by which labels: enrolled and later people, guessed labels, or nobody's."""

from collections.abc import Iterator
from typing import Any

from dvpf.audit.measurements import Findings
from dvpf.audit.preconditions import HOW_TO_MEASURE, about_attackers_of_enrolled, missing_groups
from dvpf.audit.section import FigureSource, Line, Section, SectionResults, not_hidden


def _unknown(title: str, text: str) -> Line:
    return Line(level="unknown", title=title, text=text)


def _about_enrolled(audit: Findings) -> Iterator[Line]:
    if unmet := list(about_attackers_of_enrolled(audit)):
        findings = ", and ".join(one.finding for one in unmet)
        text = f"{findings.capitalize()}. To measure more, {'; '.join(one.remedy for one in unmet)}."
        yield _unknown("The figures for enrolled people may be too low.", text)
    text = (
        f"The funnel was fitted on {audit.data.enrolled_rows:,} enrolled rows, of which {audit.data.rows['test']:,} "
        "were attacked. Their figures hold for those very rows, and not for a new photo of the same person."
    )
    yield not_hidden("Enrolled people.", text)


def _lines(found: SectionResults[Any]) -> Iterator[Line]:
    audit = found.audit
    if not audit.groups:
        text = f"Nothing here shows that anything is hidden. To measure it, {HOW_TO_MEASURE}."
        yield _unknown("Leakage was not measured.", text)
        return
    for group, remedy in missing_groups(audit).items():
        text = f"The funnel was fitted on a gallery's rows, and treats later people otherwise. To measure it, {remedy}."
        yield _unknown(f"Leakage was not measured for {group} people.", text)
    if "enrolled" in audit.groups:
        yield from _about_enrolled(audit.groups["enrolled"])


def _measured_on(found: SectionResults[Any]) -> Iterator[FigureSource]:
    if enrolled := found.audit.enrolled:
        fitted_on = [*enrolled.data.learnt_from, "enrolled"]
        yield FigureSource(figures="Leakage of the enrolled rows", fitted_on=fitted_on, scored_on="enrolled")


COVERAGE = Section[Any](name="coverage", order=25, lines=_lines, measured_on=_measured_on)
