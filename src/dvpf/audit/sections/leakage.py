"""The headline: how well the strongest attacker reads each named attribute from one row."""

from collections.abc import Iterator

from dvpf.attacks.limits import allowed_score, is_class_exposed, judge_attack, judge_number, unmeasured, worst_of
from dvpf.attacks.preconditions import about_coding, about_thin_classes
from dvpf.attacks.results import Check, Headline
from dvpf.audit.measurements import Level, Line, OpenResult
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import ABOVE_CHANCE, Limit, Section, SectionResults
from dvpf.audit.sections import breakdown, learning_curve, numbers, subgroups
from dvpf.audit.sections.breakdown import Breakdown
from dvpf.audit.sections.implied import Implied
from dvpf.audit.sections.information import Information
from dvpf.audit.sections.learning_curve import LearningCurve
from dvpf.audit.sections.numbers import Numbers
from dvpf.audit.sections.scenarios import Scenarios
from dvpf.audit.sections.subgroups import Subgroups
from dvpf.audit.wording import CLEAR_LEAK, ONE_ROW, score_sentence


class Leakage(OpenResult, Implied, Scenarios, LearningCurve, Numbers, Subgroups, Breakdown, Information, Headline):
    """The headline, with the keys that the sections inside this one add."""


ByAttribute = dict[str, Leakage]


def _judged(name: str, found: SectionResults[ByAttribute], limit: float) -> Check:
    """The worst outcome among the ways in which the attribute was attacked."""
    final = found.final[name]
    classes = judge_attack(name, final, limit, found.before[name] if found.before else None, about_attack(found))
    above_median = final.as_number.above_median if final.as_number else None
    return worst_of([classes, *judge_number(name, limit, above_median, final.exact_values)])


def _level(name: str, found: Leakage, is_after: bool, outcome: str) -> tuple[Level, str]:
    still = "still " if is_after else ""
    is_above_chance = found.interval[0] > found.chance
    if found.below_chance is not None:
        return "unknown", f"This audit cannot tell whether {name} leaks."
    if outcome == "over" and (is_above_chance or found.strongest <= allowed_score(CLEAR_LEAK, found.chance)):
        return "clear", f"An attacker can {still}read {name}."
    if is_above_chance:
        return "some", f"Some of {name} can {still}be read."
    if outcome != "passed":
        return "unknown", f"These rows cannot show whether {name} leaks."
    subgroup = found.worst_subgroup
    if subgroup and subgroup.is_above_chance and subgroup.strongest > allowed_score(CLEAR_LEAK, subgroup.chance):
        return "some", f"The average shows no clear leak of {name}, but an attacker reads it within a subgroup."
    if any(one.strongest > allowed_score(CLEAR_LEAK, one.chance) for one in found.better_placed().values()):
        return "some", f"One row shows no clear leak of {name}, but a better-placed attacker reads it."
    return "none", f"These attackers found no clear leak of {name}."


def _sentences(found: Leakage, before: Leakage | None) -> Iterator[str]:
    """The score, and then what that average conceals."""
    yield score_sentence(found)
    if before:
        yield f"On the raw rows it scores {before.strongest:.1%}."
    for doubt in (*about_coding(found), *about_thin_classes(found)):
        yield f"Take care: {doubt.finding}."
    yield from numbers.sentences(found)
    yield from breakdown.known_people_sentences(found)
    worst = found.worst_class
    if worst and len(found.classes) > 2 and is_class_exposed(found, CLEAR_LEAK):
        yield (
            f"It finds {worst.recall:.0%} of the class {worst.name!r} while wrongly flagging "
            f"{worst.false_positive_rate:.0%} of the rest."
        )
    if found.interval[0] > found.chance:
        yield from breakdown.worst_part_sentences(found, headline=found)
        yield from learning_curve.sentences(found)
    if found.worst_subgroup and (found.interval[0] > found.chance or found.worst_subgroup.is_above_chance):
        yield from subgroups.sentences(found, headline=found)


def _lines(found: SectionResults[ByAttribute]) -> Iterator[Line]:
    for name, leakage in found.final.items():
        before = found.before[name] if found.before else None
        check = _judged(name, found, CLEAR_LEAK)
        level, title = _level(name, leakage, before is not None, check.outcome)
        sentences = list(_sentences(leakage, before))
        if level == "unknown" and check.remedy:
            sentences.append(f"To tell, {check.remedy}.")
        yield Line(level=level, topic="hidden", title=title, text=" ".join(sentences))


def _rows(found: SectionResults[ByAttribute]) -> Iterator[list[str]]:
    for name, final in found.final.items():
        both = [side[name] for side in found.sides.values()]
        yield [f"{name}: strongest attacker", *(f"{one.strongest:.1%}" for one in both), f"{final.chance:.1%}"]
        strangers = [one.strangers for one in both if one.strangers]
        if strangers and final.known_people:
            scores = (f"{one.strongest:.1%}" for one in strangers)
            yield [f"{name}: on strangers alone", *scores, f"{strangers[0].chance:.1%}"]


def _checks(found: SectionResults[ByAttribute], limit: float) -> list[Check]:
    checks = [_judged(name, found, limit) for name in found.final]
    for name, why in found.data.left_out_of_headline.items():
        checks.append(unmeasured(name, f"{why}, so mend or drop that column, or name the others with --sensitive"))
    return checks


SECTION = Section[ByAttribute](
    name="leakage",
    order=20,
    result=ByAttribute,
    unmeasured={},
    measure_attribute=lambda attribute: attribute.headline,
    lines=_lines,
    rows=_rows,
    limits=[Limit("leakage.headline", ABOVE_CHANCE, _checks, ONE_ROW)],
)
