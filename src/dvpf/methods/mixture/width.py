"""Find Z's width from the TMR that a few widths lose. Each width costs a fit, so the search tries as few as it can."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dvpf.errors import warn
from dvpf.methods.mixture.config import CellsConfig, WidthSettings
from dvpf.methods.mixture.projection import Projector
from dvpf.models.release import FunnelBase
from dvpf.training.genuine_pairs import RealPairs, TmrEvaluator
from dvpf.training.run import Run
from dvpf.training.scores import Score
from dvpf.training.selection import Bracket, Selector, from_main_rank

TRIED_WIDTHS = "tried_widths"  # in the run's notes
_LEAST_LOSS = 1e-3  # a smaller one is noise, and has no logarithm
_LONGEST_STEP = 2.0  # times the width


def possible_widths(rank: int, blocks: int, contrasts: int, settings: WidthSettings) -> range:
    """Return the widths that a funnel can have. One without blocks must leave out the class means at least."""
    if blocks:
        return range(max(round(settings.least_share * rank / blocks), 2) * blocks, rank + 1, blocks)
    widest = max(rank - max(contrasts, 1), round(settings.roomy_share * rank), 1)
    return range(min(max(round(settings.least_share * rank), 1), widest), widest + 1)


def nearest(width: float, widths: range) -> int:
    return min(max(round(width / widths.step) * widths.step, widths[0]), widths[-1])


def allowed_losses(evaluator: TmrEvaluator, settings: WidthSettings) -> tuple[float, float]:
    """Return the usual and the largest loss of TMR. The largest is to hold for new people too, so it has a margin."""
    if not isinstance(evaluator.pairs, RealPairs):
        return settings.usual_estimated_loss, max(settings.most_estimated_loss, settings.usual_estimated_loss)
    usual = min(settings.usual_loss, settings.most_loss)
    margin = settings.margin_in_errors * evaluator.pairs.standard_error(settings.most_loss)
    return usual, max(settings.most_loss - margin, usual)


@dataclass(frozen=True)
class WidthRule:
    """Proposes widths to a selector whose scores are TMRs. The loss falls about as a power of the width."""

    selector: Selector[int]
    widths: range
    raw_tmr: float
    settings: WidthSettings

    def loss(self, width: int) -> float:
        return self.raw_tmr - self.selector.score(width).utility

    def _exponent(self, width: int) -> float:
        """Return that power, as this width and the nearest other one that was tried show it, or the usual one."""
        other = min(self.selector.scores.keys() - {width}, key=lambda tried: abs(tried - width), default=None)
        if other is None:
            return self.settings.loss_exponent
        ratio = max(self.loss(width), _LEAST_LOSS) / max(self.loss(other), _LEAST_LOSS)
        return max(math.log(ratio) / math.log(other / width), 1)

    def _propose(self, allowed: float, bracket: Bracket[int]) -> int | None:
        is_close = bracket.passed is not None and self.loss(bracket.passed) >= allowed - self.settings.tolerance
        if is_close or len(self.selector.scores) >= self.settings.most_fits:
            return self.widths[-1] if bracket.passed is None else None
        aim = max(allowed - self.settings.tolerance / 2, _LEAST_LOSS)
        ends = [width for width in (bracket.passed, bracket.failed) if width is not None]
        losses = [max(self.loss(width), _LEAST_LOSS) for width in ends]
        if len(ends) == 2:
            guess = math.exp(np.interp(math.log(aim), np.log(losses), np.log(ends)))
        else:
            step = (losses[0] / aim) ** (1 / self._exponent(ends[0]))
            guess = ends[0] * min(max(step, 1 / _LONGEST_STEP), _LONGEST_STEP)
        return min(max(nearest(guess, self.widths), bracket.untried[0]), bracket.untried[-1])

    def choose(self, rank: int, usual_loss: float, most_loss: float) -> int | None:
        """Return the width that loses the usual TMR, or None if even the widest loses more than `most_loss`.

        A width above the roomy one leaves too little out to hide much, so it is taken only to stay within `most_loss`.
        """
        roomy = nearest(self.settings.roomy_share * rank, self.widths)
        if usual_loss < self.loss(roomy) <= most_loss:
            return roomy
        allowed = usual_loss if self.loss(roomy) <= usual_loss else most_loss
        return self.selector.search(
            self.widths, lambda score: self.raw_tmr - score.utility <= allowed, partial(self._propose, allowed)
        )


@dataclass(frozen=True)
class MeasuredWidth:
    funnel: FunnelBase
    is_roomy: bool  # whether it leaves enough directions out to hide much
    allows: Callable[[FunnelBase], bool]  # whether another funnel verifies about as well


def measure_width(config: CellsConfig, designs: Sequence[FunnelBase], projector: Projector, run: Run) -> MeasuredWidth:
    """Project to the width that loses the allowed TMR, behind the first design that has such a width.

    A design is a funnel before its projection. They come from the most private, and the last serves if none does.
    """
    data, settings = run.data, config.width
    assert data.validation is not None and data.validation.evaluator is not None  # or the width would be a share
    evaluator = data.validation.evaluator
    usual_loss, most_loss = allowed_losses(evaluator, settings)

    def score(design: FunnelBase, width: int) -> Score:
        return Score(utility=evaluator.tmr_of(projector.project(design, width)))

    for design in designs:
        widths = possible_widths(data.rank, design.config.blocks, data.contrasts, settings)
        rule = WidthRule(Selector(partial(score, design)), widths, evaluator.raw_tmr, settings)
        if (width := rule.choose(data.rank, usual_loss, most_loss)) is not None:
            break
    else:
        width = widths[-1]
        loss = f"{100 * rule.loss(width):.1f} points of {evaluator.pairs.measure}"
        warn(f"Even at its widest, the funnel loses {loss}. Give training rows like those that you verify.")
    run.notes[TRIED_WIDTHS] = sorted(rule.selector.scores)
    allowed = min(max(rule.loss(width) + settings.tolerance, usual_loss), most_loss)
    return MeasuredWidth(
        funnel=projector.project(design, width),
        is_roomy=width <= nearest(settings.roomy_share * data.rank, widths),
        allows=lambda funnel: from_main_rank(evaluator.raw_tmr - evaluator.tmr_of(funnel) <= allowed),
    )
