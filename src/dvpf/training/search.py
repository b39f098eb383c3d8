"""--max-leakage and --min-tmr: find the best funnel that meets a limit on leakage, on verification, or on both."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from dvpf.data.atomic import atomic_files, remove
from dvpf.errors import DvpfError
from dvpf.inference.loading import load_funnel
from dvpf.progress import say
from dvpf.training import run_folder
from dvpf.training.hiding import Score
from dvpf.training.limits import BEST_FOUND, TRIALS, store_limits
from dvpf.training.plan import Plan, width_for
from dvpf.training.trainer import Trainer

_LATENT_SHARES = (0.95, 0.8, 0.68, 0.58, 0.52, 0.47, 0.43, 0.39, 0.35, 0.31, 0.26, 0.2, 0.14, 0.08, 0.04)
_FINE_LATENT_SHARES = tuple(step / 40 for step in range(2, 39))  # TMR is measured well enough to tell these apart
_WEIGHT_FACTORS = (0.03, 0.1, 0.3, 1, 3, 10, 30)


def _ladder(plan: Plan) -> list[float]:
    """The searched setting's values, from the most useful to the most private."""
    if plan.searched_setting == "latent_dim":
        shares = _LATENT_SHARES if plan.min_tmr is None else _FINE_LATENT_SHARES
        return sorted({width_for(share, plan.recipe, plan.data) for share in shares}, reverse=True)
    usual = getattr(plan.recipe, plan.searched_setting) or 1
    return [float(f"{usual * factor:.3g}") for factor in _WEIGHT_FACTORS]


@dataclass(frozen=True)
class Trial:
    setting: str
    value: float
    score: Score

    def __str__(self) -> str:
        return (
            f"{self.setting} {self.value}: strongest attacker {100 * self.score.excess:.1f} points above chance, "
            f"{self.score.utility_measure} {self.score.utility:.1%}"
        )

    def to_json(self) -> dict[str, Any]:
        return {self.setting: self.value, "failed_checks": [], **self.score.to_json()}


@dataclass(frozen=True)
class SearchRecord:
    """What run.json says of a search."""

    max_leakage: float | None
    min_tmr: float | None
    met: bool
    trials: list[Mapping[str, object]]


def _copy_run(trial: Path, folder: Path, search: SearchRecord) -> None:
    with atomic_files(folder, last=run_folder.CONFIG) as staged:
        shutil.copytree(trial, staged, dirs_exist_ok=True)
        record = {**(run_folder.read_record(trial) or {}), "search": asdict(search)}
        (staged / run_folder.RECORD).write_text(json.dumps(record, indent=2))


def _trial(trainer: Trainer, plan: Plan, folder: Path, value: float) -> Trial:
    changes: dict[str, Any] = {plan.searched_setting: value}
    run = folder / TRIALS / str(value)
    score = trainer.fit(replace(plan, recipe=replace(plan.recipe, **changes)), run)
    assert score is not None  # a search is planned only with validation rows
    if plan.max_leakage is not None and score.failed_checks is None and plan.data.validation is not None:
        score = plan.data.validation.judge(load_funnel(run), plan.max_leakage)  # an older release judged it
    return Trial(plan.searched_setting, value, score)


def _bisect(trainer: Trainer, plan: Plan, folder: Path) -> list[Trial]:
    """With --min-tmr it moves towards privacy as long as that is met; otherwise towards utility."""
    values = _ladder(plan)
    trials = []
    low = 0
    high = len(values) - 1
    while low <= high:
        middle = (low + high) // 2
        trial = _trial(trainer, plan, folder, values[middle])
        trials.append(trial)
        say(str(trial))
        may_keep_more = not trial.score.failed_checks if plan.min_tmr is None else trial.score.utility < plan.min_tmr
        if may_keep_more:
            high = middle - 1
        else:
            low = middle + 1
    return trials


def _choose(plan: Plan, trials: list[Trial]) -> tuple[Trial, str | None]:
    """The best trial and, if it does not meet the limits, why."""
    useful = [trial for trial in trials if trial.score.utility >= (plan.min_tmr or 0)]
    passed = [trial for trial in useful if not trial.score.failed_checks]
    if not useful:
        best = max(trials, key=lambda trial: trial.score.utility)
        return best, f"No funnel kept {plan.min_tmr:.1%} ({best}). Lower --min-tmr."
    if not passed:
        best = min(useful, key=lambda trial: trial.score.excess)
        return best, (
            f"No funnel was shown to stay within {100 * (plan.max_leakage or 0):.1f} points of chance: "
            f"{'. '.join(best.score.failed_checks or [])}. Add training or validation rows, or change --max-leakage."
        )
    if plan.min_tmr is None:
        return max(passed, key=lambda trial: trial.score.utility), None
    return passed[-1], None  # the last is the most private; measured leakage is too noisy to rank neighbours by


def search(trainer: Trainer, plan: Plan, folder: Path) -> None:
    """Bisect the plan's searched setting. Each trial is a resumable run."""
    accelerator = trainer.accelerator
    setting = plan.searched_setting
    limits = {"max_leakage": plan.max_leakage, "min_tmr": plan.min_tmr}
    if run_folder.is_finished(folder):
        record = run_folder.read_record(folder) or {"settings": {}}
        stored = {**record["settings"], setting: None, **{name: record.get("search", {}).get(name) for name in limits}}
        run_folder.check_same_run(folder, stored, {**trainer.settings(plan), setting: None, **limits})
        return
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        store_limits(folder, limits)
        run_folder.begin(folder, plan.recipe.to_yaml())
    trials = _bisect(trainer, plan, folder)
    best, problem = _choose(plan, trials)
    target = folder if problem is None else folder / BEST_FOUND
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        searched = SearchRecord(plan.max_leakage, plan.min_tmr, problem is None, [trial.to_json() for trial in trials])
        _copy_run(folder / TRIALS / str(best.value), target, searched)
        remove(folder / TRIALS)
        remove(folder / run_folder.LIMITS)  # run.json holds them now
    accelerator.wait_for_everyone()
    if problem is not None:
        raise DvpfError(f"{problem} The best found is in {target}.")
