"""Choose Z's width by the TMR that it loses, and tabulate the trade-off. Each width costs a fit, so few are tried."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dvpf.errors import listing, warn
from dvpf.methods.mixture.config import CellsConfig, WidthSettings
from dvpf.methods.mixture.projector import Projector
from dvpf.models.release import FunnelBase
from dvpf.runtime import from_main_rank, status
from dvpf.training.genuine_pairs import RealPairs, SimulatedPairs, TmrEvaluator
from dvpf.training.run import Run
from dvpf.training.scores import Point, Score, TradeOff
from dvpf.training.selection import Bracket, Selector
from dvpf.training.training_data import TrainingData

_REMEDY = "Give rows with identities as --verification to measure it."
TRIED_WIDTHS = "tried_widths"  # in the run's notes
_LEAST_LOSS = 1e-3  # a smaller one is noise, and has no logarithm
_LONGEST_STEP = 2.0  # times the width
_USUAL_STEP = 1.25  # between two widths of the table
_MOST_FURTHER_WIDTHS = 3
_LEAST_STEP = 1.08  # closer widths differ by less than the validation rows can show


def narrowed(config: CellsConfig, data: TrainingData) -> TrainingData:
    """Return the data without its narrowest directions, so that each cell has enough rows for those that are left."""
    sizes = config.sizes
    if sizes.working_ranks is None:
        return data
    supported = data.independent_rows / (sizes.rows_per_cell_and_dimension * sizes.cells_to_fill)
    rank = int(np.clip(supported, *sizes.working_ranks))
    if config.latent_dim is not None and config.latent_dim >= rank:
        rank = math.ceil(config.latent_dim / config.width.roomy_share)
    return replace(data, working_rank=rank)


def _find_evaluator(config: CellsConfig, data: TrainingData, checks_for_topics: bool) -> TmrEvaluator | None:
    """Return an evaluator on real pairs, or else on simulated ones, unless the rows do not seem to be of people."""
    validation, width = data.validation, config.width
    if validation is None:
        warn(f"Verification was not measured, since there are too few rows to hold any out. {_REMEDY}")
        return None
    if (pairs := validation.real_pairs) is not None:
        return validation.evaluator or TmrEvaluator.measured(pairs)
    cause = "Verification was not measured, since the held-out rows have too few pairs of one person"
    if validation.identities is None:
        cause = "Verification was not measured, since the rows have no identities"
    rank = data.all_directions.basis.shape[1]
    mean_cosine = float(np.interp(rank, width.ranks, width.sighting_cosines))
    if data.strata >= config.sizes.many_strata:
        mean_cosine -= width.cosine_lost_to_many_strata
    x, others, unseen_loss = validation.x, validation.training_rows.x.numpy(), 0.0
    if (enrolled := data.enrolled) is not None:
        cause = "Verification was not measured, since too few of the enrolled people have several photos"
        x, others = enrolled.like_strangers(x), enrolled.like_strangers(others)
        unseen_loss = config.own_people.for_people(config.own_people.unseen_loss, enrolled.counts["people"])
    cosine = mean_cosine, width.sighting_deviation
    simulated = SimulatedPairs.of(x, others, width.sightings, cosine, width.tail_deviations)
    estimate = replace(TmrEvaluator.estimated(simulated, data.principal), unseen_loss=unseen_loss)
    if (checks_for_topics and validation.has_topics(rank)) or estimate.raw_tmr < width.least_raw_tmr:
        warn(f"{cause}. They are too unlike a face model's for an estimate. {_REMEDY}")
        return None
    warn(f"{cause}. The TMR is an estimate from made-up second sightings, and can be several points off. {_REMEDY}")
    return estimate


def with_a_tmr(config: CellsConfig, data: TrainingData, checks_for_topics: bool) -> tuple[TrainingData, bool]:
    """Return the data with any TMR that can be had as its utility, and whether that is high enough to set Z's width."""
    evaluator = _find_evaluator(config, data, checks_for_topics)
    if evaluator is None:
        return data, False
    return data.verified_by(evaluator), evaluator.raw_tmr >= config.width.least_raw_tmr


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


def _neighbours(chosen: int, tried: list[int], widths: range) -> set[int]:
    """Return a wider and a narrower width. Those that were fitted already cost nothing, so they serve if they can."""
    wider = min((w for w in tried if w >= chosen * _LEAST_STEP), default=nearest(chosen * _USUAL_STEP, widths))
    narrower = max((w for w in tried if w <= chosen / _LEAST_STEP), default=nearest(chosen / _USUAL_STEP, widths))
    return {wider, narrower}


def hides(point: Point, raw: Point, settings: WidthSettings) -> bool:
    """Whether every attribute that can be read from the raw rows has lost enough of its lead over chance."""
    for name, before in raw.leakage.items():
        lead = before.strongest - before.chance
        if name not in point.leakage or lead <= settings.least_lead:
            continue
        if point.leakage[name].strongest - before.chance > (1 - settings.enough_hidden) * lead:
            return False
    return True


def remark_on(trade_off: TradeOff, settings: WidthSettings) -> str | None:
    """Return a sentence if no width both keeps verification and hides."""
    raw = trade_off.raw
    if raw.utility is None:
        return None
    floor = raw.utility - settings.usual_loss - settings.tolerance
    useful = [point for point in trade_off.funnels if (point.utility or 0) >= floor]
    if any(hides(point, raw, settings) for point in useful):
        return None
    (chosen,) = (point for point in trade_off.funnels if point.width == trade_off.chosen_width)
    aim = f"keeps TMR within {100 * settings.usual_loss:g} points of the raw rows'"
    cost = f"The chosen width gives up {100 * max(raw.utility - (chosen.utility or 0), 0):.1f} points"
    if not chosen.leakage:
        return f"No width that was tried {aim}. {cost}."
    readings = [f"{name} at {leak.strongest:.1%}" for name, leak in chosen.leakage.items()]
    return (
        f"No width that was tried gives both: none {aim} and also hides most of {listing(raw.leakage)}. "
        f"{cost}, and attackers still read {', '.join(readings)}."
    )


def tabulate(
    config: CellsConfig, funnel: FunnelBase, project: Callable[[FunnelBase, int], FunnelBase], run: Run
) -> None:
    """Note the trade-off for run.json. `project` must be what made the funnel, or --latent-dim would give another."""
    data, validation, chosen = run.data, run.data.validation, funnel.config.latent_dim
    if not config.width.table or run.is_trial or validation is None:
        return
    widths = possible_widths(data.rank, funnel.config.blocks, data.contrasts, config.width)
    selector = Selector[int](
        lambda width: validation.informed_score(funnel if width == chosen else project(funnel, width))
    )

    def point(width: int) -> Point:
        return Point(width=width, utility=selector.score(width).utility, leakage=selector.score(width).leakage)

    with status("Measuring the trade-off"):
        shown = {chosen} | _neighbours(chosen, run.notes.get(TRIED_WIDTHS, []), widths)
        points = [point(width) for width in sorted(shown, reverse=True)]
        raw_tmr = None if validation.evaluator is None else validation.evaluator.raw_tmr
        raw = from_main_rank(Point(width=data.table.shape[0], utility=raw_tmr, leakage=validation.raw_leakage()))
        for _ in range(_MOST_FURTHER_WIDTHS):  # so that the table shows what hiding would cost
            width = nearest(points[-1].width / _USUAL_STEP, widths)
            if width >= points[-1].width or hides(points[-1], raw, config.width):
                break
            points.append(point(width))
    measure = selector.score(chosen).utility_measure
    trade_off = TradeOff(utility_measure=measure, raw=raw, funnels=points, chosen_width=chosen)
    run.notes["trade_off"] = trade_off.replace(remark=remark_on(trade_off, config.width)).to_json()
