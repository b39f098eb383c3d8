"""The report's first page, shortened until it fits on one printed sheet with the lines for sign-off.

Whatever it shortens or leaves out is said there, and follows in full.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dvpf.audit.gate import gate_sentences
from dvpf.audit.results import Audit, Gate, summary_rows

# What a sheet of A4 or Letter holds in the style sheet's type, beside the headings and the sign-off.
_LINES = 55
_LINE_WIDTH = 146  # in lower-case letters
_PADDING = 0.5  # of an entry, in lines
_TABLE_ROW = 1.2
_WIDEST_WORD = 44
_WIDEST_TITLE = 110
_WORST_FIRST = ("failed", "clear", "undecided", "unknown", "some", "none", "passed")


@dataclass(frozen=True)
class _Room:
    """How many entries each list may have, and how wide the text of one may be."""

    checks: int
    findings: int
    warnings: int
    figures: int
    width: int


_ROOMS = (
    _Room(checks=30, findings=20, warnings=10, figures=20, width=2000),
    _Room(checks=12, findings=8, warnings=6, figures=10, width=2000),
    _Room(checks=8, findings=6, warnings=5, figures=8, width=2000),
    _Room(checks=5, findings=6, warnings=4, figures=8, width=520),
    _Room(checks=5, findings=5, warnings=4, figures=6, width=380),
    _Room(checks=4, findings=4, warnings=3, figures=6, width=330),
    _Room(checks=3, findings=4, warnings=3, figures=4, width=250),
    _Room(checks=2, findings=3, warnings=2, figures=4, width=200),
    _Room(checks=1, findings=3, warnings=1, figures=3, width=100),
)


@dataclass(frozen=True)
class Entry:
    level: str  # its class in the style sheet
    title: str
    text: str


@dataclass(frozen=True)
class Block:
    entries: list[Entry]
    left_out: int = 0


@dataclass(frozen=True)
class FirstPage:
    gate: Entry
    checks: Block
    figures: list[list[str]]  # a header, and then rows
    findings: Block
    costs: Block
    not_covered: Block  # by the gate; it is never cut
    not_hidden: Block
    warnings: Block
    is_shortened: bool = False


def _width(text: str) -> float:
    is_wide = (unicodedata.east_asian_width(letter) in "WF" or letter in "MWmw@%" for letter in text)
    return len(text) + sum(is_wide) + 0.4 * sum(map(str.isupper, text))


def without_middle(text: str, widest: float = 60) -> str:
    """Shorten a text in its middle, since long names differ at their ends as often as at their starts."""
    if _width(text) <= widest:
        return text
    kept = max(int(len(text) * widest / _width(text) / 2), 1)
    return f"{text[:kept]}…{text[-kept:]}"


def _with_short_names(text: str) -> str:
    return " ".join(without_middle(word, _WIDEST_WORD) for word in text.split(" "))


def _opening(text: str, widest: float) -> str:
    """Shorten a text to whole sentences where one fits, since half of one may say the opposite."""
    if _width(text) <= widest:
        return text
    ends = [stop.end() for stop in re.finditer(r"\. (?=[A-Z])", text) if _width(text[: stop.end()]) <= widest]
    return f"{text[: ends[-1]]}[…]" if ends else without_middle(text, widest)


def _gate_entry(gate: Gate | None) -> Entry:
    if gate is None:
        return Entry("no-gate", "No gate.", "No limit was set, so this audit neither passes nor fails.")
    title, sentences = gate_sentences(gate)
    counts = Counter(check.word for check in gate.checks)
    tally = ", ".join(f"{counts[word]} {word}" for word in ("failed", "undecided", "passed") if word in counts)
    return Entry(gate.word, title, f"Checks: {tally}." if tally else " ".join(sentences))


def _not_hidden(audit: Audit) -> Iterator[Entry]:
    text = "These figures are lower bounds. A better attacker, or one with more rows, may read more."
    yield Entry("limit", "Better attackers.", text)
    if audit.final.linkage:
        text = "A label that is kept still narrows down who it is. Among a few candidates, that may be enough."
        yield Entry("limit", "Small groups.", text)
    else:
        text = (
            "Vectors that keep identity cannot hide an attribute from someone who already has that person labelled, "
            "and they are still personal data."
        )
        yield Entry("limit", "Known people.", text)
    yield from _verdict_on(audit, "not_hidden")


def _verdict_on(audit: Audit, *topics: str) -> list[Entry]:
    return [Entry(line.level, line.title, line.text) for line in audit.verdict if line.topic in topics]


def _worst_first(entries: Sequence[Entry]) -> Block:
    rank = {level: number for number, level in enumerate(_WORST_FIRST)}
    return Block(sorted(entries, key=lambda entry: rank.get(entry.level, len(rank))))


def in_full(audit: Audit) -> FirstPage:
    checks = audit.gate.checks if audit.gate else []
    uncovered = "; ".join(audit.gate.not_covered if audit.gate else ())
    return FirstPage(
        gate=_gate_entry(audit.gate),
        checks=_worst_first([Entry(check.word, f"{check.word.capitalize()}:", f"{check}.") for check in checks]),
        figures=summary_rows(audit),
        findings=_worst_first(_verdict_on(audit, "hidden")),
        costs=Block(_verdict_on(audit, "cost", "who_pays")),
        not_covered=Block([Entry("limit", "Not covered by the gate:", f"{uncovered}.")] if uncovered else []),
        not_hidden=Block(list(_not_hidden(audit))),
        warnings=Block([Entry("warning", "Warning.", message) for message in audit.warnings]),
    )


def _cut(block: Block, widest: int, most: int | None = None) -> Block:
    entries = []
    for entry in block.entries[:most]:
        title = without_middle(_with_short_names(entry.title), _WIDEST_TITLE)
        entries.append(Entry(entry.level, title, _opening(_with_short_names(entry.text), widest)))
    return Block(entries, len(block.entries) - len(entries))


def _cut_figures(rows: list[list[str]], most: int) -> list[list[str]]:
    """Cut leakage and utility apart, so that the cost always stays. Only leakage has a figure for chance."""
    header, *figures = rows
    leakage = [row for row in figures if row[-1]]
    utility = [row for row in figures if not row[-1]]
    return [header, *([without_middle(title), *cells] for title, *cells in leakage[:most] + utility[:most])]


def _shortened(page: FirstPage, room: _Room) -> FirstPage:
    return replace(
        page,
        checks=_cut(page.checks, 2 * room.width, room.checks),  # a check is one long sentence
        figures=_cut_figures(page.figures, room.figures),
        findings=_cut(page.findings, room.width, room.findings),
        costs=_cut(page.costs, room.width),
        not_hidden=_cut(page.not_hidden, room.width),
        warnings=_cut(page.warnings, room.width, room.warnings),
    )


def _height(page: FirstPage) -> float:
    blocks = (page.checks, page.findings, page.costs, page.not_covered, page.not_hidden, page.warnings)
    entries = [page.gate, *(entry for block in blocks for entry in block.entries)]
    lines = sum(math.ceil((1.1 * _width(entry.title) + _width(entry.text)) / _LINE_WIDTH) for entry in entries)
    notices = sum(block.left_out > 0 for block in blocks)
    return lines + _PADDING * len(entries) + notices + _TABLE_ROW * len(page.figures)


def first_page(audit: Audit) -> FirstPage:
    whole = in_full(audit)
    pages = [_shortened(whole, room) for room in _ROOMS]
    page = next((page for page in pages if _height(page) <= _LINES), pages[-1])
    return replace(page, is_shortened=page != whole)
