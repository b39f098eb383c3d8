"""The figures on the report's first sheet, and the sentence that follows from their cautious ends."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dvpf.attacks.limits import is_class_exposed
from dvpf.attacks.preconditions import about_coding, about_linkers, about_raw_rows, about_thin_classes
from dvpf.attacks.results import AttackResult, Headline, Linkage
from dvpf.audit.measurements import Findings, Leakage, Measurements, Utility
from dvpf.audit.preconditions import about_attack, missing_groups
from dvpf.audit.results import Audit
from dvpf.audit.section import CLEAR_LEAK, one_in
from dvpf.audit.verification import FITTED_AND_NEW

_MOST_NAMED = 3  # attributes in the conclusion
_USUAL_FMR = 1e-3  # a stricter rate is shown too, unless a note says that too few pairs set it


def _lead(score: float, chance: float) -> float:
    """Return how far a score is on the way from guessing to certainty."""
    return (score - chance) / (1 - chance) if chance < 1 else 0


def plainly(text: str, audit: Findings) -> str:
    """Call model-labelled attributes by their own names, where the sheet has said already that they are guessed."""
    for name, guesser in audit.data.model_labelled.items():
        text = text.replace(name, guesser.attribute)
    return text


@dataclass(frozen=True)
class Reading:
    """How well one attribute is read of one group of people."""

    attribute: str
    title: str
    chance: float
    raw: float | None
    score: float
    at_worst: float  # the top of the interval of the best-placed attacker
    raw_at_least: float  # the bottom of the raw rows' interval, or 0 without them
    doubts: list[str]  # clauses that say why a low score may mean little
    peaks: str  # where the attacker does better than on average

    @property
    def is_reduced(self) -> bool:
        return self.at_worst < self.raw_at_least and not self.doubts

    @property
    def exposure(self) -> float:
        return _lead(self.at_worst, self.chance)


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
    return {**side.linkage, **side.leakage, **side.joint, **side.other_attributes}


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
        yield f"{number.above_median.strongest:.0%} as above or below the median"
        yield f"off by {number.mean_absolute_error:.3g} as a number (guessing: {number.error_of_guessing:.3g})"


def _top(found: AttackResult) -> float:
    return max(found.at_most, found.interval[1]) if isinstance(found, Headline | Linkage) else found.at_most


def _doubts(group: Findings, found: AttackResult, raw: AttackResult | None) -> list[str]:
    if not group.data.people:
        return ["this audit did not count the people that its attackers learnt from"]
    unmet = [*about_attack(group, found.attack_rows), *about_coding(found), *about_thin_classes(found)]
    unmet += about_linkers(found) if isinstance(found, Linkage) else ()
    return [one.finding for one in (*unmet, *about_raw_rows(raw))]


def readings(audit: Findings) -> Iterator[Reading]:
    for group in audit.groups.values():
        before = _attacks(group.before) if group.before else {}
        most = max((_lead(one.strongest, one.chance) for one in group.final.leakage.values()), default=0)
        for name, found in _attacks(group.final).items():
            if name in group.final.joint and _lead(found.strongest, found.chance) <= most:
                continue  # a combination counts where it tells more than its parts
            raw = before.get(name)
            at_worst = max(map(_top, (found, *_scenarios(found).values())))
            yield Reading(
                attribute=plainly(name, group),
                title=group.whose(f"{name}: one person's rows are linked" if isinstance(found, Linkage) else name),
                chance=found.chance,
                raw=raw.strongest if raw else None,
                score=found.strongest,
                at_worst=at_worst,
                raw_at_least=raw.at_least if raw else 0,
                doubts=_doubts(group, found, raw),
                peaks=plainly("; ".join(_peaks(found)), group),
            )


def _matching(found: Utility, before: Utility | None) -> Iterator[Use]:
    pairs = found.scored_pairs()
    for part, scored in pairs.items():
        raw = before.scored_pairs()[part] if before else None
        which = f": {scored.protocol}" if len(pairs) > 1 else ""
        strict = [fmr for fmr, point in scored.at_fmr.items() if float(fmr) < _USUAL_FMR and not point.note]
        for fmr in [scored.usual_rate, *strict[-1:]] if scored.usual_rate else []:
            point = scored.at_fmr[fmr]
            setting = f"when {one_in(float(fmr))} impostors gets in"
            yield Use(
                title=f"The right person is accepted (TMR) {setting} (FMR){which}",
                raw=raw.at_fmr[fmr].tmr if raw else None,
                score=point.tmr or 0,
                at_worst=point.interval and point.interval[0],
                failure=f"genuine attempts may be refused {setting}" if fmr == scored.usual_rate else None,
            )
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
        yield Use(
            f"{task.column} is told correctly", raw, task.accuracy, low, f"answers about {task.column} may be wrong"
        )


def lacks_new_photos(audit: Findings) -> bool:
    """Whether the funnel was fitted on a gallery whose rows were not matched as they will be in use."""
    scored = audit.final.utility.enrolled_pairs
    return bool(audit.data.enrolled_rows) and (scored is None or scored.protocol != FITTED_AND_NEW)


def _rounded_up(share: float) -> str:
    return f"{math.ceil(round(100 * share, 6))}%"


def _effect(found: Sequence[Reading]) -> str:
    attributes = {one.attribute for one in found}
    reduced = attributes - {one.attribute for one in found if not one.is_reduced}
    if not reduced:
        return "this audit does not show that the funnel reduces leakage"
    if reduced == attributes:
        return "the funnel reduces the measured leakage without ending it"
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
    return f"from which even the attackers that were tried may read {joined(named + others)}"


def _cost(audit: Findings) -> str:
    if lacks_new_photos(audit):
        return "how well enrolled people match a new photo was not measured"
    found = list(uses(audit))
    floors = {(one.score if one.at_worst is None else one.at_worst, one.failure) for one in found if one.failure}
    if not floors:
        return "how well they still work was not measured"
    floor, failure = min(floors)
    return f"{_rounded_up(1 - floor)} of {failure}"


def conclusion(audit: Audit) -> str:
    """Return one sentence. Its numbers are the tables' worst, rounded towards the worse."""
    found = list(readings(audit))
    if not found:
        effect, exposure = "leakage was not measured", "from which anything that the raw rows tell may be read"
    else:
        effect = _effect(found) if audit.before else "no protection was compared with the raw rows"
        exposure = _exposure(found)
    if found and (unmeasured := list(missing_groups(audit))):
        effect += f", and nothing was measured for {joined(unmeasured)} people"
    labels = ", with model-labelled attributes" if audit.data.model_labelled else ""
    utility = audit.final.utility
    kind = "personal data" if utility.task and not utility.scored_pairs() else "biometric data"
    gate = "; and the audit did not pass its gate" if audit.gate and not audit.gate.passed else ""
    return (
        f"On the rows named above{labels}, {effect}, so the templates must be guarded as {kind} {exposure}; "
        f"{_cost(audit)}{gate}."
    )
