"""An audit's result in plain words and in a few rows: the same for the terminal, the page, the file and the card."""

from collections.abc import Iterator
from typing import Literal

from dvpf.attacks.judging import (
    allowed_score,
    doubt_about,
    is_class_exposed,
    judge_headline,
    judge_leakage,
    judge_linkage,
)
from dvpf.attacks.results import Headline, Linkage
from dvpf.audit.costs import cost_line, one_in, utility_rows, who_pays_line
from dvpf.audit.results import Findings, Leakage, Line, Measurements

_CLEAR_LEAK = 0.10
_NOTABLE_GAIN = 0.02

Level = Literal["none", "unknown", "some", "clear"]


def _level(name: str, found: Leakage, is_after: bool) -> tuple[Level, str]:
    still = "still " if is_after else ""
    outcome = judge_leakage(name, found, _CLEAR_LEAK, found.as_number, found.exact_values).outcome
    is_above_chance = found.interval[0] > found.chance
    if found.below_chance is not None:
        return "unknown", f"This audit cannot tell whether {name} leaks."
    if outcome == "over" and (is_above_chance or found.strongest <= allowed_score(_CLEAR_LEAK, found.chance)):
        return "clear", f"An attacker can {still}read {name}."
    if is_above_chance:
        return "some", f"Some of {name} can {still}be read."
    if outcome != "passed":
        return "unknown", f"Too few rows to tell whether {name} leaks."
    if any(
        reading.strongest > allowed_score(_CLEAR_LEAK, reading.chance) for reading in found.better_placed().values()
    ):
        return "some", f"One row shows no clear leak of {name}, but a better-placed attacker reads it."
    return "none", f"These attackers found no clear leak of {name}."


def _details(name: str, found: Leakage) -> Iterator[str]:
    """What the average conceals."""
    if doubt := doubt_about(found):
        yield f"Take care: {name} {doubt}."
    if number := found.as_number:
        yield (
            f"As a number it is off by {number.mean_absolute_error:.3g} on average, and guessing by "
            f"{number.error_of_guessing:.3g}."
        )
    if found.exact_values and found.exact_values.interval[0] > 2 * found.exact_values.chance:
        yield (
            f"It reads the exact value at {found.exact_values.strongest:.1%} (guessing "
            f"{found.exact_values.chance:.1%})."
        )
    if found.strangers and found.known_people:
        yield (
            f"It scores {found.strangers.strongest:.1%} on strangers and {found.known_people.strongest:.1%} on "
            "people whom it already holds."
        )
    if (worst := found.worst_class) and len(found.classes) > 2 and is_class_exposed(found, _CLEAR_LEAK):
        yield (
            f"It finds {worst.recall:.0%} of the class {worst.name!r} while wrongly flagging "
            f"{worst.false_positive_rate:.0%} of the rest."
        )
    if found.interval[0] <= found.chance:
        return
    if (surest := found.most_confident) and surest.accuracy > found.strongest + _NOTABLE_GAIN:
        yield f"On the {surest.share:.0%} of rows where it is surest, it is right {surest.accuracy:.0%} of the time."
    if (subgroup := found.worst_subgroup) and subgroup.excess > found.excess + _NOTABLE_GAIN:
        yield f"Within {subgroup.column} {subgroup.name!r} it scores {subgroup.strongest:.1%}."
    if found.still_rising:
        yield "Its score was still rising with its number of rows, so an attacker with more will read more."


def _score(found: Headline) -> str:
    low, high = found.interval
    text = (
        f"The strongest attacker scores {found.strongest:.1%} (95% interval {low:.1%} to {high:.1%}) where "
        f"guessing scores {found.chance:.1%}"
    )
    return (
        f"{text}: {found.strongest / found.chance:.0f} times chance."
        if found.chance < 0.05 and low > 2 * found.chance
        else f"{text}."
    )


def _attribute_line(name: str, found: Leakage, before: Leakage | None) -> Line:
    level, title = _level(name, found, before is not None)
    sentences = [_score(found), *([f"On the raw rows it scores {before.strongest:.1%}."] if before else [])]
    return Line(level=level, topic="hidden", title=title, text=" ".join([*sentences, *_details(name, found)]))


def _linkage_line(name: str, found: Linkage, before: Linkage | None) -> Line:
    still, outcome, (low, high) = (
        "still " if before else "",
        judge_linkage(name, found, _CLEAR_LEAK).outcome,
        found.interval,
    )
    level: Level = "none"
    title = "These attackers could not link one person's records."
    if outcome == "over" and low > found.chance:
        level, title = "clear", f"An attacker can {still}link one person's records."
    elif low > found.chance:
        level, title = "some", f"A few records of one person can {still}be linked."
    elif outcome != "passed":
        level, title = "unknown", "Too few rows to tell whether one person's records can be linked."
    sentences = [
        f"Among {found.people:,} people whom it never saw, the strongest linker matches {found.strongest:.2%} of the "
        f"pairs of one person (TMR; 95% interval {low:.2%} to {high:.2%}) when it also matches "
        f"{one_in(found.chance)} pairs of different people (FMR). A search puts the right person first "
        f"{found.rank_1:.2%} of the time, and guessing {1 / found.people:.2%}."
    ]
    if before:
        sentences.append(f"On the raw rows these figures are {before.strongest:.1%} and {before.rank_1:.1%}.")
    if not found.learnt_from_identities:
        sentences.append("Take care: the attack rows have too few people with several rows to fit the best linkers.")
    return Line(level=level, topic="hidden", title=title, text=" ".join(sentences))


def _joint_lines(side: Measurements) -> Iterator[Line]:
    for name, found in side.joint.items():
        if found.interval[0] > found.chance and judge_headline(name, found, _CLEAR_LEAK).outcome == "over":
            yield Line(
                level="clear", topic="hidden", title=f"An attacker can read {name} together.", text=_score(found)
            )


def _limits(findings: Findings) -> Iterator[tuple[str, str]]:
    final = findings.final
    others = [
        f"{name} is read at {found.strongest:.1%} (guessing {found.chance:.1%})"
        for name, found in final.other_attributes.items()
    ]
    yield (
        "Attributes that were not named.",
        f"{'; '.join(others)}." if others else "None was measured. Assume that they can be read.",
    )

    abroad = [
        f"{name} is read at {found.second_data.strongest:.1%}"
        for name, found in final.leakage.items()
        if found.second_data
    ]
    yield (
        "Other populations.",
        f"In the second data set, {'; '.join(abroad)}." if abroad else "None was measured. Expect more to leak there.",
    )

    combined = [
        f"An attacker {way} reads {name} at {reading.strongest:.1%}."
        for name, found in final.leakage.items()
        for way, reading in found.better_placed().items()
        if reading is not found.second_data
    ]
    combined += [
        f"An attacker averaging {repeated.releases} releases of each row links people at a TMR of "
        f"{repeated.strongest:.2%}."
        for linkage in final.linkage.values()
        if (repeated := linkage.repeated_releases)
    ]
    yield (
        "Several records of one person.",
        " ".join(combined) or "This was not measured. Together they tell more than one.",
    )

    if inversion := final.inversion:
        text = f"Someone with the funnel can rebuild its input to a cosine of {inversion.cosine_to_input:.2f}."
        if inversion.tmr_against_raw is not None and inversion.fmr is not None:
            text += (
                f" The result matches the person's raw records {inversion.tmr_against_raw:.0%} of the time, at "
                f"FMR {one_in(float(inversion.fmr))}."
            )
        yield "Inversion.", text
    elif findings.funnel:
        yield "Inversion.", "This was not measured. A release can usually be turned back into much of its input."


def verdict(findings: Findings) -> list[Line]:
    final, raw = findings.final, findings.before
    return [
        *(_linkage_line(name, found, raw.linkage[name] if raw else None) for name, found in final.linkage.items()),
        *(_attribute_line(name, found, raw.leakage[name] if raw else None) for name, found in final.leakage.items()),
        *_joint_lines(final),
        *(Line(level="limit", topic="not_hidden", title=title, text=text) for title, text in _limits(findings)),
        *(line for line in (cost_line(final, raw), who_pays_line(final, raw)) if line),
    ]


def summary_rows(findings: Findings) -> list[list[str]]:
    """A header, then one row per headline figure."""
    sides = findings.sides
    is_decoded = findings.funnel is not None and findings.funnel.decoded_from is not None
    rows = [["", *("decoded" if is_decoded and side == "released" else side for side in sides), "chance"]]
    for name, linkage in findings.final.linkage.items():
        both = [side.linkage[name] for side in sides.values()]
        tmr, rank_1 = ([f"{getattr(one, key):.2%}" for one in both] for key in ("strongest", "rank_1"))
        rows.append([f"{name}: linked, TMR at FMR 1e-3", *tmr, f"{linkage.chance:.2%}"])
        rows.append([f"{name}: linked, rank-1", *rank_1, f"{1 / linkage.people:.2%}"])
    for name, found in findings.final.leakage.items():
        readings = (f"{side.leakage[name].strongest:.1%}" for side in sides.values())
        rows.append([f"{name}: strongest attacker", *readings, f"{found.chance:.1%}"])
        strangers = [one for side in sides.values() if (one := side.leakage[name].strangers)]
        if strangers and found.known_people:
            rows.append(
                [
                    f"{name}: on strangers alone",
                    *(f"{one.strongest:.1%}" for one in strangers),
                    f"{strangers[0].chance:.1%}",
                ]
            )
    for name in utility_rows(findings.final):
        values = (utility_rows(side).get(name) for side in sides.values())
        digits = 2 if "-fold" in name else 1
        rows.append([name, *("" if value is None else f"{value:.{digits}%}" for value in values), ""])
    return rows
