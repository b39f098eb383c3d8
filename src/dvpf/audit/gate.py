"""Hold an audit to a policy. Whatever a policy asks for and the audit could not measure fails."""

from collections.abc import Iterator, Mapping

from dvpf.attacks.judging import (
    allowed_score,
    judge_headline,
    judge_leakage,
    judge_linkage,
    judge_linked,
    judge_reading,
)
from dvpf.attacks.results import Check, Reading
from dvpf.audit.policy import GapLimits, LeakageLimits, Policy, UtilityFloors
from dvpf.audit.results import FalseMatches, Findings, Gate, Measurements, Utility

_SCENARIOS = {
    "strangers": "strangers alone",
    "worst_subgroup": "the worst subgroup",
    "several_photos": "several photos of a person",
    "repeated_releases": "repeated releases",
    "second_data": "other populations",
}


def _unmeasured(subject: str, remedy: str) -> Check:
    return Check(subject=subject, outcome="undecided", reason=f"was not measured: {remedy}")


def _scenario(findings: Findings, name: str, scenario: str) -> Reading | None:
    found = findings.final.leakage[name]
    if scenario == "several_photos" and found.several_photos is None and found.second_data is not None:
        return found.second_data.several_photos
    if scenario == "repeated_releases" and findings.funnel and not findings.funnel.is_random:
        return found  # every release is the same vector
    reading: Reading | None = getattr(found, scenario)
    return reading


def _headline_checks(side: Measurements, limit: float) -> Iterator[Check]:
    yield from (
        judge_leakage(name, found, limit, found.as_number, found.exact_values) for name, found in side.leakage.items()
    )
    yield from (judge_headline(name, found, limit) for name, found in side.joint.items())


def _linkage_checks(findings: Findings, limits: LeakageLimits) -> Iterator[Check]:
    if limits.linked_tmr is not None and not findings.final.linkage:
        yield _unmeasured("linking", "give --sensitive identity")
    for name, found in findings.final.linkage.items():
        is_informed, is_fixed = found.learnt_from_identities, findings.funnel and not findings.funnel.is_random
        if limits.headline is not None:
            yield judge_linkage(name, found, limits.headline)
        if limits.linked_tmr is not None:
            yield judge_linked(f"{name} (TMR)", found, limits.linked_tmr, is_informed)
        readings = {"strangers": found, "repeated_releases": found if is_fixed else found.repeated_releases}
        for scenario, words in _SCENARIOS.items():
            if (limit := getattr(limits, scenario)) is None:
                continue
            if reading := readings.get(scenario):
                yield judge_linked(f"{name} ({words})", reading, allowed_score(limit, reading.chance), is_informed)
            else:
                remedy = (
                    "give --funnel, and leave out --quick" if scenario in readings else "linking has no such figure"
                )
                yield _unmeasured(f"{name} ({words})", remedy)


def _leakage_checks(findings: Findings, limits: LeakageLimits) -> Iterator[Check]:
    side, remedy = findings.final, "give the data that it needs, and leave out --quick"
    if limits.headline is not None:
        yield from _headline_checks(side, limits.headline)
    for scenario, words in _SCENARIOS.items():
        for name in side.leakage if (limit := getattr(limits, scenario)) is not None else ():
            subject, reading = f"{name} ({words})", _scenario(findings, name, scenario)
            yield _unmeasured(subject, remedy) if reading is None else judge_reading(subject, reading, limit)
    if limits.other_attributes is not None:
        yield from (
            judge_reading(name, found, limits.other_attributes) for name, found in side.other_attributes.items()
        )
        if not side.other_attributes:
            yield _unmeasured("any other attribute", remedy)


def _at_least(subject: str, value: float | None, floor: float, remedy: str) -> Check:
    if value is None:
        return _unmeasured(subject, remedy)
    reason = f"is {value:.1%}, where at least {floor:.1%} is required"
    return Check(subject=subject, outcome="passed" if value >= floor else "over", reason=reason)


def _utility_checks(utility: Utility, floors: UtilityFloors) -> Iterator[Check]:
    for fmr, floor in floors.tmr.items():
        rates = [tmr for scored in utility.scored_pairs().values() if (tmr := scored.at_fmr[fmr].tmr) is not None]
        yield _at_least(f"TMR at FMR {fmr}", min(rates, default=None), floor, "give enough pairs with --verification")
    if floors.open_set is not None:
        search = utility.verification.open_set if utility.verification else None
        yield _at_least(
            "open-set identification",
            search.identified if search else None,
            floors.open_set,
            "give rows with identities",
        )
    if floors.accuracy is not None:
        yield _at_least("accuracy", utility.task.accuracy if utility.task else None, floors.accuracy, "give --utility")


def _false_match_ratio(column: str, groups: Mapping[str, FalseMatches], most: float) -> Check:
    subject, rates = f"the ratio of false matches by {column}", [group.fmr for group in groups.values()]
    if min(rates) == 0:
        return _unmeasured(subject, "a group has no false match at all, so give more rows")
    reason = f"is {max(rates) / min(rates):.1f}, where {most:g} is allowed"
    return Check(subject=subject, outcome="passed" if max(rates) <= most * min(rates) else "over", reason=reason)


def _gap_checks(utility: Utility, limits: GapLimits) -> Iterator[Check]:
    errors = {column: groups for column, groups in utility.group_errors().items() if len(groups) > 1}
    if limits.false_rejects is not None:
        for column, groups in errors.items():
            rates = [group.fnmr for group in groups.values()]
            gap = max(rates) - min(rates)
            yield Check(
                subject=f"the gap in false rejects by {column}",
                outcome="passed" if gap <= limits.false_rejects else "over",
                reason=f"is {100 * gap:.1f} points, where {100 * limits.false_rejects:.1f} are allowed",
            )
        if not errors:
            yield _unmeasured("the gap in false rejects", "give rows with identities and the attribute")
    if limits.false_match_ratio is not None:
        tables = [*errors.items(), *(utility.false_matches.groups.items() if utility.false_matches else ())]
        checks = [
            _false_match_ratio(column, groups, limits.false_match_ratio) for column, groups in tables if len(groups) > 1
        ]
        yield from checks or [_unmeasured("the ratio of false matches", "give more test rows")]


def _not_covered(findings: Findings, policy: Policy) -> list[str]:
    limits = policy.leakage
    is_covered = {
        "leakage from one row": limits.headline is not None
        or (limits.linked_tmr is not None and not findings.final.leakage),
        **{words: getattr(limits, name) is not None for name, words in _SCENARIOS.items() if name != "strangers"},
        "attributes that were not named": limits.other_attributes is not None,
        "attackers with more rows": False,
        "inversion": False,
        "the cost to utility": policy.utility != UtilityFloors(),
        "gaps between groups": policy.gaps != GapLimits(),
    }
    if findings.funnel and not findings.funnel.is_random:
        del is_covered[_SCENARIOS["repeated_releases"]]
    return [words for words, covered in is_covered.items() if not covered]


def gate(findings: Findings, fail_above: float | None, policy: Policy | None) -> Gate | None:
    """With both a limit and a policy, both must be met."""
    if fail_above is None and policy is None:
        return None
    policy = policy or Policy()
    limit = min((value for value in (fail_above, policy.leakage.headline) if value is not None), default=None)
    policy = policy.model_copy(update={"leakage": policy.leakage.model_copy(update={"headline": limit})})
    utility = findings.final.utility
    checks = [
        *_linkage_checks(findings, policy.leakage),
        *_leakage_checks(findings, policy.leakage),
        *_utility_checks(utility, policy.utility),
        *_gap_checks(utility, policy.gaps),
    ]
    return Gate(
        limit=limit,
        passed=all(check.outcome == "passed" for check in checks),
        over=[check.subject for check in checks if check.outcome == "over"],
        undecided=[check.subject for check in checks if check.outcome == "undecided"],
        checks=checks,
        not_covered=_not_covered(findings, policy),
    )


def gate_sentences(found: Gate) -> tuple[str, list[str]]:
    """The banner's title, and what it rests on."""
    shown = [f"{check}." for check in found.checks if found.passed or check.outcome != "passed"]
    if not found.checks and found.limit is not None:  # an audit stored before checks were recorded
        shown = [f"The limit was {100 * found.limit:.1f} points above chance."]
    if found.not_covered:
        shown.append(f"The gate did not cover {', '.join(found.not_covered[:-1])} or {found.not_covered[-1]}.")
    return "Gate passed, on these checks only." if found.passed else "Gate failed.", shown
