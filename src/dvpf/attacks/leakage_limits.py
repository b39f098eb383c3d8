"""Hand what attackers read to the rule in `judging`, in the same way for the gate and for --max-leakage."""

from collections.abc import Iterable, Iterator, Sequence

from dvpf.attacks.base import MANY_CLASSES
from dvpf.attacks.judging import Estimate, judge, qualified
from dvpf.attacks.preconditions import Doubt, about_coding, about_raw_rows, about_thin_classes
from dvpf.attacks.results import Check, Reading

_MOST_TIMES_CHANCE = 10  # with many classes, a few points above chance are already this many times chance
_CLASS_READ_OUTRIGHT = 0.5  # recall minus false positive rate
_MOST_ROWS_IN_RARE_COMBINATIONS = 0.05
FEWER_COMBINATIONS = "give more rows, merge classes, or name fewer attributes at a time"


def allowed_score(limit: float, chance: float) -> float:
    return min(chance + limit, _MOST_TIMES_CHANCE * chance)


def _estimate(found: Reading, verb: str, who: str) -> Estimate:
    return Estimate(
        value=found.strongest,
        interval=(found.strongest if found.at_least is None else found.at_least, found.at_most or 1),
        best=found.chance,
        worst=1,
        people=found.test_people,
        who=who,
        verb=verb,
    )


def _allowed_advantage(limit: float, chance: float) -> float:
    """Telling one class from the rest is held to the same limit. Its balanced accuracy gains half the advantage."""
    return max(limit / (1 - chance), min(2 * limit, _CLASS_READ_OUTRIGHT))


def is_class_exposed(found: Reading, limit: float) -> bool:
    worst = found.worst_class
    return worst is not None and worst.advantage_at_least > _allowed_advantage(limit, found.chance)


def _about_worst_class(found: Reading, limit: float, who: str) -> Iterator[Doubt]:
    """Among very many classes, some small one always stands out by luck."""
    worst = found.worst_class
    if worst is None or worst.advantage_at_least <= 0 or not 1 / MANY_CLASSES <= found.chance < 1 / 2:
        return
    if worst.recall - worst.false_positive_rate > _allowed_advantage(limit, found.chance):
        finding = f"an attacker may tell the class {worst.name!r} from the rest, of which it finds {worst.recall:.0%}"
        yield Doubt(finding, f"give several times as many {who} of that class")


def judge_reading(
    subject: str,
    found: Reading,
    limit: float,
    raw: Reading | None = None,
    doubts: Iterable[Doubt] = (),
    who: str = "test people",
) -> Check:
    """`raw` is the same reading of the raw rows, if these were made from any. `doubts` are those about the rows."""
    doubts = [
        *doubts,
        *about_coding(found),
        *about_thin_classes(found),
        *about_raw_rows(raw),
        *_about_worst_class(found, limit, who),
    ]
    check = judge(subject, _estimate(found, "is read at", who), allowed_score(limit, found.chance), doubts)
    worst = found.worst_class
    if check.outcome != "over" and found.below_chance is None and worst and is_class_exposed(found, limit):
        reason = (
            f"has the class {worst.name!r}, of which an attacker finds {worst.recall:.0%} while wrongly flagging "
            f"{worst.false_positive_rate:.0%} of the others"
        )
        return Check(subject=subject, outcome="over", reason=reason)
    if check.outcome == "passed" and found.unlabelled_rows:
        return check.but(reason=f"{check.reason}, leaving out {found.unlabelled_rows:,} of the rows as unlabelled")
    return check


def judge_number(
    subject: str, limit: float, above_median: Reading | None, exact: Reading | None, who: str = "test people"
) -> Iterator[Check]:
    """The ways in which a number is attacked beside its ranges."""
    if above_median is not None:
        check = judge(subject, _estimate(above_median, "is read at", who), allowed_score(limit, above_median.chance))
        if allowed_score(limit, above_median.chance) < 1:  # the ranges alone may have a limit that they can break
            yield qualified(check, "as above or below its median")
    if exact is not None:  # some exact values are always rare, so these count only where they are shown to leak
        is_shown = (exact.at_least or 0) > allowed_score(limit, exact.chance) or is_class_exposed(exact, limit)
        if is_shown:
            yield qualified(judge_reading(subject, exact, limit), "by its exact values")


def judge_combination(
    subject: str,
    found: Reading,
    limit: float,
    raw: Reading | None,
    doubts: Sequence[Doubt],
    who: str = "test people",
) -> Check:
    """Of named attributes taken together. A row whose combination is rare has no label."""
    share = found.unlabelled_rows / (found.unlabelled_rows + (found.test_rows or 1))
    if share > _MOST_ROWS_IN_RARE_COMBINATIONS:
        doubts = [*doubts, Doubt(f"{share:.0%} of the rows have a combination too rare to attack", FEWER_COMBINATIONS)]
    return judge_reading(subject, found, limit, raw, doubts, who)


def judge_linked(subject: str, found: Reading, allowed: float, doubts: Iterable[Doubt]) -> Check:
    """`allowed` is a true match rate."""
    return judge(subject, _estimate(found, "is linked at", "test people with several rows"), allowed, doubts)
