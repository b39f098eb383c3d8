"""Find Z's width from the TMR that a few widths lose. Each width costs a fit, so it tries as few as it can."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dvpf.training.settings import WidthSettings

_LEAST_LOSS = 1e-3  # a smaller one is noise, and has no logarithm
_LONGEST_STEP = 2.0  # times the width


@dataclass(frozen=True)
class Widths:
    """The widths that a funnel can have: multiples of `step` between two ends."""

    narrowest: int
    widest: int
    step: int

    @classmethod
    def of(cls, rank: int, blocks: int, contrasts: int, settings: WidthSettings) -> "Widths":
        """A funnel without blocks hides only by leaving directions out, so it leaves out the class means at least."""
        if blocks:
            return cls(max(round(settings.least_share * rank / blocks), 2) * blocks, rank // blocks * blocks, blocks)
        widest = max(rank - max(contrasts, 1), round(settings.roomy_share * rank), 1)
        return cls(min(max(round(settings.least_share * rank), 1), widest), widest, 1)

    def nearest(self, width: float) -> int:
        return min(max(round(width / self.step) * self.step, self.narrowest), self.widest)


@dataclass(frozen=True)
class WidthSearch:
    widths: Widths
    measure: Callable[[int], float]  # the TMR that a width loses
    settings: WidthSettings
    losses: dict[int, float] = field(default_factory=dict)

    def loss_at(self, width: int) -> float:
        if width not in self.losses:
            self.losses[width] = self.measure(width)
        return self.losses[width]

    def _exponent(self, width: int) -> float:
        """From this width and the nearest other one that was tried, or the usual one."""
        other = min(self.losses.keys() - {width}, key=lambda tried: abs(tried - width), default=None)
        if other is None:
            return self.settings.loss_exponent
        ratio = max(self.losses[width], _LEAST_LOSS) / max(self.losses[other], _LEAST_LOSS)
        return max(math.log(ratio) / math.log(other / width), 1)

    def _guess(self, aim: float, too_narrow: int | None, wide_enough: int | None) -> float:
        """The loss falls about as a power of the width."""
        ends = [width for width in (wide_enough, too_narrow) if width is not None]
        losses = [max(self.losses[width], _LEAST_LOSS) for width in ends]
        if len(ends) == 2:
            return math.exp(np.interp(math.log(aim), np.log(losses), np.log(ends)))
        step = (losses[0] / aim) ** (1 / self._exponent(ends[0]))
        return ends[0] * min(max(step, 1 / _LONGEST_STEP), _LONGEST_STEP)

    def _bracket(self, allowed: float) -> tuple[int | None, int | None]:
        """The narrowest width that is within `allowed`, and before it the widest that is not."""
        wide_enough = min((width for width, loss in self.losses.items() if loss <= allowed), default=None)
        narrower = [width for width in self.losses if wide_enough is None or width < wide_enough]
        return max(narrower, default=None), wide_enough

    def _narrowest_within(self, allowed: float) -> int | None:
        widths = self.widths
        aim = max(allowed - self.settings.tolerance / 2, _LEAST_LOSS)
        while len(self.losses) < self.settings.most_fits:
            too_narrow, wide_enough = self._bracket(allowed)
            if wide_enough is not None and self.losses[wide_enough] >= allowed - self.settings.tolerance:
                break
            low = widths.narrowest if too_narrow is None else too_narrow + widths.step
            high = widths.widest if wide_enough is None else wide_enough - widths.step
            if low > high:
                break
            self.loss_at(min(max(widths.nearest(self._guess(aim, too_narrow, wide_enough)), low), high))
        if self._bracket(allowed)[1] is None:
            self.loss_at(widths.widest)
        return self._bracket(allowed)[1]

    def choose(self, rank: int, usual_loss: float, most_loss: float) -> int | None:
        """The width that loses the usual TMR, or None if even the widest loses more than `most_loss`.

        A width above the roomy one leaves too little out to hide much, so it is taken only to stay within `most_loss`.
        """
        roomy = self.widths.nearest(self.settings.roomy_share * rank)
        if self.loss_at(roomy) <= usual_loss:
            return self._narrowest_within(usual_loss)
        if self.loss_at(roomy) <= most_loss:
            return roomy
        return self._narrowest_within(most_loss)
