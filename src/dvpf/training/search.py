"""--max-leakage and --min-tmr: find the best funnel that meets a limit on leakage, on verification, or on both."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dvpf.data.atomic import atomic_files, remove
from dvpf.errors import DvpfError
from dvpf.inference.loading import load_funnel
from dvpf.runtime import say
from dvpf.training import run_folder
from dvpf.training.judging import judge
from dvpf.training.planning import Plan
from dvpf.training.run_folder import BEST_FOUND, TRIALS
from dvpf.training.runner import Runner
from dvpf.training.scores import Score
from dvpf.training.selection import Selector

_LATENT_SHARES = (0.04, 0.08, 0.14, 0.2, 0.26, 0.31, 0.35, 0.39, 0.43, 0.47, 0.52, 0.58, 0.68, 0.8, 0.95)
_FINE_LATENT_SHARES = tuple(step / 40 for step in range(2, 39))  # TMR is measured well enough to tell these apart
_WEIGHT_FACTORS = (30, 10, 3, 1, 0.3, 0.1, 0.03)


def _searched_setting(plan: Plan) -> str:
    is_width_free = plan.config.projects and plan.earlier is None and "latent_dim" not in plan.request.flags
    return "latent_dim" if is_width_free else plan.config.weight_names[0]


def _ladder(plan: Plan, setting: str) -> list[float]:
    """Return the setting's values, from the most private to the most useful."""
    if setting == "latent_dim":
        shares = _LATENT_SHARES if plan.request.min_tmr is None else _FINE_LATENT_SHARES
        return sorted({plan.config.width_for(share, plan.data) for share in shares})
    usual = getattr(plan.config, setting) or 1
    return [float(f"{usual * factor:.3g}") for factor in _WEIGHT_FACTORS]


def _describe(setting: str, value: float, score: Score) -> str:
    return (
        f"{setting} {value}: strongest attacker {100 * score.excess:.1f} points above chance, "
        f"{score.utility_measure} {score.utility:.1%}"
    )


def _trial(runner: Runner, plan: Plan, folder: Path, setting: str, value: float) -> Score:
    """Fit the plan at one value, as a resumable run of its own, and return its score with the limit's verdict."""
    changes: dict[str, Any] = {setting: value}
    run = folder / TRIALS / str(value)
    score = runner.fit(replace(plan, config=replace(plan.config, **changes)), run)
    assert score is not None and plan.data.validation is not None  # a search is planned only with validation rows
    if plan.request.max_leakage is not None and score.failed_checks is None:  # a trial without a verdict has not passed
        score = judge(
            plan.data.validation, load_funnel(run), plan.request.max_leakage, plan.initialisation.earlier_rows()
        )
    say(_describe(setting, value, score))
    return score.replace(failed_checks=score.failed_checks or [])


def _choose(plan: Plan, setting: str, scores: dict[float, Score]) -> tuple[float, str | None]:
    """Return the best value and, if it does not meet the limits, why."""
    max_leakage, min_tmr = plan.request.max_leakage, plan.request.min_tmr
    useful = [value for value, score in scores.items() if score.utility >= (min_tmr or 0)]
    passed = [value for value in useful if not scores[value].failed_checks]
    if not useful:
        best = max(scores, key=lambda value: scores[value].utility)
        return best, f"No funnel kept {min_tmr:.1%} ({_describe(setting, best, scores[best])}). Lower --min-tmr."
    if not passed:
        best = min(useful, key=lambda value: scores[value].excess)
        return best, (
            f"No funnel was shown to stay within {100 * (max_leakage or 0):.1f} points of chance: "
            f"{'. '.join(scores[best].failed_checks or [])}. Add training or validation rows, or change --max-leakage."
        )
    if min_tmr is None:
        return max(passed, key=lambda value: scores[value].utility), None
    return passed[-1], None  # the last is the most private; measured leakage is too noisy to rank neighbours by


def _copy_run(trial: Path, folder: Path, search: Mapping[str, object]) -> None:
    with atomic_files(folder, last=run_folder.CONFIG) as staged:
        shutil.copytree(trial, staged, dirs_exist_ok=True)
        record = {**(run_folder.read_record(trial) or {}), "search": search}
        (staged / run_folder.RECORD).write_text(json.dumps(record, indent=2))


def search(runner: Runner, plan: Plan, folder: Path) -> None:
    """Bisect the width, or else the leakage's weight, and leave the best trial in `folder`."""
    accelerator, request = runner.accelerator, plan.request
    setting = _searched_setting(plan)
    if run_folder.is_finished(folder):
        stored = (run_folder.read_record(folder) or {}).get("settings", {})
        runner.check_same_run(plan, folder, {**stored, setting: getattr(plan.config, setting)})
        limits = run_folder.read_limits(folder)
        run_folder.check_same_settings(folder, {name: limits.get(name) for name in request.limits}, request.limits)
        return
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        run_folder.write_limits(folder, request.limits)
        run_folder.begin(folder, plan.config.to_yaml())

    def is_on_the_useful_side(score: Score) -> bool:
        return bool(score.failed_checks) if request.min_tmr is None else score.utility >= request.min_tmr

    selector = Selector[float](lambda value: _trial(runner, plan, folder, setting, value))
    selector.search(_ladder(plan, setting), is_on_the_useful_side)
    best, problem = _choose(plan, setting, selector.scores)
    target = folder if problem is None else folder / BEST_FOUND
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        record = {**request.limits, "met": problem is None, "trials": selector.record(setting)}
        _copy_run(folder / TRIALS / str(best), target, record)
        remove(folder / TRIALS)
        remove(folder / run_folder.LIMITS)  # run.json holds them now
    accelerator.wait_for_everyone()
    if problem is not None:
        raise DvpfError(f"{problem} The best found is in {target}.")
