"""--max-leakage: find the most useful funnel that leaks no more than a limit."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from dvpf.data.atomic import atomic_files, remove
from dvpf.errors import DvpfError
from dvpf.progress import say
from dvpf.training import run_folder
from dvpf.training.checkpoint import check_same_settings
from dvpf.training.fit import Trainer
from dvpf.training.recipe import Recipe

_LATENT_SHARES = (0.95, 0.8, 0.68, 0.58, 0.52, 0.47, 0.43, 0.39, 0.35, 0.31, 0.26, 0.2, 0.14, 0.08, 0.04)
_WEIGHT_FACTORS = (0.03, 0.1, 0.3, 1, 3, 10, 30)


def _ladder(recipe: Recipe, rank: int | None) -> tuple[str, list[Any]]:
    """The setting to vary, and its values from the most useful to the most private."""
    if rank is not None:
        return "latent_dim", sorted({max(round(share * rank), 1) for share in _LATENT_SHARES}, reverse=True)
    name = "beta" if recipe.model == "vib" else "alpha"
    return name, [float(f"{(getattr(recipe, name) or 1) * factor:.3g}") for factor in _WEIGHT_FACTORS]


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


def search(trainer: Trainer, recipe: Recipe, folder: Path, limit: float, rank: int | None) -> None:
    """Bisect the latent size if `rank` is given, otherwise the leakage weight. Each trial is a resumable run."""
    is_main, (setting, values) = trainer.accelerator.is_main_process, _ladder(recipe, rank)
    if run_folder.is_finished(folder):
        record = run_folder.read_record(folder) or {"settings": {}}
        stored = {**record["settings"], setting: None, "max_leakage": record.get("search", {}).get("max_leakage")}
        check_same_settings(folder, stored, {**trainer.settings(recipe), setting: None, "max_leakage": limit})
        return
    trainer.accelerator.wait_for_everyone()
    if is_main:
        run_folder.begin(folder, recipe.to_yaml())
    trials, low, high = [], 0, len(values) - 1
    while low <= high:
        middle = (low + high) // 2
        record = trainer.fit(replace(recipe, **{setting: values[middle]}), folder / "search" / str(values[middle]))
        trial = {setting: values[middle], **record["validation"]}
        if unjudged := trainer.material.task.sensitive.keys() - trial["leakage"].keys():
            raise DvpfError(
                f"Too few validation rows have {unjudged.pop()!r} to judge leakage. Give more with --validation."
            )
        trials.append(trial)
        say(_describe(setting, trial))
        low, high = (low, middle - 1) if trial["excess"] <= limit else (middle + 1, high)
    passed = [trial for trial in trials if trial["excess"] <= limit]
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
            f"No funnel stayed within {100 * limit:.1f} points of chance. The best found is in {target} "
            f"({_describe(setting, best)}). Add training rows, or raise --max-leakage."
        )
