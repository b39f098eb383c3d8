"""An audit's result in plain words and in a few rows: the same for the terminal, the page, the file and the card."""

from typing import get_args

from dvpf.audit.catalogue import SECTIONS
from dvpf.audit.metadata import Line, Topic
from dvpf.audit.results import Findings


def verdict(findings: Findings) -> list[Line]:
    sections = sorted(SECTIONS, key=lambda section: section.line_order or section.order)
    lines = [line for section in sections for line in section.lines(findings.by(section))]
    return sorted(lines, key=lambda line: get_args(Topic).index(line.topic or "hidden"))


def summary_rows(findings: Findings) -> list[list[str]]:
    """A header, then one row per headline figure."""
    is_decoded = findings.funnel is not None and findings.funnel.decoded_from is not None
    header = ["", *("decoded" if is_decoded and side == "released" else side for side in findings.sides), "chance"]
    return [header, *(row for section in SECTIONS for row in section.rows(findings.by(section)))]
