"""Choose among a loop's checkpoints by fresh attackers on the validation rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dvpf.fitting.engine.checkpoint import snapshot
from dvpf.fitting.engine.loop import Loop
from dvpf.fitting.objectives.steps import ENCODER
from dvpf.fitting.settings import CheckSettings
from dvpf.fitting.validation import Validation


def improves(candidate: dict[str, Any], best: dict[str, Any], start: dict[str, Any], settings: CheckSettings) -> bool:
    """Less leakage than the start at the start's utility, and the least so far. In a tie, the later one wins."""
    if candidate["utility"] < start["utility"] - settings.utility_tie or candidate["excess"] > start["excess"]:
        return False
    return bool(candidate["mean_excess"] < min(best["mean_excess"] + settings.leakage_tie, start["mean_excess"]))


@dataclass(frozen=True)
class Selection:
    """Watches a loop, and sets the best weights aside. The stage that ran the loop ends with those."""

    validation: Validation
    warmup_share: float
    settings: CheckSettings
    enough_utility: float = 1.0  # a start that keeps more than this may give the excess up for less leakage

    def __call__(self, loop: Loop) -> None:
        progress = loop.progress
        due = np.linspace(int(self.warmup_share * loop.total), loop.total, self.settings.later_checkpoints + 1).astype(
            int
        )
        if progress.update not in due:
            return
        candidate = {"update": progress.update, **self.validation.score(loop.stepper.networks[ENCODER])}
        progress.candidates.append(candidate)
        start = {**progress.candidates[0], "utility": min(progress.candidates[0]["utility"], self.enough_utility)}
        if progress.chosen is None or improves(candidate, progress.candidates[progress.chosen], start, self.settings):
            progress.chosen, loop.best = len(progress.candidates) - 1, snapshot(loop.stepper.networks)
