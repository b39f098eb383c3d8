"""Whether one person's records can still be linked, when the identity column is what should be hidden."""

from collections.abc import Iterator
from functools import partial

from dvpf.attacks.limits import ABOVE_CHANCE, allowed_score, judge_linked, unmeasured
from dvpf.attacks.linkage import link
from dvpf.attacks.preconditions import about_linkers, about_raw_rows
from dvpf.attacks.results import AttackResult, Check, Linkage, RepeatedReleases
from dvpf.attacks.views import Views
from dvpf.audit.data import AuditData, rows_to_link
from dvpf.audit.measurements import REPEATS, Measurements
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import CLEAR_LEAK, ONE_ROW, SCENARIOS, Level, Limit, Line, Section, SectionResults, one_in
from dvpf.audit.vectors import AuditedVectors

ByColumn = SectionResults[dict[str, Linkage]]


def _linked(data: AuditData, views: Views) -> Linkage:
    rows = rows_to_link(data.parts)
    return link(views.as_given, data.attack.groups, views.query[rows], data.test.groups[rows], blinding=views.blinding)


def _measure(vectors: AuditedVectors, found: Measurements) -> dict[str, Linkage]:
    linkage = _linked(vectors.data, vectors.views)
    if vectors.averaged_releases is not None:
        repeated = _linked(vectors.data, vectors.averaged_releases).without_details()
        linkage = linkage.replace(repeated_releases=RepeatedReleases(**repeated, releases=REPEATS))
    return {str(vectors.data.hidden_people): linkage}


def _judged(found: ByColumn, name: str, subject: str, result: AttackResult, highest: float) -> Check:
    raw = found.before[name] if found.before else None
    unmet = [*about_attack(found.audit), *about_linkers(found.final[name]), *about_raw_rows(raw)]
    return judge_linked(subject, result, highest, unmet)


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


def _lines(found: ByColumn) -> Iterator[Line]:
    for (name, linkage), check in zip(found.final.items(), _headline_checks(found, CLEAR_LEAK), strict=True):
        before = found.before[name] if found.before else None
        level, title = _level(linkage, before is not None, check.outcome)
        yield Line(level=level, topic="hidden", title=title, text=" ".join(_sentences(linkage, before)))


def _rows(found: ByColumn) -> Iterator[list[str]]:
    for name, final in found.final.items():
        both = [side[name] for side in found.sides.values()]
        yield [f"{name}: linked, TMR at FMR 1e-3", *(f"{one.strongest:.2%}" for one in both), f"{final.chance:.2%}"]
        yield [f"{name}: linked, rank-1", *(f"{one.rank_1:.2%}" for one in both), f"{1 / final.people:.2%}"]


def _headline_checks(found: ByColumn, limit: float) -> list[Check]:
    return [_judged(found, name, name, one, allowed_score(limit, one.chance)) for name, one in found.final.items()]


def _tmr_checks(found: ByColumn, highest: float) -> list[Check]:
    checks = [_judged(found, name, f"{name} (TMR)", linkage, highest) for name, linkage in found.final.items()]
    return checks or [unmeasured("linking", "give --sensitive identity")]


def _scenario_checks(scenario: str, found: ByColumn, limit: float) -> Iterator[Check]:
    for name, linkage in found.final.items():
        subject = f"{name} ({SCENARIOS[scenario]})"
        repeated = linkage if found.audit.releases_are_alike else linkage.repeated_releases
        results = {"strangers": linkage, "repeated_releases": repeated}
        if scenario not in results:
            remedy = "linking has no such figure, so audit the identity under a policy without this limit"
            yield unmeasured(subject, remedy)
        elif result := results[scenario]:
            yield _judged(found, name, subject, result, allowed_score(limit, result.chance))
        else:
            yield unmeasured(subject, "give --funnel, and leave out --quick")


LINKAGE = Section(
    name="linkage",
    order=10,
    applies=lambda vectors: vectors.data.hidden_people is not None,
    measure=_measure,
    lines=_lines,
    rows=_rows,
    limits=[
        Limit("leakage.headline", ABOVE_CHANCE, _headline_checks, ONE_ROW),
        Limit("leakage.linked_tmr", ABOVE_CHANCE, _tmr_checks, ONE_ROW, lambda audit: not audit.final.leakage),
        *(Limit(f"leakage.{scenario}", ABOVE_CHANCE, partial(_scenario_checks, scenario)) for scenario in SCENARIOS),
    ],
)
