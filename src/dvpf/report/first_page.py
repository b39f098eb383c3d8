"""The report's first sheet, shortened until it fits on one printed page with the lines for sign-off.

Whatever it shortens or leaves out is said there, and follows in full.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from dvpf.attacks.results import Word
from dvpf.audit.gate import gate_sentences
from dvpf.audit.results import Audit
from dvpf.audit.stored import Gate
from dvpf.report import sheet_figures, sheet_words
from dvpf.report.sheet_figures import Reading, Use, plainly
from dvpf.report.sheet_words import SENTENCE_END, Entry
from dvpf.report.text import printed_width, without_middle

T = TypeVar("T")

# What a sheet of A4 or Letter holds in the style sheet's type, beside the headings and the sign-off.
_LINES = 54
_LINE_WIDTH = 138  # in lower-case letters
_PADDING = 0.3  # of an entry or a table's row, in lines
_TITLES_IN_TABLES = 0.65  # their share of a line
_CONCLUSION_SIZE = 1.2
_WIDEST_WORD = 44
_WIDEST_TITLE = 130
_WORST_FIRST: tuple[Word, ...] = ("failed", "undecided", "passed")


@dataclass(frozen=True)
class _Room:
    """How many entries each list may have, and how wide the text of one may be. Warnings give way last."""

    checks: int
    warnings: int
    readings: int
    uses: int
    width: int
    has_peaks: bool = True


_ROOMS = (
    _Room(checks=30, warnings=12, readings=20, uses=12, width=2000),
    _Room(checks=6, warnings=12, readings=12, uses=6, width=600),
    _Room(checks=3, warnings=10, readings=8, uses=4, width=600),
    _Room(checks=3, warnings=8, readings=8, uses=4, width=600, has_peaks=False),
    _Room(checks=2, warnings=8, readings=6, uses=2, width=450, has_peaks=False),
    _Room(checks=1, warnings=6, readings=6, uses=2, width=290, has_peaks=False),
    _Room(checks=1, warnings=4, readings=3, uses=2, width=200, has_peaks=False),
    _Room(checks=1, warnings=2, readings=2, uses=1, width=130, has_peaks=False),
    _Room(checks=1, warnings=1, readings=1, uses=1, width=100, has_peaks=False),
)


@dataclass(frozen=True)
class Block(Generic[T]):
    entries: list[T]
    left_out: int = 0


@dataclass(frozen=True)
class FirstPage:
    system: list[Entry]  # an entry without text is a blank to fill in
    about: list[Entry]
    findings: list[Entry]
    readings: Block[Reading]
    uses: Block[Use]
    who_pays: list[Entry]
    warnings: Block[Entry]
    limits: list[Entry]
    gate: Entry
    checks: Block[Entry]
    conclusion: str
    is_shortened: bool = False


def _with_short_names(text: str) -> str:
    return " ".join(without_middle(word, _WIDEST_WORD) for word in text.split(" "))


def _opening(text: str, widest: float) -> str:
    """Shorten a text to whole sentences where one fits, since half of one may say the opposite."""
    if printed_width(text) <= widest:
        return text
    ends = [stop.end() for stop in SENTENCE_END.finditer(text) if printed_width(text[: stop.end()]) <= widest]
    return f"{text[: ends[-1]]}[…]" if ends else without_middle(text, widest)


def _gate_entry(gate: Gate | None) -> Entry:
    if gate is None:
        return Entry("limit", "No pass mark.", "No limit was set, so this audit neither passes nor fails.")
    counts = Counter(check.word for check in gate.checks)
    tally = ", ".join(f"{counts[word]} {word}" for word in _WORST_FIRST if word in counts)
    title, sentences = gate_sentences(gate.replace(not_covered=[]))
    text = f"A gate is a set of pass marks. Checks: {tally}." if tally else " ".join(sentences)
    return Entry(gate.word, title, text + (f" Not covered: {'; '.join(gate.not_covered)}." if gate.not_covered else ""))


def _clear_leaks(audit: Audit) -> list[Entry]:
    """Return them as one entry. Milder verdicts are left to the table, since its cautious end may not be mild."""
    titles = [line.title for line in audit.verdict if line.level == "clear"]
    return [Entry("clear", "", plainly(" ".join(titles), audit))] if titles else []


def _who_pays(audit: Audit) -> list[Entry]:
    return [Entry("about", one.title, plainly(one.text, audit)) for one in audit.verdict if one.topic == "who_pays"]


def _whole(audit: Audit) -> FirstPage:
    named = {"System": "system", "Purpose": "purpose", "Responsible": "owner"}
    checks = sorted(audit.gate.checks if audit.gate else [], key=lambda check: _WORST_FIRST.index(check.word))
    return FirstPage(
        system=[
            Entry("", title, " ".join((getattr(audit.record, key, "") or "").split())) for title, key in named.items()
        ],
        about=list(sheet_words.about(audit)),
        findings=_clear_leaks(audit),
        readings=Block(list(sheet_figures.readings(audit))),
        uses=Block(list(sheet_figures.uses(audit))),
        who_pays=_who_pays(audit),
        warnings=Block(list(sheet_words.warnings(audit))),
        limits=list(sheet_words.limits(audit)),
        gate=_gate_entry(audit.gate),
        checks=Block([Entry(one.word, f"{one.word.capitalize()}:", f"{one.subject} {one.reason}.") for one in checks]),
        conclusion=sheet_figures.conclusion(audit),
    )


def _title(text: str) -> str:
    return without_middle(_with_short_names(text), _WIDEST_TITLE)


def _cut(block: Block[T], most: int, shorten: Callable[[T], T], rank: Callable[[T], float] = lambda _: 0) -> Block[T]:
    """Keep the entries of the lowest rank, in their order."""
    entries = block.entries
    kept = sorted(sorted(range(len(entries)), key=lambda place: rank(entries[place]))[:most])
    return Block([shorten(entries[place]) for place in kept], len(entries) - len(kept))


def _shortened(page: FirstPage, room: _Room) -> FirstPage:
    def short(entry: Entry, widest: float = room.width) -> Entry:
        return Entry(entry.level, _title(entry.title), _opening(_with_short_names(entry.text), widest))

    def short_reading(one: Reading) -> Reading:
        return replace(one, title=_title(one.title), peaks=_with_short_names(one.peaks) * room.has_peaks)

    def short_use(one: Use) -> Use:
        return replace(one, title=_title(one.title))

    return replace(
        page,
        system=[short(entry, min(room.width, 2 * _LINE_WIDTH)) for entry in page.system],
        about=[short(entry, max(room.width, 4 * _LINE_WIDTH)) for entry in page.about],
        findings=list(map(short, page.findings)),
        readings=_cut(page.readings, room.readings, short_reading, lambda one: -one.exposure),
        uses=_cut(page.uses, room.uses, short_use, lambda one: one.failure is None),
        who_pays=list(map(short, page.who_pays)),
        warnings=_cut(page.warnings, room.warnings, lambda entry: short(entry, 2 * room.width)),
        limits=[short(entry, max(room.width, 2 * _LINE_WIDTH)) for entry in page.limits],
        checks=_cut(page.checks, room.checks, lambda entry: short(entry, 2 * room.width)),  # one long sentence
        conclusion=without_middle(_with_short_names(page.conclusion), 5 * _LINE_WIDTH),
    )


def _lines(widths: Iterable[float]) -> float:
    return sum(math.ceil(width / _LINE_WIDTH) + _PADDING for width in widths if width)


def _height(page: FirstPage) -> float:
    entries = [*page.system, *page.about, *page.findings, *page.who_pays, *page.limits, page.gate]
    entries += [*page.warnings.entries, *page.checks.entries]
    rows: Sequence[Reading | Use] = [*page.readings.entries, *page.uses.entries]
    return (
        _lines(1.1 * printed_width(entry.title) + printed_width(entry.text) for entry in entries)
        + _lines(printed_width(row.title) / _TITLES_IN_TABLES for row in rows)
        + _lines(printed_width(one.peaks) for one in page.readings.entries)
        + _CONCLUSION_SIZE * _lines([_CONCLUSION_SIZE * printed_width(page.conclusion)])
        + sum(block.left_out > 0 for block in (page.readings, page.uses, page.warnings, page.checks))
    )


def first_page(audit: Audit) -> FirstPage:
    whole = _whole(audit)
    pages = [_shortened(whole, room) for room in _ROOMS]
    page = next((page for page in pages if _height(page) <= _LINES), pages[-1])
    return replace(page, is_shortened=page != whole)
