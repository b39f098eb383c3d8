"""Measure the fitted funnel beside wider and narrower ones, for the table with which training ends."""

from dataclasses import dataclass

from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.training.hiding import Score
from dvpf.training.settings import WidthSettings
from dvpf.training.stages.base import Run, resized
from dvpf.training.stages.contest import YARDSTICK
from dvpf.training.stages.measured_width import TRIED_WIDTHS
from dvpf.training.stages.mixture_projection import MixtureProjection
from dvpf.training.stages.moment_projection import MomentProjection
from dvpf.training.trade_off import Point, TradeOff, hides, remark_on
from dvpf.training.training_data import TrainingData
from dvpf.training.widths import Widths

_USUAL_STEP = 1.25  # between two widths of the table
_MOST_FURTHER_WIDTHS = 3
_LEAST_STEP = 1.08  # closer widths differ by less than the validation rows can show


def _neighbours(chosen: int, tried: list[int], widths: Widths) -> set[int]:
    """Widths that were fitted already cost nothing, so they serve if they are far enough away."""
    wider = min((w for w in tried if w >= chosen * _LEAST_STEP), default=widths.nearest(chosen * _USUAL_STEP))
    narrower = max((w for w in tried if w <= chosen / _LEAST_STEP), default=widths.nearest(chosen / _USUAL_STEP))
    return {wider, narrower} - {chosen}


def _point(width: int, score: Score) -> Point:
    return Point(width=width, utility=score.utility, leakage=score.leakage)


@dataclass(frozen=True)
class Tabulation:
    """It leaves the funnel as it is."""

    projection: MixtureProjection
    settings: WidthSettings

    def _at_width(self, width: int, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        """By the same method as the chosen funnel, or the table would promise what --latent-dim does not give."""
        if run.notes.get("contest", {}).get("chosen") != YARDSTICK:
            return self.projection.at_width(width, funnel, data, run)
        return MomentProjection(self.projection.settings).fit(
            resized(funnel, type(funnel), latent_dim=width), data, run
        )

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        validation = data.validation
        if validation is None:
            return funnel
        chosen = funnel.config.latent_dim
        widths = Widths.of(data.rank, funnel.config.blocks, data.contrasts, self.settings)
        funnels = {chosen: funnel}
        for width in sorted(_neighbours(chosen, run.notes.get(TRIED_WIDTHS, []), widths)):
            funnels[width] = self._at_width(width, funnel, data, run)
        with status("Measuring the trade-off"):
            scores = {width: validation.informed_score(funnels[width]) for width in sorted(funnels, reverse=True)}
            raw_tmr = None if validation.verification is None else validation.verification.raw_tmr
            raw = Point(width=data.table.shape[0], utility=raw_tmr, leakage=validation.raw_leakage())
            for _ in range(_MOST_FURTHER_WIDTHS):  # so that the table shows what hiding would cost
                narrowest = min(scores)
                width = widths.nearest(narrowest / _USUAL_STEP)
                if width >= narrowest or hides(_point(narrowest, scores[narrowest]), raw, self.settings):
                    break
                scores[width] = validation.informed_score(self._at_width(width, funnel, data, run))
        trade_off = TradeOff(
            utility_measure=scores[chosen].utility_measure,
            raw=raw,
            funnels=[_point(width, one) for width, one in scores.items()],
            chosen_width=chosen,
        )
        run.notes["trade_off"] = trade_off.but(remark=remark_on(trade_off, self.settings)).to_json()
        return funnel
