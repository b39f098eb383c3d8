"""The strongest attacker by the number of rows that it has, which hints at what one with more would read."""

from collections.abc import Iterator

import numpy as np

from dvpf.attacks.results import Headline, Result
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import SIDE, attack
from dvpf.audit.campaigns import WITH_UNLABELLED
from dvpf.audit.evidence import Attribute
from dvpf.audit.section import Section
from dvpf.data.splits import hold_out

_SHARES = (0.01, 0.03, 0.1, 0.3)
_LEAST_RISE = 0.01


class CurvePoint(Result):
    share: float
    rows: int
    strongest: float


class LearningCurve(Result):
    by_rows: list[CurvePoint] | None = None
    still_rising: bool = False


def _points(attribute: Attribute) -> Iterator[CurvePoint]:
    vectors = attribute.side.vectors
    rows = vectors.data.parts["attack"]
    known = rows.labels[attribute.name]
    for share in _SHARES:
        has = hold_out(np.arange(len(known.codes)), share, 0, known.codes)
        if len(np.unique(known.codes[has])) < 2:
            continue
        views, raw = (one.views.knowing(has) for one in (vectors, vectors.raw))
        scores = attack(views, known.codes[has], len(known.classes), SIDE, groups=rows.groups[has], raw=raw)
        yield CurvePoint(share=share, rows=int(has.sum()), strongest=strongest(attribute.truth, scores)[1])
    attackers = attribute.headline.attackers
    with_all = max(score.balanced_accuracy for name, score in attackers.items() if not name.endswith(WITH_UNLABELLED))
    yield CurvePoint(share=1.0, rows=len(known.codes), strongest=with_all)


def is_rising(curve: list[CurvePoint], headline: Headline) -> bool:
    """Whether the last step of the curve gained more than the test rows' noise, with the same attackers."""
    low, high = headline.interval
    same = max(score.balanced_accuracy for name, score in headline.attackers.items() if name in SIDE)
    return len(curve) > 1 and low > headline.chance and same - curve[-2].strongest > max((high - low) / 2, _LEAST_RISE)


def _measure(attribute: Attribute) -> LearningCurve:
    curve = list(_points(attribute))
    return LearningCurve(by_rows=curve, still_rising=is_rising(curve, attribute.headline))


def sentences(found: LearningCurve) -> Iterator[str]:
    if found.still_rising:
        yield "Its score was still rising with its number of rows, so an attacker with more will read more."


SECTION = Section[dict[str, LearningCurve]](
    name="learning_curve",
    inside="leakage",
    order=90,
    result=dict[str, LearningCurve],
    is_slow=True,
    measure_attribute=_measure,
    beyond_the_gate="attackers with more rows",
)
