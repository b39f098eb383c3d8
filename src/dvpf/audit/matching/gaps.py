"""Hand the differences between groups to the rule in `attacks.judging`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from dvpf.attacks.judging import Estimate, judge
from dvpf.attacks.preconditions import Doubt
from dvpf.attacks.results import Check
from dvpf.audit.matching.results import FalseMatches, GroupErrors
from dvpf.statistics.intervals import widest_difference

_WHO = "people across the groups"


def _people(groups: Sequence[FalseMatches]) -> int | None:
    return sum(group.people or 0 for group in groups) or None


def judge_gap(subject: str, groups: Sequence[GroupErrors], widest: float, doubts: Iterable[Doubt]) -> Check:
    """Of the false reject rates."""
    rates = np.array([group.fnmr for group in groups])
    found = Estimate(
        value=float(np.ptp(rates)),
        interval=widest_difference(rates, np.array([group.fnmr_interval or (0, 1) for group in groups])),
        best=0,
        worst=1,
        people=_people(groups),
        who=_WHO,
        show=lambda gap: f"{100 * gap:.1f} points",
        is_share=False,
    )
    return judge(subject, found, widest, doubts)


def judge_ratio(subject: str, groups: Sequence[FalseMatches], highest: float, doubts: Iterable[Doubt]) -> Check:
    """Of the false match rates. A group with no false match leaves the ratio without an upper bound."""
    intervals = np.array([group.fmr_interval or (0, 1) for group in groups])
    rates = np.array([group.fmr for group in groups])
    if rates.min() > 0:
        value = rates.max() / rates.min()
        low, high = np.exp(widest_difference(np.log(rates), np.log(intervals)))
    else:
        low = max(intervals[:, 0].max() / intervals[:, 1].min(), 1)
        value = low
        high = math.inf
    found = Estimate(
        value=value,
        interval=(low, high),
        best=1,
        worst=math.inf,
        people=_people(groups),
        who=_WHO,
        verb="is" if math.isfinite(high) else "is at least",
        show=lambda ratio: f"{ratio:.1f}",
        is_share=False,
    )
    return judge(subject, found, highest, doubts)
