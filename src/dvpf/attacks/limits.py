"""The one rule behind every limit: it is met only if the data shows that it is.

The gate and --max-leakage both judge by it. docs/gate.md describes it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated

import numpy as np
from pydantic import Field

from dvpf.attacks.preconditions import (
    MANY_CLASSES,
    UnmetPrecondition,
    about_coding,
    about_raw_rows,
    about_thin_classes,
    roughly,
)
from dvpf.attacks.results import AttackResult, Check
from dvpf.data.labels import MISSING, Labels

_MOST_TIMES_AS_MANY = 100  # beyond this, more rows are no practical remedy
_SEVERITY = ("passed", "undecided", "over")
_MOST_TIMES_CHANCE = 10  # with many classes, a few points above chance are already this many times chance
_CLASS_READ_OUTRIGHT = 0.5  # recall minus false positive rate
_MOST_ROWS_IN_RARE_COMBINATIONS = 0.05
FEWER_COMBINATIONS = "give more rows, merge classes, or name fewer attributes at a time"
TRUE_LABELS = "give true labels for these rows"
_LEAST_ROWS_OF_A_COMBINATION = 60  # rarer ones are left out, since they could never be judged
_MOST_ATTRIBUTES = 6


ABOVE_CHANCE = Annotated[float, Field(ge=0, lt=1)]  # the kinds of value that a limit takes
SHARE = Annotated[float, Field(ge=0, le=1)]


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.02 else f"{share:.1%}"


@dataclass(frozen=True)
class Estimate:
    """A measured figure, on a scale from `best` to `worst`."""

    value: float
    interval: tuple[float, float]
    best: float
    worst: float
    people: int | None = None  # on whom the interval rests
    who: str = "test people"
    verb: str = "is"
    show: Callable[[float], str] = _percent
    is_share: bool = True
    is_model_labelled: bool = False

    @property
    def less_is_better(self) -> bool:
        return self.best < self.worst

    @property
    def unfavourable_end(self) -> float:
        return self.interval[1 if self.less_is_better else 0]

    def is_within(self, figure: float, limit: float) -> bool:
        return figure <= limit if self.less_is_better else figure >= limit


def _times_as_many(found: Estimate, limit: float) -> float:
    """Return the factor on the people that would bring the interval within the limit, if the figure stayed put."""
    end = found.unfavourable_end
    # A cost is the worst of many, so luck keeps it off the best value; and luck may have put it beyond the limit.
    halfway = (found.best + limit) / 2
    expected = found.value
    if not found.is_within(expected, limit) or (found.less_is_better and expected < halfway):
        expected = halfway
    if expected == limit or math.isinf(end):
        return math.inf
    factor = ((end - found.value) / (limit - expected)) ** 2
    if found.is_share and 0 < end < 1:  # a Wilson interval has the spread of its own end
        factor *= limit * (1 - limit) / (end * (1 - end))
    return factor


def _too_wide(found: Estimate, limit: float) -> UnmetPrecondition:
    end = found.unfavourable_end
    if found.is_model_labelled:  # more rows would mend little
        return UnmetPrecondition(f"guessed labels cannot rule out {found.show(end)}", TRUE_LABELS)
    finding = "the rows are too few to " + (f"rule out {found.show(end)}" if math.isfinite(end) else "bound it")
    factor = _times_as_many(found, limit)
    if found.people is None:
        remedy = f"give more {found.who}"
    elif not 1 < factor < math.inf:
        remedy = f"give several times as many {found.who}, or loosen the limit"
    elif factor > _MOST_TIMES_AS_MANY and found.people > _MOST_TIMES_AS_MANY:
        remedy = f"loosen the limit, or give over {_MOST_TIMES_AS_MANY} times as many {found.who}"
    else:
        remedy = f"give about {roughly(found.people * (factor - 1))} more {found.who}"
    return UnmetPrecondition(finding, remedy)


def undecided(subject: str, statement: str, unmet: Iterable[UnmetPrecondition]) -> Check:
    distinct = list(dict.fromkeys(unmet))
    findings = ", and ".join(one.finding for one in distinct)
    remedy = "; ".join(dict.fromkeys(one.remedy for one in distinct))
    return Check(subject=subject, outcome="undecided", reason=f"{statement}, but {findings}", remedy=remedy)


def judge(subject: str, found: Estimate, limit: float, unmet: Iterable[UnmetPrecondition] = ()) -> Check:
    """Fail a figure that is beyond the limit and not luck. Pass if its interval is within and nothing is `unmet`."""
    demand = f"{found.show(limit)} is allowed" if found.less_is_better else f"at least {found.show(limit)} is required"
    statement = f"{found.verb} {found.show(found.value)}, where {demand}"
    may_be_luck = any(found.is_within(end, found.best) for end in found.interval)
    if not found.is_within(found.value, limit) and not may_be_luck:
        return Check(subject=subject, outcome="over", reason=statement)
    unmet = list(unmet)
    if found.is_within(found.worst, limit):
        side = "below" if found.less_is_better else "above"
        remedy = f"set a limit that lies {side} {found.show(found.worst)}"
        unmet.insert(0, UnmetPrecondition("no score could break that limit", remedy))
    elif not found.is_within(found.unfavourable_end, limit):
        unmet.append(_too_wide(found, limit))
    if unmet:
        return undecided(subject, statement, unmet)
    bound = f"{found.show(found.unfavourable_end)} {'at most' if found.less_is_better else 'at least'}"
    reason = f"{found.verb} {found.show(found.value)}, and {bound}, where {demand}"
    return Check(subject=subject, outcome="passed", reason=reason)


def unmeasured(subject: str, remedy: str) -> Check:
    return Check(subject=subject, outcome="undecided", reason="was not measured", remedy=remedy)


def worst_of(checks: Sequence[Check]) -> Check:
    """Return the check with the worst outcome, or the first of several."""
    return max(checks, key=lambda check: _SEVERITY.index(check.outcome))


def qualified(check: Check, words: str) -> Check:
    """Insert `words` between a check's subject and its reason."""
    return check.replace(reason=f"{words} {check.reason}")


def judge_floor(
    subject: str,
    value: float,
    floor: float,
    interval: tuple[float, float] | None = None,
    people: int | None = None,
    unmet: Iterable[UnmetPrecondition] = (),
    who: str = "test people",
) -> Check:
    """Judge a share against the least that is required. Without an interval it can fail, and never pass."""
    found = Estimate(value, interval or (0, value), best=1, worst=0, people=people, who=who)
    return judge(subject, found, floor, unmet)


def allowed_score(limit: float, chance: float) -> float:
    return min(chance + limit, _MOST_TIMES_CHANCE * chance)


def _estimate(found: AttackResult, verb: str, who: str) -> Estimate:
    interval = (found.at_least, found.at_most)
    estimate = Estimate(found.strongest, interval, found.chance, 1, found.test_people, who, verb)
    return replace(estimate, is_model_labelled=found.is_model_labelled)


def _allowed_advantage(limit: float, chance: float) -> float:
    """Convert a limit to one on telling one class from the rest, whose balanced accuracy gains half the advantage."""
    return max(limit / (1 - chance), min(2 * limit, _CLASS_READ_OUTRIGHT))


def is_class_exposed(found: AttackResult, limit: float) -> bool:
    worst = found.worst_class
    return worst is not None and worst.advantage_at_least > _allowed_advantage(limit, found.chance)


def _about_worst_class(found: AttackResult, limit: float, who: str) -> Iterator[UnmetPrecondition]:
    """Object if one class may be exposed. Among very many classes, some small one always stands out by luck."""
    worst = found.worst_class
    if worst is None or worst.advantage_at_least <= 0 or not 1 / MANY_CLASSES <= found.chance < 1 / 2:
        return
    if (worst.advantage_at_most or worst.recall - worst.false_positive_rate) > _allowed_advantage(limit, found.chance):
        finding = f"an attacker may tell the class {worst.name!r} from the rest, of which it finds {worst.recall:.0%}"
        remedy = TRUE_LABELS if found.is_model_labelled else f"give several times as many {who} of that class"
        yield UnmetPrecondition(finding, remedy)


def judge_attack(
    subject: str,
    found: AttackResult,
    limit: float,
    raw: AttackResult | None = None,
    unmet: Iterable[UnmetPrecondition] = (),
    who: str = "test people",
) -> Check:
    """Judge an attack against a limit above chance. `raw` is the same attack on the raw rows, if there are any."""
    unmet = [*unmet, *about_coding(found), *about_thin_classes(found), *about_raw_rows(raw)]
    unmet += _about_worst_class(found, limit, who)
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
    """Judge the ways in which a number is attacked beside its ranges."""
    # The ranges alone may have a limit that they can break.
    if above_median is not None and (allowed := allowed_score(limit, above_median.chance)) < 1:
        check = judge(subject, _estimate(above_median, "is read at", who), allowed)
        yield qualified(check, "as above or below its median")
    # Some exact values are always rare, so these count only where they are shown to leak.
    if exact and (exact.at_least > allowed_score(limit, exact.chance) or is_class_exposed(exact, limit)):
        yield qualified(judge_attack(subject, exact, limit), "by its exact values")


def judge_combination(
    subject: str,
    found: AttackResult,
    limit: float,
    raw: AttackResult | None,
    unmet: Sequence[UnmetPrecondition],
    who: str = "test people",
) -> Check:
    """Judge attributes taken together. Each may be hidden while a combination, such as their XOR, is plain to read."""
    share = found.unlabelled_rows / (found.unlabelled_rows + (found.test_rows or 1))
    if share > _MOST_ROWS_IN_RARE_COMBINATIONS:
        finding = f"{share:.0%} of the rows have a combination too rare to attack"
        unmet = [*unmet, UnmetPrecondition(finding, FEWER_COMBINATIONS)]
    return judge_attack(subject, found, limit, raw, unmet, who)


def judge_linked(subject: str, found: AttackResult, allowed: float, unmet: Iterable[UnmetPrecondition]) -> Check:
    """Judge a linkage attack against the highest true match rate that is `allowed`."""
    return judge(subject, _estimate(found, "is linked at", "test people with several rows"), allowed, unmet)


def combinations_of(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return each pair of the attributes, and all of them, by the name of their joint label."""
    sets = [*combinations(names, 2), *([tuple(names)] if len(names) > 2 else [])]
    return {" & ".join(chosen): chosen for chosen in sets}


def joint_labels(attributes: dict[str, Labels]) -> dict[str, Labels]:
    """Return the labels of `combinations_of` the attributes. A row whose combination is rare has no label."""
    first = set(list(attributes)[:_MOST_ATTRIBUTES])
    found = {}
    for joint_name, chosen in combinations_of(list(attributes)).items():
        if len(chosen) == 2 and not first.issuperset(chosen):
            continue
        codes = np.stack([attributes[name].codes for name in chosen], 1)
        combined, inverse, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        is_kept = (counts >= _LEAST_ROWS_OF_A_COMBINATION) & (combined != MISSING).all(1)
        if is_kept.sum() > 1:
            classes = [
                " & ".join(attributes[name].classes[code] for name, code in zip(chosen, row, strict=True))
                for row in combined[is_kept]
            ]
            found[joint_name] = Labels(classes, np.where(is_kept, is_kept.cumsum() - 1, MISSING)[inverse.ravel()])
    return found
