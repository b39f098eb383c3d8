"""Schedules: alpha's, from the paper's appendix C.2, and the learning rate's."""

import math

_LINEAR_SHARE = 1 / 3
_REACHED_WHEN_LINEAR_ENDS = 0.5
_GROWTH = 12.0
_LAST_RATE = 0.05


def alpha_at(progress: float, start: float, end: float) -> float:
    """Linear over the first third, to halfway; then a logistic curve that reaches `end` at progress 1."""
    if progress <= _LINEAR_SHARE:
        share = _REACHED_WHEN_LINEAR_ENDS * progress / _LINEAR_SHARE
    else:
        rise = math.tanh(_GROWTH * (progress - _LINEAR_SHARE) / 2) / math.tanh(_GROWTH * (1 - _LINEAR_SHARE) / 2)
        share = _REACHED_WHEN_LINEAR_ENDS + (1 - _REACHED_WHEN_LINEAR_ENDS) * rise
    return start + (end - start) * share


def learning_rate_factor(progress: float) -> float:
    """Constant for the first half, then a cosine down to a twentieth."""
    return _LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * max(2 * progress - 1, 0))) / 2
