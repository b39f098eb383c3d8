"""Choose between ways of fitting by fresh attackers on the validation rows."""

import copy
from dataclasses import dataclass

from dvpf.models.release import FunnelBase
from dvpf.progress import say
from dvpf.training.partitions import from_main_rank
from dvpf.training.settings import CheckSettings
from dvpf.training.stages.base import Run, Stage, fit_all
from dvpf.training.training_data import TrainingData

YARDSTICK = "yardstick"


@dataclass(frozen=True, kw_only=True)
class Contest:
    """The first candidate that is no worse than the yardstick on leakage and utility wins; failing that, the last.

    All but the last are ordered from wide to narrow, so once one keeps too little, the narrower ones are skipped.
    With `guards_utility`, the yardstick itself replaces a last candidate that keeps clearly less than it does.
    """

    candidates: dict[str, list[Stage]]
    yardstick: list[Stage]
    settings: CheckSettings
    guards_utility: bool = False

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        *challengers, fallback = self.candidates
        if data.validation is None or not (challengers or self.guards_utility):
            return fit_all(next(iter(self.candidates.values())), funnel, data, run)
        plain = fit_all(self.yardstick, copy.deepcopy(funnel), data, run)
        bar = data.validation.informed_score(plain)
        tried = {YARDSTICK: bar.to_json()}
        run.notes["contest"] = {"chosen": fallback, "tried": tried}
        for name in challengers:
            fitted = fit_all(self.candidates[name], copy.deepcopy(funnel), data, run)
            score = data.validation.informed_score(fitted)
            tried[name] = score.to_json()
            if from_main_rank(score.utility < bar.utility - self.settings.utility_tie):
                say(f"On the validation rows, the {name} keeps less than a plain projection.")
                break
            if from_main_rank(score.excess <= bar.excess + self.settings.leakage_tie):
                run.notes["contest"]["chosen"] = name
                return fitted
            say(f"On the validation rows, the {name} leaks more than a plain projection.")
        fitted = fit_all(self.candidates[fallback], funnel, data, run)
        if not self.guards_utility:
            return fitted
        score = data.validation.informed_score(fitted)
        tried[fallback] = score.to_json()
        if from_main_rank(score.utility >= bar.utility - self.settings.most_utility_lost):
            return fitted
        say(f"On the validation rows, the {fallback} keeps less than a plain projection, which is used instead.")
        run.notes["contest"]["chosen"] = YARDSTICK
        return plain
