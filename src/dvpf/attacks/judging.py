"""The rule behind every limit on leakage: it is met only if the data shows the leak to be under it."""

from typing import Literal

from dvpf.attacks.results import AsNumber, Check, Headline, Linkage, Reading
from dvpf.errors import listing

_MOST_TIMES_CHANCE = 10  # with many classes, a few points above chance are already this many times chance
_CLASS_READ_OUTRIGHT = 0.5  # recall minus false positive rate


def allowed_score(limit: float, chance: float) -> float:
    return min(chance + limit, _MOST_TIMES_CHANCE * chance)


def judge_reading(subject: str, found: Reading, limit: float) -> Check:
    return _judge(subject, found, allowed_score(limit, found.chance), "read")


def _judge(subject: str, found: Reading, allowed: float, verb: str) -> Check:
    at_most = 1.0 if found.at_most is None else found.at_most
    outcome: Literal["passed", "over", "undecided"] = "passed"
    reason = f"is {verb} at {found.strongest:.1%}, and at {at_most:.1%} at most, where {allowed:.1%} is allowed"
    if found.strongest > allowed:
        outcome, reason = "over", f"is {verb} at {found.strongest:.1%}, where {allowed:.1%} is allowed"
    elif at_most > allowed:
        outcome = "undecided"
        reason = (
            f"is {verb} at {found.strongest:.1%}, but the rows are too few to rule out {at_most:.1%}, where "
            f"{allowed:.1%} is allowed"
        )
    return Check(subject=subject, outcome=outcome, reason=reason)


def judge_linked(subject: str, found: Reading, allowed: float, is_informed: bool) -> Check:
    """`allowed` is a true match rate. A low one counts only if the attacker could learn how one person's rows vary."""
    check = _judge(subject, found, allowed, "linked")
    if check.outcome == "passed" and not is_informed:
        reason = "was linked only by attackers that had too few people with several rows to learn from"
        return Check(subject=subject, outcome="undecided", reason=reason)
    return check


def judge_linkage(subject: str, found: Linkage, limit: float) -> Check:
    return judge_linked(subject, found, allowed_score(limit, found.chance), found.learnt_from_identities)


def is_class_exposed(found: Headline, limit: float) -> bool:
    """Telling one class from the rest is held to the same limit. Its balanced accuracy gains half the advantage."""
    threshold = max(limit / (1 - found.chance), min(2 * limit, _CLASS_READ_OUTRIGHT))
    return found.worst_class is not None and found.worst_class.advantage_at_least > threshold


def doubt_about(found: Headline) -> str | None:
    """Why a low score would not mean a small leak."""
    if found.below_chance is not None:
        return (
            f"is read at {found.below_chance:.1%}, too far below chance to be luck: the attack and test rows "
            "probably name its classes differently"
        )
    if found.unseen_classes:
        return f"has test classes that the attackers never saw ({listing(found.unseen_classes, 3)})"
    if found.thin_classes:
        return f"has too few attack or test rows of {listing(found.thin_classes, 3)}"
    return None


def judge_headline(subject: str, found: Headline, limit: float) -> Check:
    check, worst = judge_reading(subject, found, limit), found.worst_class
    if check.outcome == "over":
        return check
    if found.below_chance is None and worst is not None and is_class_exposed(found, limit):
        reason = (
            f"has the class {worst.name!r}, of which an attacker finds {worst.recall:.0%} while wrongly flagging "
            f"{worst.false_positive_rate:.0%} of the others"
        )
        return Check(subject=subject, outcome="over", reason=reason)
    if doubt := doubt_about(found):
        return Check(subject=subject, outcome="undecided", reason=doubt)
    return check


def judge_leakage(
    subject: str, found: Headline, limit: float, as_number: AsNumber | None, exact: Headline | None
) -> Check:
    """The worst outcome among the ways in which the attribute was attacked."""
    checks = [judge_headline(subject, found, limit)]
    if as_number is not None:
        median = judge_reading(subject, as_number.above_median, limit)
        checks.append(median.model_copy(update={"reason": f"as above or below its median {median.reason}"}))
    # Some exact values are always rare, so these count only where they are shown to leak.
    if exact is not None and (exact.interval[0] > allowed_score(limit, exact.chance) or is_class_exposed(exact, limit)):
        checks.append(
            Check(
                subject=subject,
                outcome="over",
                reason=f"has its exact values read: {judge_headline('it', exact, limit)}",
            )
        )
    return max(checks, key=lambda check: ("passed", "undecided", "over").index(check.outcome))


def unmeasured(subject: str, remedy: str) -> Check:
    return Check(subject=subject, outcome="undecided", reason=f"was not measured: {remedy}")


def judge_floor(subject: str, value: float, floor: float) -> Check:
    reason = f"is {value:.1%}, where at least {floor:.1%} is required"
    return Check(subject=subject, outcome="passed" if value >= floor else "over", reason=reason)


def judge_gap(subject: str, rates: list[float], widest: float) -> Check:
    gap = max(rates) - min(rates)
    reason = f"is {100 * gap:.1f} points, where {100 * widest:.1f} are allowed"
    return Check(subject=subject, outcome="passed" if gap <= widest else "over", reason=reason)


def judge_ratio(subject: str, rates: list[float], highest: float) -> Check:
    reason = f"is {max(rates) / min(rates):.1f}, where {highest:g} is allowed"
    return Check(subject=subject, outcome="passed" if max(rates) <= highest * min(rates) else "over", reason=reason)
