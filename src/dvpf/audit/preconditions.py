"""Doubts about an audit's rows, which stand against every limit that was judged on them."""

from collections.abc import Iterator
from typing import Any

from dvpf.attacks.limits import judge_number
from dvpf.attacks.preconditions import UnmetPrecondition, about_coding, about_power, about_raw_rows, about_training_rows
from dvpf.attacks.views import MOST_BLOCKS_TO_UNDO
from dvpf.audit.section import SectionResults

_MOST_COPIES = 0.3  # short codes coincide nearly this often by chance
_MOST_COPIES_IN_PAIRS = 0.05
_KINDS = {"second": "second data set"}


def about_rows(found: SectionResults[Any], *parts: str) -> Iterator[UnmetPrecondition]:
    seen = found.data.seen_in_training or {}
    for part in parts:
        kind = _KINDS.get(part, part)
        # Verification rows that come from another part's table are recorded under that part.
        recorded_as = part if part in seen else "second" if "second" in seen else "test"
        yield from about_training_rows(seen.get(recorded_as, 0), kind)
        copies = found.data.copies.get(part, 0)
        if copies > (_MOST_COPIES_IN_PAIRS if part == "verification" else _MOST_COPIES):
            yield UnmetPrecondition(f"{copies:.0%} of the {kind} rows are exact copies of others", "drop the copies")
    if found.funnel and found.funnel.doubts:
        finding = "the releases may not have been measured as they would be made"
        yield UnmetPrecondition(finding, "mend what the warning about the mechanism says")


def _about_signs(found: SectionResults[Any]) -> Iterator[UnmetPrecondition]:
    blocks = dict(list(found.measurements.values())[-1]).get("blocks", 0)
    finding = "the attackers that work out a blinded release's signs could not run"
    if blocks > MOST_BLOCKS_TO_UNDO:
        yield UnmetPrecondition(finding, f"blind with at most {MOST_BLOCKS_TO_UNDO} blocks")
    elif blocks and len(found.measurements) == 1:
        yield UnmetPrecondition(finding, "audit the raw rows, with --funnel or --released")


def about_attack(found: SectionResults[Any], rows: int | None = None) -> list[UnmetPrecondition]:
    """Against any figure of attackers that learnt from the attack rows, or from so many `rows` of them."""
    every_row = found.data.rows["attack"]
    rows = rows or every_row
    people = round(found.data.people.get("attack", every_row) * rows / every_row)
    return [*about_rows(found, "attack", "test"), *about_power(rows, people, found.width), *_about_signs(found)]


def _about_number(headline: Any, limit: float) -> Iterator[UnmetPrecondition]:
    """A scenario reads a number by its ranges alone, which may understate what the headline reads of it."""
    above_median = headline.as_number.above_median if headline.as_number else None
    for check in judge_number("it", limit, above_median, headline.exact_values):
        if check.outcome != "passed":
            yield UnmetPrecondition(f"on all test rows it {check.reason}", check.remedy or "hide more of that number")


def about_attribute(found: SectionResults[Any], name: str, limit: float) -> list[UnmetPrecondition]:
    """Against every scenario of a named attribute, since all rest on the same labels as its headline."""
    headlines = [dict(side)["leakage"][name] for side in found.measurements.values()]
    final = headlines[-1]
    raw = headlines[0] if found.before else None
    return [*about_attack(found), *about_coding(final), *about_raw_rows(raw), *_about_number(final, limit)]


def about_skipped_columns(found: SectionResults[Any]) -> Iterator[UnmetPrecondition]:
    for column, why in found.data.skipped_columns.items():
        yield UnmetPrecondition(
            f"the column {column!r} was skipped, as {why}", "give that column a few classes, or drop it"
        )
