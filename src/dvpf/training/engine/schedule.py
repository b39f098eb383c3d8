"""Schedules: alpha's, from the paper's appendix C.2, and the learning rate's."""

import math

INCREMENT = 0.5
STEEPNESS = 12.0
_LINEAR_SHARE = 1 / 3
LAST_RATE = 0.05


def alpha_at(
    progress: float, start: float, end: float, increment: float = INCREMENT, steepness: float = STEEPNESS
) -> float:
    """Linear over the first third, for `increment` of the way; then a logistic curve up to `end` at progress 1."""
    if progress <= _LINEAR_SHARE:
        share = increment * progress / _LINEAR_SHARE
    else:
        rise = math.tanh(steepness * (progress - _LINEAR_SHARE) / 2) / math.tanh(steepness * (1 - _LINEAR_SHARE) / 2)
        share = increment + (1 - increment) * rise
    return start + (end - start) * share


def learning_rate_factor(progress: float, last: float) -> float:
    """Constant for the first half, then a cosine down to `last`."""
    return last + (1 - last) * (1 + math.cos(math.pi * max(2 * progress - 1, 0))) / 2
