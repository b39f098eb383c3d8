"""The one rule behind every limit: it is met only if the data shows that it is. docs/gate.md describes it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dvpf.attacks.base import MANY_CLASSES
from dvpf.attacks.preconditions import UnmetPrecondition, about_coding, about_raw_rows, about_thin_classes, roughly
from dvpf.attacks.results import AttackResult, Check
from dvpf.data.labels import MISSING, Labels

_MOST_TIMES_AS_MANY = 100  # beyond this, more rows are no practical remedy
_SEVERITY = ("passed", "undecided", "over")
_MOST_TIMES_CHANCE = 10  # with many classes, a few points above chance are already this many times chance
_CLASS_READ_OUTRIGHT = 0.5  # recall minus false positive rate
_MOST_ROWS_IN_RARE_COMBINATIONS = 0.05
FEWER_COMBINATIONS = "give more rows, merge classes, or name fewer attributes at a time"
_LEAST_ROWS = 60  # of a combination; rarer ones are left out, since they could never be judged
_MOST_ATTRIBUTES = 6


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.02 else f"{share:.1%}"


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A measured figure, on a scale from `best` to `worst`."""

    value: float
    interval: tuple[float, float]
    best: float
    worst: float
    people: int | None = None  # on whom the interval rests
    who: str = "test people"
    verb: str = "is"
    show: Callable[[float], str] = percent
    is_share: bool = True

    @property
    def is_cost(self) -> bool:
        """Whether less is better."""
        return self.best < self.worst

    @property
    def favourable_end(self) -> float:
        return self.interval[0 if self.is_cost else 1]

    @property
    def unfavourable_end(self) -> float:
        return self.interval[1 if self.is_cost else 0]

    def is_within(self, figure: float, limit: float) -> bool:
        return figure <= limit if self.is_cost else figure >= limit


def _times_as_many(found: Estimate, limit: float) -> float:
    """The factor on the people that would bring the interval within the limit, if the figure stayed much as it is."""
    end = found.unfavourable_end
    # A cost is the worst of many, so luck keeps it off the best value; and luck may have put it beyond the limit.
    halfway = (found.best + limit) / 2
    expected = found.value
    if not found.is_within(expected, limit) or (found.is_cost and expected < halfway):
        expected = halfway
    if expected == limit or math.isinf(end):
        return math.inf
    factor = ((end - found.value) / (limit - expected)) ** 2
    if found.is_share and 0 < end < 1:  # a Wilson interval has the spread of its own end
        factor *= limit * (1 - limit) / (end * (1 - end))
    return factor


def _too_wide(found: Estimate, limit: float) -> UnmetPrecondition:
    end = found.unfavourable_end
    finding = "the rows are too few to " + (f"rule out {found.show(end)}" if math.isfinite(end) else "bound it")
    factor = _times_as_many(found, limit)
    if found.people is None:
        return UnmetPrecondition(finding, f"give more {found.who}")
    if not 1 < factor < math.inf:
        return UnmetPrecondition(finding, f"give several times as many {found.who}, or loosen the limit")
    if factor > _MOST_TIMES_AS_MANY and found.people > _MOST_TIMES_AS_MANY:
        return UnmetPrecondition(
            finding, f"loosen the limit, or give over {_MOST_TIMES_AS_MANY} times as many {found.who}"
        )
    return UnmetPrecondition(finding, f"give about {roughly(found.people * (factor - 1))} more {found.who}")


def undecided(subject: str, statement: str, unmet: Iterable[UnmetPrecondition]) -> Check:
    distinct = list(dict.fromkeys(unmet))
    return Check(
        subject=subject,
        outcome="undecided",
        reason=f"{statement}, but {', and '.join(doubt.finding for doubt in distinct)}",
        remedy="; ".join(dict.fromkeys(doubt.remedy for doubt in distinct)),
    )


def judge(subject: str, found: Estimate, limit: float, unmet: Iterable[UnmetPrecondition] = ()) -> Check:
    """Failed if the figure breaks the limit and is not luck; passed if its whole interval is within, beyond doubt."""
    demand = f"{found.show(limit)} is allowed" if found.is_cost else f"at least {found.show(limit)} is required"
    statement = f"{found.verb} {found.show(found.value)}, where {demand}"
    may_be_luck = found.is_within(found.favourable_end, found.best)
    if not found.is_within(found.value, limit) and not may_be_luck:
        return Check(subject=subject, outcome="over", reason=statement)
    unmet = list(unmet)
    if found.is_within(found.worst, limit):
        side = "below" if found.is_cost else "above"
        remedy = f"set a limit that lies {side} {found.show(found.worst)}"
        unmet.insert(0, UnmetPrecondition("no score could break that limit", remedy))
    elif not found.is_within(found.unfavourable_end, limit):
        unmet.append(_too_wide(found, limit))
    if unmet:
        return undecided(subject, statement, unmet)
    bound = f"{found.show(found.unfavourable_end)} {'at most' if found.is_cost else 'at least'}"
    reason = f"{found.verb} {found.show(found.value)}, and {bound}, where {demand}"
    return Check(subject=subject, outcome="passed", reason=reason)


def unmeasured(subject: str, remedy: str) -> Check:
    return Check(subject=subject, outcome="undecided", reason="was not measured", remedy=remedy)


def worst_of(checks: Sequence[Check]) -> Check:
    """Of equally bad ones, the first."""
    return max(checks, key=lambda check: _SEVERITY.index(check.outcome))


def qualified(check: Check, words: str) -> Check:
    """With `words` between its subject and its reason."""
    return check.replace(reason=f"{words} {check.reason}")


def judge_floor(
    subject: str,
    value: float,
    floor: float,
    interval: tuple[float, float] | None = None,
    *,
    people: int | None = None,
    who: str = "test people",
    unmet: Iterable[UnmetPrecondition] = (),
) -> Check:
    """A share without an interval can fail, and never pass."""
    found = Estimate(value=value, interval=interval or (0, value), best=1, worst=0, people=people, who=who)
    return judge(subject, found, floor, unmet)


def allowed_score(limit: float, chance: float) -> float:
    return min(chance + limit, _MOST_TIMES_CHANCE * chance)


def _estimate(found: AttackResult, verb: str, who: str) -> Estimate:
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


def is_class_exposed(found: AttackResult, limit: float) -> bool:
    worst = found.worst_class
    return worst is not None and worst.advantage_at_least > _allowed_advantage(limit, found.chance)


def _about_worst_class(found: AttackResult, limit: float, who: str) -> Iterator[UnmetPrecondition]:
    """Among very many classes, some small one always stands out by luck."""
    worst = found.worst_class
    if worst is None or worst.advantage_at_least <= 0 or not 1 / MANY_CLASSES <= found.chance < 1 / 2:
        return
    if worst.recall - worst.false_positive_rate > _allowed_advantage(limit, found.chance):
        finding = f"an attacker may tell the class {worst.name!r} from the rest, of which it finds {worst.recall:.0%}"
        yield UnmetPrecondition(finding, f"give several times as many {who} of that class")


def judge_attack(
    subject: str,
    found: AttackResult,
    limit: float,
    raw: AttackResult | None = None,
    unmet: Iterable[UnmetPrecondition] = (),
    who: str = "test people",
) -> Check:
    """`raw` is the same reading of the raw rows, if these were made from any. `unmet` are those about the rows."""
    unmet = [
        *unmet,
        *about_coding(found),
        *about_thin_classes(found),
        *about_raw_rows(raw),
        *_about_worst_class(found, limit, who),
    ]
    check = judge(subject, _estimate(found, "is read at", who), allowed_score(limit, found.chance), unmet)
    worst = found.worst_class
    if check.outcome != "over" and found.below_chance is None and worst and is_class_exposed(found, limit):
        reason = (
            f"has the class {worst.name!r}, of which an attacker finds {worst.recall:.0%} while wrongly flagging "
            f"{worst.false_positive_rate:.0%} of the others"
        )
        return Check(subject=subject, outcome="over", reason=reason)
    if check.outcome == "passed" and found.unlabelled_rows:
        return check.replace(reason=f"{check.reason}, leaving out {found.unlabelled_rows:,} of the rows as unlabelled")
    return check


def judge_number(
    subject: str, limit: float, above_median: AttackResult | None, exact: AttackResult | None, who: str = "test people"
) -> Iterator[Check]:
    """The ways in which a number is attacked beside its ranges."""
    if above_median is not None:
        check = judge(subject, _estimate(above_median, "is read at", who), allowed_score(limit, above_median.chance))
        if allowed_score(limit, above_median.chance) < 1:  # the ranges alone may have a limit that they can break
            yield qualified(check, "as above or below its median")
    if exact is not None:  # some exact values are always rare, so these count only where they are shown to leak
        is_shown = (exact.at_least or 0) > allowed_score(limit, exact.chance) or is_class_exposed(exact, limit)
        if is_shown:
            yield qualified(judge_attack(subject, exact, limit), "by its exact values")


def judge_combination(
    subject: str,
    found: AttackResult,
    limit: float,
    raw: AttackResult | None,
    unmet: Sequence[UnmetPrecondition],
    who: str = "test people",
) -> Check:
    """Of named attributes taken together. A row whose combination is rare has no label."""
    share = found.unlabelled_rows / (found.unlabelled_rows + (found.test_rows or 1))
    if share > _MOST_ROWS_IN_RARE_COMBINATIONS:
        unmet = [
            *unmet,
            UnmetPrecondition(f"{share:.0%} of the rows have a combination too rare to attack", FEWER_COMBINATIONS),
        ]
    return judge_attack(subject, found, limit, raw, unmet, who)


def judge_linked(subject: str, found: AttackResult, allowed: float, unmet: Iterable[UnmetPrecondition]) -> Check:
    """`allowed` is a true match rate."""
    return judge(subject, _estimate(found, "is linked at", "test people with several rows"), allowed, unmet)


def combinations_of(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each pair of the attributes, and all of them, by the name of their joint label."""
    sets = [*combinations(names, 2), *([tuple(names)] if len(names) > 2 else [])]
    return {" & ".join(chosen): chosen for chosen in sets}


def joint_labels(attributes: dict[str, Labels]) -> dict[str, Labels]:
    """For each pair of the attributes, and for all of them. A row whose combination is rare has no label."""
    first = set(list(attributes)[:_MOST_ATTRIBUTES])
    found = {}
    for joint_name, chosen in combinations_of(list(attributes)).items():
        if len(chosen) == 2 and not first.issuperset(chosen):
            continue
        codes = np.stack([attributes[name].codes for name in chosen], 1)
        combined, inverse, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        is_kept = (counts >= _LEAST_ROWS) & (combined != MISSING).all(1)
        if is_kept.sum() > 1:
            classes = [
                " & ".join(attributes[name].classes[code] for name, code in zip(chosen, row, strict=True))
                for row in combined[is_kept]
            ]
            found[joint_name] = Labels(classes, np.where(is_kept, is_kept.cumsum() - 1, MISSING)[inverse.ravel()])
    return found
