"""--max-leakage: find the most useful funnel that leaks no more than a limit."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from dvpf.data.atomic import atomic_files, remove
from dvpf.errors import DvpfError
from dvpf.fitting import run_folder
from dvpf.fitting.plan import Plan
from dvpf.fitting.trainer import Trainer
from dvpf.loading import load_funnel
from dvpf.progress import say

_LATENT_SHARES = (0.95, 0.8, 0.68, 0.58, 0.52, 0.47, 0.43, 0.39, 0.35, 0.31, 0.26, 0.2, 0.14, 0.08, 0.04)
_WEIGHT_FACTORS = (0.03, 0.1, 0.3, 1, 3, 10, 30)


def _ladder(plan: Plan) -> list[Any]:
    """The searched setting's values, from the most useful to the most private."""
    if plan.searched_setting == "latent_dim":
        return sorted({max(round(share * plan.data.rank), 1) for share in _LATENT_SHARES}, reverse=True)
    usual = getattr(plan.recipe, plan.searched_setting) or 1
    return [float(f"{usual * factor:.3g}") for factor in _WEIGHT_FACTORS]


def _describe(setting: str, trial: dict[str, Any]) -> str:
    return (
        f"{setting} {trial[setting]}: strongest attacker {100 * trial['excess']:.1f} points above chance, "
        f"{trial['utility_measure']} {trial['utility']:.1%}"
    )


def _copy_run(trial: Path, folder: Path, search: dict[str, Any]) -> None:
    with atomic_files(folder, last=run_folder.CONFIG) as staged:
        shutil.copytree(trial, staged, dirs_exist_ok=True)
        record = {**(run_folder.read_record(trial) or {}), "search": search}
        (staged / run_folder.RECORD).write_text(json.dumps(record, indent=2))


def search(trainer: Trainer, plan: Plan, folder: Path, limit: float) -> None:
    """Bisect the plan's searched setting. Each trial is a resumable run."""
    is_main, setting, values = trainer.accelerator.is_main_process, plan.searched_setting, _ladder(plan)
    if run_folder.is_finished(folder):
        record = run_folder.read_record(folder) or {"settings": {}}
        stored = {**record["settings"], setting: None, "max_leakage": record.get("search", {}).get("max_leakage")}
        run_folder.check_same_run(folder, stored, {**trainer.settings(plan), setting: None, "max_leakage": limit})
        return
    trainer.accelerator.wait_for_everyone()
    if is_main:
        run_folder.begin(folder, plan.recipe.to_yaml())
    trials, low, high = [], 0, len(values) - 1
    while low <= high:
        middle = (low + high) // 2
        recipe = replace(plan.recipe, **{setting: values[middle]})
        record = trainer.fit(replace(plan, recipe=recipe), folder / "search" / str(values[middle]))
        trial = {setting: values[middle], **record["validation"]}
        if "failed_checks" not in trial and plan.data.validation is not None:  # a trial that an older release judged
            trial |= plan.data.validation.judge(load_funnel(folder / "search" / str(values[middle])), limit)
        trials.append(trial)
        say(_describe(setting, trial))
        low, high = (low, middle - 1) if not trial["failed_checks"] else (middle + 1, high)
    passed = [trial for trial in trials if not trial["failed_checks"]]
    best = max(passed, key=lambda trial: trial["utility"]) if passed else min(trials, key=lambda trial: trial["excess"])
    target = folder if passed else folder / "best_found"
    trainer.accelerator.wait_for_everyone()
    if is_main:
        _copy_run(
            folder / "search" / str(best[setting]),
            target,
            {"max_leakage": limit, "met": bool(passed), "trials": trials},
        )
        remove(folder / "search")
    trainer.accelerator.wait_for_everyone()
    if not passed:
        raise DvpfError(
            f"No funnel was shown to stay within {100 * limit:.1f} points of chance. The best found is in {target}: "
            f"{'; '.join(best['failed_checks'])}. Add training or validation rows, or raise --max-leakage."
        )
