"""Attribute inference: how well the strongest attacker reads each named attribute from one row.

A number such as age is also attacked as one. The learning curve hints at what an attacker with more rows would read.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dvpf.attacks import limits
from dvpf.attacks.attribute_inference.regression import attack_number
from dvpf.attacks.base import Scores
from dvpf.attacks.preconditions import about_coding, about_thin_classes
from dvpf.attacks.results import Check, Headline
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import SIDE, attack
from dvpf.audit.data import exact_values_of
from dvpf.audit.measurements import FURTHER_ROWS, CurvePoint, Guesser, Leakage
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import CLEAR_LEAK, ONE_ROW, ByAttribute, Level, Limit, Line, Section
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.splits import hold_out

_CURVE_SHARES = (0.01, 0.03, 0.1, 0.3)
_LEAST_RISE = 0.01
_NOTABLE_GAIN = 0.02


def _measure_number(vectors: AuditedVectors, name: str, scores: Scores, found: Leakage) -> Leakage:
    known = vectors.data.attack
    test = vectors.data.test
    if name not in test.numbers:
        return found
    ranges = known.labels[name].codes
    as_number = attack_number(vectors.views, known.numbers[name], test.numbers[name], test.groups, ranges, scores)
    if exact_values_of(name) not in test.labels:
        return found.replace(as_number=as_number)
    return found.replace(as_number=as_number, exact_values=vectors.partial_headline(exact_values_of(name)))


def is_rising(curve: list[CurvePoint], headline: Headline) -> bool:
    """Tell whether the curve's last step gained more than the test rows' noise, with the same attackers."""
    low, high = headline.interval
    same = max(score.balanced_accuracy for name, score in headline.attackers.items() if name in SIDE)
    return len(curve) > 1 and low > headline.chance and same - curve[-2].strongest > max((high - low) / 2, _LEAST_RISE)


def _measure_curve(vectors: AuditedVectors, name: str, scores: Scores, found: Leakage) -> Leakage:
    known = vectors.data.attack.labels[name]
    truth = vectors.data.test.labels[name].codes
    curve = []
    for share in _CURVE_SHARES:
        has = hold_out(np.arange(len(known.codes)), share, 0, known.codes)
        if len(np.unique(known.codes[has])) < 2:
            continue
        views, raw = (one.views.knowing(has) for one in (vectors, vectors.raw))
        groups, cells = vectors.data.attack.groups[has], vectors.raw.found_cells
        own = attack(views, known.codes[has], len(known.classes), SIDE, groups=groups, raw=raw, found=cells)
        curve.append(CurvePoint(share=share, rows=int(has.sum()), strongest=strongest(truth, own)[1]))
    labelled = {attacker: values for attacker, values in scores.items() if not attacker.endswith(FURTHER_ROWS)}
    curve.append(CurvePoint(share=1.0, rows=len(known.codes), strongest=strongest(truth, labelled)[1]))
    return found.replace(by_rows=curve, still_rising=is_rising(curve, found))


def _judged(name: str, found: ByAttribute, limit: float) -> Check:
    """Return the worst outcome among the ways in which the attribute was attacked."""
    final = found.final[name]
    raw = found.before[name] if found.before else None
    classes = limits.judge_attack(name, final, limit, raw, about_attack(found.audit))
    return limits.worst_of([classes, *limits.judge_number(name, limit, final.above_median, final.exact_values)])


def _level(name: str, found: Leakage, is_after: bool, outcome: str) -> tuple[Level, str]:
    still = "still " if is_after else ""
    is_above_chance = found.interval[0] > found.chance
    if found.below_chance is not None:
        return "unknown", f"This audit cannot tell whether {name} leaks."
    if outcome == "over" and (is_above_chance or found.strongest <= limits.allowed_score(CLEAR_LEAK, found.chance)):
        return "clear", f"An attacker can {still}read {name}."
    if is_above_chance:
        return "some", f"Some of {name} can {still}be read."
    if outcome != "passed":
        return "unknown", f"These rows cannot show whether {name} leaks."
    subgroup = found.worst_subgroup
    if subgroup and subgroup.is_above_chance and subgroup.strongest > limits.allowed_score(CLEAR_LEAK, subgroup.chance):
        return "some", f"The average shows no clear leak of {name}, but an attacker reads it within a subgroup."
    if any(one.strongest > limits.allowed_score(CLEAR_LEAK, one.chance) for one in found.better_placed().values()):
        return "some", f"One row shows no clear leak of {name}, but a better-placed attacker reads it."
    return "none", f"These attackers found no clear leak of {name}."


def score_sentence(found: Headline) -> str:
    low, high = found.interval
    interval = "by true labels, probably" if found.is_model_labelled else "95% interval"
    text = (
        f"The strongest attacker scores {found.strongest:.1%} ({interval} {low:.1%} to {high:.1%}) where "
        f"guessing scores {found.chance:.1%}"
    )
    if found.chance < 0.05 and low > 2 * found.chance:
        return f"{text}: {found.strongest / found.chance:.0f} times chance."
    return f"{text}."


def _sentences(found: Leakage, before: Leakage | None, guesser: Guesser | None) -> Iterator[str]:
    """Give the score, and then what that average conceals."""
    yield score_sentence(found)
    if guesser:
        yield (
            f"The labels are a model's guesses, right on {guesser.accuracy:.1%} of held-out reference rows and perhaps "
            f"on only {guesser.least_accuracy:.0%} of these."
        )
    if before:
        yield f"On the raw rows it scores {before.strongest:.1%}."
    for unmet in (*about_coding(found), *about_thin_classes(found)):
        yield f"Take care: {unmet.finding}."
    if number := found.as_number:
        yield (
            f"As a number it is off by {number.mean_absolute_error:.3g} on average, and guessing by "
            f"{number.error_of_guessing:.3g}."
        )
    if (exact := found.exact_values) and exact.interval[0] > 2 * exact.chance:
        yield f"It reads the exact value at {exact.strongest:.1%} (guessing {exact.chance:.1%})."
    if found.strangers and found.known_people:
        yield (
            f"It scores {found.strangers.strongest:.1%} on strangers and {found.known_people.strongest:.1%} on "
            "people whom it already holds."
        )
    if (worst := found.worst_class) and len(found.classes) > 2 and limits.is_class_exposed(found, CLEAR_LEAK):
        yield (
            f"It finds {worst.recall:.0%} of the class {worst.name!r} while wrongly flagging "
            f"{worst.false_positive_rate:.0%} of the rest."
        )
    leaks = found.interval[0] > found.chance
    rows = "released rows" if before else "rows"
    if leaks and (surest := found.most_confident) and surest.accuracy > found.strongest + _NOTABLE_GAIN:
        yield f"On the {surest.share:.0%} of {rows} where it is surest, it is right {surest.accuracy:.0%} of the time."
    if leaks and found.still_rising:
        yield "Its score was still rising with its number of rows, so an attacker with more will read more."
    subgroup = found.worst_subgroup
    if subgroup and (leaks or subgroup.is_above_chance) and subgroup.excess > found.excess + _NOTABLE_GAIN:
        yield f"Within {subgroup.column} {subgroup.name!r} it scores {subgroup.strongest:.1%}."


def _lines(found: ByAttribute) -> Iterator[Line]:
    for name, leakage in found.final.items():
        before = found.before[name] if found.before else None
        check = _judged(name, found, CLEAR_LEAK)
        level, title = _level(name, leakage, before is not None, check.outcome)
        sentences = list(_sentences(leakage, before, found.audit.data.model_labelled.get(name)))
        if level == "unknown" and check.remedy:
            sentences.append(f"To tell, {check.remedy}.")
        yield Line(level=level, topic="hidden", title=title, text=" ".join(sentences))


def _rows(found: ByAttribute) -> Iterator[list[str]]:
    for name, final in found.final.items():
        both = [side[name] for side in found.sides.values()]
        subject = found.audit.whose(name)
        yield [f"{subject}: strongest attacker", *(f"{one.strongest:.1%}" for one in both), f"{final.chance:.1%}"]
        if guesser := found.audit.data.model_labelled.get(name):
            spans = (f"{100 * one.interval[0]:.0f} to {one.interval[1]:.0%}" for one in both)
            yield [f"{found.audit.whose(guesser.attribute)}: likely by true labels", *spans, f"{final.chance:.1%}"]
        strangers = [one.strangers for one in both if one.strangers]
        if strangers and final.known_people:
            scores = (f"{one.strongest:.1%}" for one in strangers)
            yield [f"{subject}: on strangers alone", *scores, f"{strangers[0].chance:.1%}"]


def _checks(found: ByAttribute, limit: float) -> Iterator[Check]:
    for name in found.final:
        yield _judged(name, found, limit)
    for name, why in found.audit.data.left_out_of_headline.items():
        yield limits.unmeasured(name, f"{why}, so mend or drop that column, or name the others with --sensitive")


LEAKAGE = Section(
    name="leakage",
    order=20,
    is_by_group=True,
    lines=_lines,
    rows=_rows,
    limits=[Limit("leakage.headline", limits.ABOVE_CHANCE, _checks, ONE_ROW)],
)
NUMBERS = Section[Any](name="numbers", inside="leakage", order=35, is_by_group=True, measure_attribute=_measure_number)
LEARNING_CURVE = Section[Any](
    name="learning_curve",
    inside="leakage",
    order=90,
    is_slow=True,
    measure_attribute=_measure_curve,
    beyond_the_gate="attackers with more rows",
)
