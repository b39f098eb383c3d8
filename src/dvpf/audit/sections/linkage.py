"""Whether one person's records can still be linked, when the identity column is what should be hidden."""

from collections.abc import Iterator
from functools import partial

from dvpf.attacks.limits import allowed_score, judge_linked, unmeasured
from dvpf.attacks.linkage import link
from dvpf.attacks.preconditions import about_linkers, about_raw_rows
from dvpf.attacks.results import AttackResult, Check, Linkage, RepeatedReleases
from dvpf.attacks.views import Views
from dvpf.audit.data import rows_to_link
from dvpf.audit.evidence import REPEATS, Side
from dvpf.audit.measurements import Level, Line
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import ABOVE_CHANCE, Limit, Section, SectionResults
from dvpf.audit.wording import CLEAR_LEAK, ONE_ROW, SCENARIOS, one_in

ByColumn = dict[str, Linkage]


def _linked(side: Side, views: Views) -> Linkage:
    parts = side.data.parts
    rows = rows_to_link(parts)
    return link(
        views.as_given, parts["attack"].groups, views.query[rows], parts["test"].groups[rows], blinding=views.blinding
    )


def _measure(side: Side) -> ByColumn:
    found = _linked(side, side.vectors.views)
    if side.averaged_releases is not None:
        repeated = _linked(side, side.averaged_releases).model_dump(include=set(AttackResult.model_fields))
        found = found.model_copy(update={"repeated_releases": RepeatedReleases(**repeated, releases=REPEATS)})
    return {str(side.data.hidden_people): found}


def _judged(found: SectionResults[ByColumn], name: str, subject: str, reading: AttackResult, highest: float) -> Check:
    raw = found.before[name] if found.before else None
    unmet = [*about_attack(found), *about_linkers(found.final[name]), *about_raw_rows(raw)]
    return judge_linked(subject, reading, highest, unmet)


def _headline_check(found: SectionResults[ByColumn], name: str, limit: float) -> Check:
    linkage = found.final[name]
    return _judged(found, name, name, linkage, allowed_score(limit, linkage.chance))


def _level(found: Linkage, is_after: bool, outcome: str) -> tuple[Level, str]:
    still = "still " if is_after else ""
    is_above_chance = found.interval[0] > found.chance
    if outcome == "over" and is_above_chance:
        return "clear", f"An attacker can {still}link one person's records."
    if is_above_chance:
        return "some", f"A few records of one person can {still}be linked."
    if outcome != "passed":
        return "unknown", "These rows cannot show whether one person's records can be linked."
    return "none", "These attackers could not link one person's records."


def _sentences(found: Linkage, before: Linkage | None) -> Iterator[str]:
    low, high = found.interval
    yield (
        f"Among {found.people:,} people whom it never saw, the strongest linker matches {found.strongest:.2%} of the "
        f"pairs of one person (TMR; 95% interval {low:.2%} to {high:.2%}) when it also matches "
        f"{one_in(found.chance)} pairs of different people (FMR). A search puts the right person first "
        f"{found.rank_1:.2%} of the time, and guessing {1 / found.people:.2%}."
    )
    if before:
        yield f"On the raw rows these figures are {before.strongest:.1%} and {before.rank_1:.1%}."
    if not found.learnt_from_identities:
        yield "Take care: the attack rows have too few people with several rows to fit the best linkers."


def _lines(found: SectionResults[ByColumn]) -> Iterator[Line]:
    for name, linkage in found.final.items():
        before = found.before[name] if found.before else None
        level, title = _level(linkage, before is not None, _headline_check(found, name, CLEAR_LEAK).outcome)
        yield Line(level=level, topic="hidden", title=title, text=" ".join(_sentences(linkage, before)))


def _rows(found: SectionResults[ByColumn]) -> Iterator[list[str]]:
    for name, final in found.final.items():
        both = [side[name] for side in found.sides.values()]
        yield [f"{name}: linked, TMR at FMR 1e-3", *(f"{one.strongest:.2%}" for one in both), f"{final.chance:.2%}"]
        yield [f"{name}: linked, rank-1", *(f"{one.rank_1:.2%}" for one in both), f"{1 / final.people:.2%}"]


def _headline_checks(found: SectionResults[ByColumn], limit: float) -> list[Check]:
    return [_headline_check(found, name, limit) for name in found.final]


def _tmr_checks(found: SectionResults[ByColumn], highest: float) -> list[Check]:
    checks = [_judged(found, name, f"{name} (TMR)", linkage, highest) for name, linkage in found.final.items()]
    return checks or [unmeasured("linking", "give --sensitive identity")]


def _scenario_checks(scenario: str, found: SectionResults[ByColumn], limit: float) -> Iterator[Check]:
    for name, linkage in found.final.items():
        subject = f"{name} ({SCENARIOS[scenario]})"
        readings = {
            "strangers": linkage,
            "repeated_releases": linkage if found.releases_are_alike else linkage.repeated_releases,
        }
        if scenario not in readings:
            yield unmeasured(
                subject, "linking has no such figure, so audit the identity under a policy without this limit"
            )
        elif reading := readings[scenario]:
            yield _judged(found, name, subject, reading, allowed_score(limit, reading.chance))
        else:
            yield unmeasured(subject, "give --funnel, and leave out --quick")


def _is_all_that_was_named(found: SectionResults[ByColumn]) -> bool:
    return not any(getattr(side, "leakage", None) for side in found.measurements.values())


SECTION = Section[ByColumn](
    name="linkage",
    order=10,
    result=ByColumn,
    applies=lambda side: side.data.hidden_people is not None,
    measure=_measure,
    lines=_lines,
    rows=_rows,
    limits=[
        Limit("leakage.headline", ABOVE_CHANCE, _headline_checks, ONE_ROW),
        Limit("leakage.linked_tmr", ABOVE_CHANCE, _tmr_checks, ONE_ROW, _is_all_that_was_named),
        *(Limit(f"leakage.{scenario}", ABOVE_CHANCE, partial(_scenario_checks, scenario)) for scenario in SCENARIOS),
    ],
)
