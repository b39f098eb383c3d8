"""The figures on the report's first sheet, and the sentence that follows from their cautious ends."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dvpf.attacks.limits import is_class_exposed
from dvpf.attacks.preconditions import about_coding, about_raw_rows, about_thin_classes
from dvpf.attacks.results import AttackResult, Headline, Linkage
from dvpf.audit.measurements import Findings, Leakage, Measurements, Utility
from dvpf.audit.preconditions import about_attack
from dvpf.audit.results import Audit
from dvpf.audit.section import CLEAR_LEAK, one_in

_MOST_NAMED = 3  # attributes in the conclusion


@dataclass(frozen=True)
class Reading:
    """How well one attribute is read of one group of people."""

    attribute: str
    title: str
    chance: float
    raw: float | None
    score: float
    at_worst: float  # the top of the interval of the best-placed attacker
    is_reduced: bool  # even from the bottom of the raw rows' interval to `at_worst`
    peaks: str  # where the attacker does better than on average

    @property
    def exposure(self) -> float:
        """How far `at_worst` is on the way from guessing to certainty."""
        return (self.at_worst - self.chance) / (1 - self.chance)


@dataclass(frozen=True)
class Use:
    """How well the vectors still do one job."""

    title: str
    raw: float | None
    score: float
    at_worst: float | None
    failure: str | None = None  # what goes wrong in the other cases, if the conclusion should say it


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _attacks(side: Measurements) -> dict[str, AttackResult]:
    return {**side.linkage, **side.leakage, **side.other_attributes}


def _scenarios(found: AttackResult) -> dict[str, AttackResult]:
    if isinstance(found, Linkage) and (repeated := found.repeated_releases):
        return {f"averaging {repeated.releases} releases of each row": repeated}
    return found.better_placed() if isinstance(found, Leakage) else {}


def _peaks(found: AttackResult) -> Iterator[str]:
    better = {way: one.strongest for way, one in _scenarios(found).items() if one.strongest > found.strongest}
    if better:
        yield f"{max(better.values()):.0%} {max(better, key=better.__getitem__)}"
    if not isinstance(found, Leakage):
        return
    if (subgroup := found.worst_subgroup) and subgroup.is_above_chance and subgroup.excess > found.excess:
        yield f"{subgroup.strongest:.0%} within {subgroup.column} {subgroup.name!r}"
    if (surest := found.most_confident) and found.is_above_chance and surest.accuracy > found.strongest:
        yield f"{surest.accuracy:.0%} on the {surest.share:.0%} of rows where it is surest"
    if (worst := found.worst_class) and len(found.classes) > 2 and is_class_exposed(found, CLEAR_LEAK):
        yield f"finds {worst.recall:.0%} of {worst.name!r}, wrongly flagging {worst.false_positive_rate:.0%} of others"
    if number := found.as_number:
        yield f"off by {number.mean_absolute_error:.3g} as a number (guessing: {number.error_of_guessing:.3g})"


def _top(found: AttackResult) -> float:
    return max(found.at_most, found.interval[1]) if isinstance(found, Headline | Linkage) else found.at_most


def _is_sound(group: Findings, found: AttackResult, raw: AttackResult) -> bool:
    """Whether a low score means anything. An audit that did not count its people cannot show that."""
    doubts = [*about_coding(found), *about_thin_classes(found), *about_raw_rows(raw)]
    return bool(group.data.people) and not doubts and not about_attack(group, found.attack_rows)


def readings(audit: Findings) -> Iterator[Reading]:
    for group in audit.groups.values():
        before = _attacks(group.before) if group.before else {}
        for name, found in _attacks(group.final).items():
            raw = before.get(name)
            at_worst = max(map(_top, (found, *_scenarios(found).values())))
            guesser = group.data.model_labelled.get(name)
            attribute = guesser.attribute if guesser else name
            yield Reading(
                attribute=attribute,
                title=group.whose(f"{name}: one person's rows are linked" if isinstance(found, Linkage) else name),
                chance=found.chance,
                raw=raw.strongest if raw else None,
                score=found.strongest,
                at_worst=at_worst,
                is_reduced=raw is not None and at_worst < raw.at_least and _is_sound(group, found, raw),
                peaks="; ".join(_peaks(found)),
            )


def _matching(found: Utility, before: Utility | None) -> Iterator[Use]:
    pairs = found.scored_pairs()
    for part, scored in pairs.items():
        raw = before.scored_pairs()[part] if before else None
        which = f", for {scored.protocol}" if part != "verification" else ", for other pairs" * (len(pairs) > 1)
        if (fmr := scored.usual_rate) and (tmr := (point := scored.at_fmr[fmr]).tmr) is not None:
            title = f"The right person is accepted (TMR) when {one_in(float(fmr))} wrong ones is (FMR){which}"
            low = point.interval and point.interval[0]
            yield Use(title, raw.at_fmr[fmr].tmr if raw else None, tmr, low, "comparisons of the right person")
        if search := scored.open_set:
            title = f"A search among {search.gallery:,} finds the person, at {search.false_alarms:.0%} false alarms"
            unprotected = raw.open_set.identified if raw and raw.open_set else None
            yield Use(title + which, unprotected, search.identified, search.interval and search.interval[0])


def uses(audit: Findings) -> Iterator[Use]:
    found, before = audit.final.utility, audit.before.utility if audit.before else None
    yield from _matching(found, before)
    if task := found.task:
        raw = before.task.accuracy if before and before.task else None
        low = task.interval and task.interval[0]
        yield Use(f"{task.column} is told correctly", raw, task.accuracy, low, f"answers about {task.column}")


def _rounded_up(share: float) -> str:
    return f"{math.ceil(round(100 * share, 6))}%"


def _effect(found: Sequence[Reading]) -> str:
    attributes = {one.attribute for one in found}
    reduced = attributes - {one.attribute for one in found if not one.is_reduced}
    if not reduced:
        return "this audit does not show that the funnel reduces leakage"
    if reduced == attributes:
        return "the funnel reduces the leakage that was measured, and does not end it"
    return f"the funnel is shown to reduce leakage for only {len(reduced)} of {len(attributes)} attributes"


def _exposure(found: Sequence[Reading]) -> str:
    worst: dict[str, Reading] = {}
    for one in sorted(found, key=lambda one: -one.exposure):
        worst.setdefault(one.attribute, one)
    named = [
        f"{name} at {_rounded_up(one.at_worst)} (guessing {100 * one.chance:.3g}%)"
        for name, one in list(worst.items())[:_MOST_NAMED]
    ]
    others = ["further attributes"] * (len(worst) > _MOST_NAMED)
    return f"from which the attackers that were tried may read {joined(named + others)}, and better ones more"


def _cost(found: Sequence[Use]) -> str:
    floors = {(one.score if one.at_worst is None else one.at_worst, one.failure) for one in found if one.failure}
    if not floors:
        return "how well they still work was not measured"
    floor, failure = min(floors)
    return f"{_rounded_up(1 - floor)} of {failure} may fail"


def conclusion(audit: Audit) -> str:
    """Return one sentence. Its numbers are the tables' worst, rounded towards the worse."""
    found = list(readings(audit))
    if not found:
        effect, exposure = "leakage was not measured", "from which anything that the raw rows tell may be read"
    else:
        effect = _effect(found) if audit.before else "no protection was compared with the raw rows"
        exposure = _exposure(found)
    unmeasured = [group for group in ("enrolled", "later") if found and group not in audit.groups]
    if audit.data.enrolled_rows and unmeasured:
        effect += f", and nothing was measured for {unmeasured[0]} people"
    utility = audit.final.utility
    kind = "personal data" if utility.task and not utility.scored_pairs() else "biometric data"
    gate = "; and the audit did not pass its gate" if audit.gate and not audit.gate.passed else ""
    return (
        f"On the rows named above, {effect}, so the templates must be guarded as {kind} {exposure}; "
        f"{_cost(list(uses(audit)))}{gate}."
    )
