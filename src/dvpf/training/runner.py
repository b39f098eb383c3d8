"""Carry a plan out, from its first funnel to a saved folder."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from dvpf.data.atomic import remove
from dvpf.errors import warn
from dvpf.inference.releasing import unblinded_array
from dvpf.migrations import upgrade_run_settings
from dvpf.models.parts import ENCODER
from dvpf.models.release import FunnelBase
from dvpf.report.cards import model_card
from dvpf.runtime import status
from dvpf.training import run_folder
from dvpf.training.checkpoint import Progress, load_checkpoint, read_progress
from dvpf.training.finishing import for_release
from dvpf.training.hiding import HidesTooLittleError, barely_hidden
from dvpf.training.judging import judge
from dvpf.training.logs import Tracker
from dvpf.training.loop import DivergedError
from dvpf.training.planning import Plan
from dvpf.training.recipes import Settings, merged, without_unused
from dvpf.training.run import TMR_ON_NEW_PHOTOS, UNMEASURED_LEAK, Run
from dvpf.training.run_folder import BEST_FOUND, CHECKPOINT, LOSS_LOG
from dvpf.training.scores import Score, TradeOff
from dvpf.training.stepper import seed_torch

_REFUSAL = "refusal"  # in the run.json of a fit that hides too little, for every rank to raise


def _seen_rows(plan: Plan) -> dict[str, np.ndarray]:
    """Return the fingerprints that the run keeps, by the name of their file."""
    data, start = plan.data, plan.initialisation
    before = start.earlier_rows()
    seen = {run_folder.TRAINING_ROWS: data.fingerprints if before is None else np.union1d(before, data.fingerprints)}
    if data.enrolled is not None:
        seen[run_folder.ENROLLED_ROWS] = data.enrolled.fingerprints
    elif plan.learns_nothing and plan.earlier and (kept := run_folder.enrolled_rows_of(plan.earlier)) is not None:
        seen[run_folder.ENROLLED_ROWS] = kept
    return seen


def _attack(funnel: FunnelBase, plan: Plan, run: Run) -> tuple[dict[str, object], list[str]]:
    """Return the entries of run.json that say what the funnel leaks, and the findings of what it barely hides."""
    if plan.data.validation is not None:
        with status("Attacking the validation rows"):
            score = judge(plan.data.validation, funnel, plan.request.max_leakage, plan.initialisation.earlier_rows())
        score = score.replace(utility=run.notes.get(TMR_ON_NEW_PHOTOS, score.utility))
        return {"validation": score.to_json()}, list(score.barely_hidden)
    # A projection over-corrects its own rows, so they say nothing about new ones.
    if (sample := plan.data.sample) is None or plan.config.projects:
        return {}, []
    released = sample.readings(partial(unblinded_array, funnel, seed=0))
    figures = {
        name: {"strongest": found.strongest, "raw": sample.raw[name].strongest, "chance": found.chance}
        for name, found in released.items()
    }
    findings = [one for name, found in released.items() for one in barely_hidden(name, found, sample.raw[name])]
    return {"training_leakage": figures}, findings


def _refusal(findings: list[str], plan: Plan, run: Run) -> str:
    table = TradeOff.model_validate(run.notes["trade_off"]).as_text() if "trade_off" in run.notes else ""
    flags = ["--latent-dim" if plan.config.projects else "--alpha"]
    if plan.request.sensitive:
        flags.append("--max-leakage")
    if plan.data.task.utility is None and not plan.data.has_images:
        flags.append("--min-tmr")
    return (
        f"The funnel hides next to nothing: {'; '.join(findings)}.\n{table}"
        "More training rows, a narrower Z and a larger --alpha each hide more. To choose a point on purpose, train "
        f"into a new --output-dir with {' or '.join(flags)}."
    )


def _record(plan: Plan, run: Run) -> dict[str, Any]:
    """Return what run.json says of the fit itself."""
    return {
        "settings": run.progress.settings,
        "method": plan.method_sentence(),
        "training_rows": len(plan.data.source),
        "history": run.progress.history,
        "candidates": run.progress.candidates,
        "chosen": run.progress.chosen,
        "validation": None,
        "labels_joined": list(plan.data.table.joins),
        "knows_all_training_rows": plan.initialisation.knows_earlier_rows(),
        **({"self_labels": plan.data.self_labels} if plan.data.self_labels else {}),
        **run.notes,
    }


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Fits plans, with what stays the same over the runs of one command."""

    accelerator: Accelerator
    log_with: Sequence[Tracker] = ()
    publish: Callable[[Callable[[], FunnelBase]], None] = lambda current_funnel: None  # called at checkpoints

    def _settings(self, plan: Plan) -> Settings:
        """Return what must be the same for a resumed run to equal an unbroken one."""
        return {
            **plan.config.to_settings(),
            "data": plan.data.digest,
            "task": asdict(plan.data.task),
            "seed": plan.request.seed,
            "privacy": plan.privacy,
            "max_leakage": plan.request.max_leakage,
            **plan.initialisation.identifiers(),
            "ranks": self.accelerator.num_processes,
            "gradient_accumulation": self.accelerator.gradient_accumulation_steps,
            "mixed_precision": self.accelerator.mixed_precision,
        }

    def check_same_run(self, plan: Plan, folder: Path, stored: Settings) -> None:
        """Raise a `DvpfError` unless the plan has the stored settings. One that is not stored counts at its default."""
        settings = self._settings(plan)
        defaults = asdict(plan.choice.method.config_class())
        stored = merged(defaults, upgrade_run_settings(stored, settings))
        own = without_unused(stored, defaults, stored)  # a stored group may hold settings of other methods too
        run_folder.check_same_settings(folder, stored | own, settings)

    def _begin(self, plan: Plan, folder: Path) -> Run:
        if (folder / CHECKPOINT).exists():
            self.check_same_run(plan, folder, read_progress(folder).settings)
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            run_folder.begin(folder, plan.config.to_yaml())
        return Run(
            data=plan.data,
            accelerator=self.accelerator,
            folder=folder,
            seed=plan.request.seed,
            progress=Progress(self._settings(plan)),
            earlier=plan.initialisation.earlier_folder,
            is_trial=plan.request.is_search,
            log_with=self.log_with,
            after_checkpoint=lambda funnel: self.publish(lambda: for_release(funnel, plan)),
        )

    def _save(self, funnel: FunnelBase, plan: Plan, run: Run) -> None:
        """Attack the funnel and save the run. One that hides next to nothing goes to `best_found`, unfinished."""
        measured, findings = _attack(funnel, plan, run)
        record = _record(plan, run) | measured
        findings += run.notes.get(UNMEASURED_LEAK, [])
        if findings:
            funnel.config.provenance["barely_hidden"] = findings
        target = run.folder
        if findings and not plan.may_hide_little:
            record[_REFUSAL] = _refusal(findings, plan, run)
            target = run.folder / BEST_FOUND
            remove(target)
            run_folder.begin(target, plan.config.to_yaml())
            shutil.copyfile(run.folder / LOSS_LOG, target / LOSS_LOG)
        elif findings and not run.is_trial:
            warn(f"This funnel hides little: {'; '.join(findings)}.")
        run_folder.save_run(target, funnel, run.model, record, _seen_rows(plan), model_card(funnel))
        if not run.has_stopped_early:
            remove(run.folder / CHECKPOINT)
        remove(run.folder / run_folder.FITTED)

    def _save_last_good(self, funnel: FunnelBase, plan: Plan, folder: Path) -> Path:
        good, *_ = load_checkpoint(folder, {ENCODER: funnel})
        funnel = for_release(funnel, plan)
        target = folder / "last_good"
        run_folder.save_run(target, funnel, None, {"history": good.history}, _seen_rows(plan), model_card(funnel))
        return target

    def _fit(self, plan: Plan, folder: Path) -> None:
        accelerator = self.accelerator
        seed_torch(torch.device("cpu"), plan.request.seed)
        first = plan.initialisation.funnel(plan.config, plan.data)
        run = self._begin(plan, folder)
        try:
            funnel = plan.choice.method.fit(plan.config, first, run)
        except DivergedError as error:
            if not accelerator.is_main_process or run.model is None or not (folder / CHECKPOINT).exists():
                raise
            last_good = self._save_last_good(run.model.funnel, plan, folder)
            raise DivergedError(f"{error} That state's funnel loads from {last_good}.") from None
        if accelerator.is_main_process:
            self._save(for_release(funnel, plan), plan, run)
        if accelerator.device.type != "cpu":  # it collects garbage, which takes longer than a small fit
            accelerator.free_memory()
        accelerator.wait_for_everyone()

    def fit(self, plan: Plan, folder: Path) -> Score | None:
        """Train into `folder`, going on from whatever of this run it holds, and return its validation rows' score."""
        if run_folder.is_finished(folder) and not (folder / CHECKPOINT).exists():
            self.check_same_run(plan, folder, (run_folder.read_record(folder) or {}).get("settings", {}))
        else:
            self._fit(plan, folder)
        if not run_folder.is_finished(folder):
            refusal = (run_folder.read_record(folder / BEST_FOUND) or {})[_REFUSAL]
            raise HidesTooLittleError(f"{refusal} The best found is in {folder / BEST_FOUND}.")
        stored = (run_folder.read_record(folder) or {}).get("validation")
        return None if stored is None else Score.model_validate(stored)
