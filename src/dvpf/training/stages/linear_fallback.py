"""When the mixture fit ends in a linear map, give that map the linear recipe's refinement."""

import copy
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from dvpf.methods.mixture.config import ProjectionSettings
from dvpf.models.release import FunnelBase
from dvpf.training.engine.checkpoint import Progress
from dvpf.training.settings import CheckSettings
from dvpf.training.stages.alternating import AlternatingSteps
from dvpf.training.stages.base import Run
from dvpf.training.stages.moment_projection import MomentProjection
from dvpf.training.stages.neighbour_refinement import NeighbourRefinement
from dvpf.training.stages.selection import Selection
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True)
class LinearFallback:
    """With too few rows for a fold, the neighbour vote is the strongest attacker, and cells say little about it.

    The refinement is a run of its own that is not kept: the run's checkpoint and loss log are the other networks'.
    """

    steps: AlternatingSteps
    projection: ProjectionSettings
    check: CheckSettings

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        if funnel.linear_map() is None or data.validation is None:
            return funnel
        # The linear recipe's own start is the bar, so that the result neither keeps nor hides less than that recipe's.
        plain = data.validation.score(MomentProjection(self.projection).fit(copy.deepcopy(funnel), data, run))
        selection = Selection(data.validation, self.steps.warmup_share, self.check, enough_utility=plain.utility)
        refinement = NeighbourRefinement(replace(self.steps, watch=selection), self.projection)
        with tempfile.TemporaryDirectory() as folder:
            aside = Run(accelerator=run.accelerator, folder=Path(folder), seed=run.seed, progress=Progress({}))
            try:
                funnel = refinement.fit(funnel, data, aside)
            except KeyboardInterrupt:
                raise KeyboardInterrupt("Repeat the command with --resume to fit the funnel again.") from None
        run.notes["refinement"] = {"candidates": aside.progress.candidates, "chosen": aside.progress.chosen}
        return funnel
