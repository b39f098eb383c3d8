"""Choose among a loop's checkpoints by fresh attackers on the validation rows."""

from dataclasses import dataclass

import numpy as np

from dvpf.training.engine.checkpoint import snapshot
from dvpf.training.engine.loop import Loop
from dvpf.training.hiding import Score
from dvpf.training.objectives.steps import ENCODER
from dvpf.training.settings import CheckSettings
from dvpf.training.validation import Validation


def improves(candidate: Score, best: Score, start: Score, settings: CheckSettings) -> bool:
    """Less leakage than the start at the start's utility, and the least so far. In a tie, the later one wins."""
    if candidate.utility < start.utility - settings.utility_tie or candidate.excess > start.excess:
        return False
    return candidate.mean_excess < min(best.mean_excess + settings.leakage_tie, start.mean_excess)


@dataclass(frozen=True)
class Selection:
    """Watches a loop, and sets the best weights aside. The stage that ran the loop ends with those."""

    validation: Validation
    warmup_share: float
    settings: CheckSettings
    enough_utility: float = 1.0  # a start that keeps more than this may give the excess up for less leakage

    def __call__(self, loop: Loop) -> None:
        progress = loop.progress
        first = int(self.warmup_share * loop.total)
        if progress.update not in np.linspace(first, loop.total, self.settings.later_checkpoints + 1).astype(int):
            return
        candidate = self.validation.score(loop.stepper.networks[ENCODER])
        progress.candidates.append({"update": progress.update, **candidate.to_json()})
        scores = [Score.model_validate(stored) for stored in progress.candidates]
        start = scores[0].but(utility=min(scores[0].utility, self.enough_utility))
        if progress.chosen is None or improves(candidate, scores[progress.chosen], start, self.settings):
            progress.chosen = len(scores) - 1
            loop.best = snapshot(loop.stepper.networks)
