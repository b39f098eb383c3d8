"""Choose between ways of fitting by fresh attackers on the validation rows."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dvpf.data.atomic import atomic_path
from dvpf.fitting.engine.checkpoint import CHECKPOINT
from dvpf.fitting.partitions import from_main_rank
from dvpf.fitting.run_folder import FITTED
from dvpf.fitting.stages.base import Run, Stage
from dvpf.fitting.stages.selection import UTILITY_TOLERANCE
from dvpf.fitting.training_data import TrainingData
from dvpf.loading import load_funnel, quiet_transformers
from dvpf.models.release import FunnelBase
from dvpf.progress import say

_LEAKAGE_TIE = 0.01
_MOST_UTILITY_LOST = 0.02  # matching mixtures can drop the very directions that matter, such as topics in text
_NOTES = "notes.json"


def _fit_all(stages: Sequence[Stage], funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
    for stage in stages:
        funnel = stage.fit(funnel, data, run)
    return funnel


@dataclass(frozen=True, kw_only=True)
class Contest:
    """The first candidate that is no worse than the yardstick on leakage and utility wins; failing that, the last.

    All but the last are ordered from wide to narrow, so once one keeps too little, the narrower ones are skipped.
    With `guards_utility`, the yardstick itself replaces a last candidate that keeps clearly less than it does.
    """

    candidates: dict[str, list[Stage]]
    yardstick: list[Stage]
    guards_utility: bool = False

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        *challengers, fallback = self.candidates
        if data.validation is None or not (challengers or self.guards_utility):
            return _fit_all(next(iter(self.candidates.values())), funnel, data, run)
        plain = _fit_all(self.yardstick, copy.deepcopy(funnel), data, run)
        bar = data.validation.informed_score(plain)
        tried: dict[str, Any] = {"yardstick": bar}
        run.notes["contest"] = {"chosen": fallback, "tried": tried}
        for name in challengers:
            fitted = _fit_all(self.candidates[name], copy.deepcopy(funnel), data, run)
            tried[name] = score = data.validation.informed_score(fitted)
            if from_main_rank(score["utility"] < bar["utility"] - UTILITY_TOLERANCE):
                say(f"On the validation rows, the {name} keeps less than a plain projection.")
                break
            if from_main_rank(score["excess"] <= bar["excess"] + _LEAKAGE_TIE):
                run.notes["contest"]["chosen"] = name
                return fitted
            say(f"On the validation rows, the {name} leaks more than a plain projection.")
        fitted = _fit_all(self.candidates[fallback], funnel, data, run)
        if not self.guards_utility:
            return fitted
        tried[fallback] = score = data.validation.informed_score(fitted)
        if from_main_rank(score["utility"] >= bar["utility"] - _MOST_UTILITY_LOST):
            return fitted
        say(f"On the validation rows, the {fallback} keeps less than a plain projection, which is used instead.")
        run.notes["contest"]["chosen"] = "yardstick"
        return plain


@dataclass(frozen=True)
class Remembered:
    """Stages whose result a resumed run reads back and does not fit again."""

    stages: list[Stage]

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        saved = run.folder / FITTED
        # The checkpoint is what shows that this run has the settings with which the folder was begun.
        if from_main_rank(saved.exists() and (run.folder / CHECKPOINT).exists()):
            run.notes |= json.loads((saved / _NOTES).read_text(encoding="utf-8"))
            return copy.deepcopy(load_funnel(saved))
        funnel = _fit_all(self.stages, funnel, data, run)
        if run.accelerator.is_main_process:
            with atomic_path(saved) as staged, quiet_transformers():
                funnel.save_pretrained(staged)
                (staged / _NOTES).write_text(json.dumps(run.notes), encoding="utf-8")
        return funnel
