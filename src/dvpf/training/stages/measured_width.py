"""Give Z the width at which it loses the TMR that the recipe allows."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from dvpf.errors import warn
from dvpf.models.release import FunnelBase
from dvpf.training.genuine_pairs import TmrEvaluator
from dvpf.training.partitions import from_main_rank
from dvpf.training.settings import WidthSettings
from dvpf.training.stages.base import Run, Stage, fit_all
from dvpf.training.stages.mixture_projection import MixtureProjection
from dvpf.training.training_data import TrainingData
from dvpf.training.widths import Widths, WidthSearch

TRIED_WIDTHS = "tried_widths"  # in the run's notes
UNMEASURED_LEAK = "unmeasured_leak"  # there too: findings about a funnel that no labels can check


@dataclass(frozen=True, kw_only=True)
class MeasuredWidth:
    """Each design is the stages before the projection. A later one keeps more, and is used only if it must be."""

    designs: list[list[Stage]]
    projection: MixtureProjection
    verification: TmrEvaluator
    settings: WidthSettings
    refinement: Sequence[Stage] = ()  # of a linear map

    def _loss(self, funnel: FunnelBase) -> float:
        return from_main_rank(self.verification.raw_tmr - self.verification.tmr_of(funnel))

    def _search(self, funnel: FunnelBase, data: TrainingData, run: Run) -> WidthSearch:
        widths = Widths.of(data.rank, funnel.config.blocks, data.contrasts, self.settings)
        return WidthSearch(widths, lambda w: self._loss(self.projection.at_width(w, funnel, data, run)), self.settings)

    def _refined(self, funnel: FunnelBase, data: TrainingData, run: Run, allowed: float) -> FunnelBase:
        if not self.refinement or funnel.linear_map() is None:
            return funnel
        refined = fit_all(self.refinement, copy.deepcopy(funnel), data, run)
        if self._loss(refined) <= allowed:
            return refined
        run.notes.pop("refinement", None)
        return funnel

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        usual_loss, most_loss = self.verification.sightings.allowed_losses(self.settings)
        for design in self.designs:
            designed = fit_all(design, copy.deepcopy(funnel), data, run)
            search = self._search(designed, data, run)
            width = search.choose(data.rank, usual_loss, most_loss)
            if width is not None:
                break
        if width is None:
            width = search.widths.widest
            loss = f"{100 * search.losses[width]:.1f} points of {self.verification.sightings.measure}"
            warn(f"Even at its widest, the funnel loses {loss}. Give training rows like those that you verify.")
        # Labels would show what is left. Without them, only the design can.
        blocks, roomy = designed.config.blocks, search.widths.nearest(self.settings.roomy_share * data.rank)
        if not data.task.sensitive and blocks == 1 and width > roomy:
            run.notes[UNMEASURED_LEAK] = [
                f"to verify, it keeps {width} of {data.rank} directions and drops a single sign, and "
                "there are no labels to show that this is enough"
            ]
        run.notes[TRIED_WIDTHS] = sorted(search.losses)
        allowed = min(max(search.losses[width] + self.settings.tolerance, usual_loss), most_loss)
        return self._refined(self.projection.at_width(width, designed, data, run), data, run, allowed)
