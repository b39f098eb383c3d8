"""Measure the fitted funnel beside wider and narrower ones, for the table with which training ends."""

from collections.abc import Callable

from dvpf.errors import listing
from dvpf.methods.mixture.config import CellsConfig, WidthSettings
from dvpf.methods.mixture.width import TRIED_WIDTHS, nearest, possible_widths
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.training.run import Run
from dvpf.training.scores import Point, TradeOff
from dvpf.training.selection import Selector, from_main_rank

_USUAL_STEP = 1.25  # between two widths of the table
_MOST_FURTHER_WIDTHS = 3
_LEAST_STEP = 1.08  # closer widths differ by less than the validation rows can show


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
