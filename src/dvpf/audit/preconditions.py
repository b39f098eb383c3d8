"""The preconditions on an audit's rows, which stand against every limit that was judged on them."""

from collections.abc import Iterator

from dvpf.attacks.limits import judge_number
from dvpf.attacks.preconditions import (
    MOST_BLOCKS_TO_UNDO,
    UnmetPrecondition,
    about_coding,
    about_power,
    about_raw_rows,
    about_training_rows,
)
from dvpf.audit.measurements import Findings, Group

_MOST_COPIES = 0.3  # short codes coincide nearly this often by chance
_MOST_COPIES_IN_PAIRS = 0.05
HOW_TO_MEASURE = "give labelled rows of the same face model as --reference, or your own labels with --labels"
_HOW_TO_MEASURE_GROUP: dict[Group, str] = {
    "enrolled": "give the rows that it was fitted on as --enrolled",
    "later": "add to --data a few hundred people or more whom it was not fitted on",
}
_LACKING = {
    "own_rows": UnmetPrecondition(
        "the attackers learnt only from rows that fitted the funnel or are of another population",
        "give thousands of other people like yours as --attack-data",
    ),
    "weights": UnmetPrecondition("no attacker read the funnel's weights", "audit Z, with the run folder as --funnel"),
}


def missing_groups(audit: Findings) -> dict[Group, str]:
    """Return the groups that a funnel fitted on a gallery has and the audit did not attack, each with the remedy."""
    remedies = _HOW_TO_MEASURE_GROUP if audit.data.enrolled_rows else {}
    return {group: remedy for group, remedy in remedies.items() if group not in audit.groups}


def about_attackers_of_enrolled(audit: Findings) -> list[UnmetPrecondition]:
    return [_LACKING[what] for what in audit.data.attackers_lacked]


def about_rows(audit: Findings, *parts: str) -> Iterator[UnmetPrecondition]:
    seen = audit.data.seen_in_training or {}
    for part in parts:
        kind = "second data set" if part == "second" else part
        # Verification rows that come from another part's table are recorded under that part.
        keys = (part, "second", "test") if part == "verification" else (part,)
        yield from about_training_rows(next((seen[key] for key in keys if key in seen), 0), kind)
        copies = audit.data.copies.get(part, 0)
        if copies > (_MOST_COPIES_IN_PAIRS if part == "verification" else _MOST_COPIES):
            yield UnmetPrecondition(f"{copies:.0%} of the {kind} rows are exact copies of others", "drop the copies")
    if audit.funnel and audit.funnel.doubts:
        finding = "the releases may not have been measured as they would be made"
        yield UnmetPrecondition(finding, "mend what the warning about the mechanism says")


def _about_signs(audit: Findings) -> Iterator[UnmetPrecondition]:
    blocks = audit.final.blocks
    finding = "the attackers that work out a blinded release's signs could not run"
    if blocks > MOST_BLOCKS_TO_UNDO:
        yield UnmetPrecondition(finding, f"blind with at most {MOST_BLOCKS_TO_UNDO} blocks")
    elif blocks and audit.before is None:
        yield UnmetPrecondition(finding, "audit the raw rows, with --funnel or --released")


def about_attack(audit: Findings, rows: int | None = None) -> list[UnmetPrecondition]:
    """Check the figures of attackers that learnt from the attack rows, or from so many `rows` of them."""
    every_row = audit.data.rows["attack"]
    rows = rows or every_row
    people = round(audit.data.people["attack"] * rows / every_row)
    unmet = [*about_rows(audit, "attack", "test"), *about_power(rows, people, audit.final.width), *_about_signs(audit)]
    return unmet + about_attackers_of_enrolled(audit)


def about_attribute(audit: Findings, name: str, limit: float) -> list[UnmetPrecondition]:
    """Check any scenario of a named attribute, since all rest on the same labels as its headline."""
    final = audit.final.leakage[name]
    raw = audit.before.leakage[name] if audit.before else None
    unmet = [*about_attack(audit), *about_coding(final), *about_raw_rows(raw)]
    # A scenario reads a number by its ranges alone, which may understate what the headline reads of it.
    for check in judge_number("it", limit, final.above_median, final.exact_values):
        if check.outcome != "passed":
            remedy = check.remedy or "hide more of that number"
            unmet.append(UnmetPrecondition(f"on all test rows it {check.reason}", remedy))
    return unmet


def about_skipped_columns(audit: Findings) -> Iterator[UnmetPrecondition]:
    for column, why in audit.data.skipped_columns.items():
        finding = f"the column {column!r} was skipped, as {why}"
        yield UnmetPrecondition(finding, "give that column a few classes, or drop it")
