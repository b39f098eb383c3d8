"""The one rule behind every limit: it is met only if the data shows that it is. docs/gate.md describes it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dvpf.attacks.preconditions import Doubt, roughly
from dvpf.attacks.results import Check

_MOST_TIMES_AS_MANY = 100  # beyond this, more rows are no practical remedy
_SEVERITY = ("passed", "undecided", "over")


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


def _too_wide(found: Estimate, limit: float) -> Doubt:
    end = found.unfavourable_end
    finding = "the rows are too few to " + (f"rule out {found.show(end)}" if math.isfinite(end) else "bound it")
    factor = _times_as_many(found, limit)
    if found.people is None:
        return Doubt(finding, f"give more {found.who}")
    if not 1 < factor < math.inf:
        return Doubt(finding, f"give several times as many {found.who}, or loosen the limit")
    if factor > _MOST_TIMES_AS_MANY and found.people > _MOST_TIMES_AS_MANY:
        return Doubt(finding, f"loosen the limit, or give over {_MOST_TIMES_AS_MANY} times as many {found.who}")
    return Doubt(finding, f"give about {roughly(found.people * (factor - 1))} more {found.who}")


def undecided(subject: str, statement: str, doubts: Iterable[Doubt]) -> Check:
    distinct = list(dict.fromkeys(doubts))
    return Check(
        subject=subject,
        outcome="undecided",
        reason=f"{statement}, but {', and '.join(doubt.finding for doubt in distinct)}",
        remedy="; ".join(dict.fromkeys(doubt.remedy for doubt in distinct)),
    )


def judge(subject: str, found: Estimate, limit: float, doubts: Iterable[Doubt] = ()) -> Check:
    """Failed if the figure breaks the limit and is not luck; passed if its whole interval is within, beyond doubt."""
    demand = f"{found.show(limit)} is allowed" if found.is_cost else f"at least {found.show(limit)} is required"
    statement = f"{found.verb} {found.show(found.value)}, where {demand}"
    may_be_luck = found.is_within(found.favourable_end, found.best)
    if not found.is_within(found.value, limit) and not may_be_luck:
        return Check(subject=subject, outcome="over", reason=statement)
    doubts = list(doubts)
    if found.is_within(found.worst, limit):
        side = "below" if found.is_cost else "above"
        remedy = f"set a limit that lies {side} {found.show(found.worst)}"
        doubts.insert(0, Doubt("no score could break that limit", remedy))
    elif not found.is_within(found.unfavourable_end, limit):
        doubts.append(_too_wide(found, limit))
    if doubts:
        return undecided(subject, statement, doubts)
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
    return check.but(reason=f"{words} {check.reason}")


def judge_floor(
    subject: str,
    value: float,
    floor: float,
    interval: tuple[float, float] | None = None,
    *,
    people: int | None = None,
    who: str = "test people",
    doubts: Iterable[Doubt] = (),
) -> Check:
    """A share without an interval can fail, and never pass."""
    found = Estimate(value=value, interval=interval or (0, value), best=1, worst=0, people=people, who=who)
    return judge(subject, found, floor, doubts)
