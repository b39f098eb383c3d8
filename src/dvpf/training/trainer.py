"""Carry a plan out, from its first stage to a saved folder."""

import shutil
from collections.abc import Callable, Mapping, Sequence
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
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.training import run_folder
from dvpf.training.engine.checkpoint import CHECKPOINT, Progress, load_checkpoint, read_progress
from dvpf.training.engine.loop import DivergedError, seed_torch
from dvpf.training.engine.trackers import LOSS_LOG
from dvpf.training.finishing import for_release
from dvpf.training.hiding import HidesTooLittleError, Score, barely_hidden
from dvpf.training.limits import BEST_FOUND
from dvpf.training.method_names import method_sentence
from dvpf.training.methods import method_in
from dvpf.training.objectives.steps import ENCODER
from dvpf.training.plan import Plan
from dvpf.training.stages.base import Run
from dvpf.training.stages.measured_width import UNMEASURED_LEAK
from dvpf.training.trade_off import TradeOff

_REFUSAL = "refusal"  # in the run.json of a fit that hides too little, for every rank to raise


def _earlier_rows(plan: Plan) -> np.ndarray | None:
    earlier = plan.origin.earlier_folder
    return None if earlier is None else run_folder.read_training_rows(earlier)


def _seen_rows(plan: Plan) -> np.ndarray:
    before = _earlier_rows(plan)
    return plan.data.fingerprints if before is None else np.union1d(before, plan.data.fingerprints)


def _attack(funnel: FunnelBase, plan: Plan) -> tuple[dict[str, object], list[str]]:
    """The entries of run.json that say what the funnel leaks, and what it barely hides."""
    if plan.data.validation is not None:
        with status("Attacking the validation rows"):
            score = plan.data.validation.judge(funnel, plan.max_leakage, _earlier_rows(plan))
        return {"validation": score.to_json()}, list(score.barely_hidden)
    # A projection over-corrects its own rows, so they say nothing about new ones.
    if (sample := plan.data.sample) is None or plan.recipe.projects:
        return {}, []
    released = sample.readings(partial(unblinded_array, funnel, seed=0))
    figures = {
        name: {"strongest": found.strongest, "raw": sample.raw[name].strongest, "chance": found.chance}
        for name, found in released.items()
    }
    findings = [one for name, found in released.items() for one in barely_hidden(name, found, sample.raw[name])]
    return {"training_leakage": figures}, findings


def _refusal(findings: list[str], plan: Plan, record: Mapping[str, object]) -> str:
    table = TradeOff.model_validate(record["trade_off"]).as_text() if "trade_off" in record else ""
    flags = ["--latent-dim" if plan.recipe.projects else "--alpha"]
    if plan.data.task.sensitive or plan.recipe.objective.hides_people:
        flags.append("--max-leakage")
    if plan.data.task.utility is None and not plan.data.has_images:
        flags.append("--min-tmr")
    return (
        f"The funnel hides next to nothing: {'; '.join(findings)}.\n{table}"
        "More training rows, a narrower Z and a larger --alpha each hide more. To choose a point on purpose, train "
        f"into a new --output-dir with {' or '.join(flags)}."
    )


def _save(funnel: FunnelBase, plan: Plan, run: Run, write_card: Callable[[FunnelBase], str | None]) -> None:
    record: dict[str, object] = {
        "settings": run.progress.settings,
        "method": method_sentence(plan.provenance["model"], plan.recipe),
        "training_rows": len(plan.data.source),
        "history": run.progress.history,
        "candidates": run.progress.candidates,
        "chosen": run.progress.chosen,
        "validation": None,
        "labels_joined": list(plan.data.table.joins),
        "knows_all_training_rows": plan.origin.earlier_folder is None
        or run_folder.knows_all_training_rows(plan.origin.earlier_folder),
        **({"self_labels": plan.data.self_labels} if plan.data.self_labels else {}),
        **run.notes,
    }
    measured, findings = _attack(funnel, plan)
    record |= measured
    findings += run.notes.get(UNMEASURED_LEAK, [])
    if findings:
        funnel.config.provenance["barely_hidden"] = findings
    target = run.folder
    if findings and not plan.may_hide_little:
        record[_REFUSAL] = _refusal(findings, plan, record)
        target = run.folder / BEST_FOUND
        remove(target)
        run_folder.begin(target, plan.recipe.to_yaml())
        shutil.copyfile(run.folder / LOSS_LOG, target / LOSS_LOG)
    elif findings and plan.max_leakage is None and plan.min_tmr is None:  # a search reports its own trials
        warn(f"This funnel hides little: {'; '.join(findings)}.")
    run_folder.save_run(target, {ENCODER: funnel, **run.companions}, record, _seen_rows(plan), write_card(funnel))
    remove(run.folder / CHECKPOINT)
    remove(run.folder / run_folder.FITTED)


def _validation_score(folder: Path) -> Score | None:
    stored = (run_folder.read_record(folder) or {}).get("validation")
    return None if stored is None else Score.model_validate(stored)


def _save_last_good(
    funnel: FunnelBase, plan: Plan, folder: Path, write_card: Callable[[FunnelBase], str | None]
) -> Path:
    good, _ = load_checkpoint(folder, {ENCODER: funnel}, {})
    networks = {ENCODER: for_release(funnel, plan)}
    run_folder.save_run(
        folder / "last_good", networks, {"history": good.history}, _seen_rows(plan), write_card(networks[ENCODER])
    )
    return folder / "last_good"


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """What stays the same over the runs of one command."""

    accelerator: Accelerator
    log_with: Sequence[str] = ()
    publish: Callable[[Callable[[], FunnelBase]], None] = lambda current_funnel: None  # called at checkpoints
    write_card: Callable[[FunnelBase], str | None] = lambda funnel: None

    def settings(self, plan: Plan) -> dict[str, Any]:
        """What must be the same for a resumed run to equal an unbroken one."""
        return {
            **asdict(plan.recipe),
            "data": plan.data.digest,
            "task": asdict(plan.data.task),
            "seed": plan.seed,
            "privacy": plan.privacy,
            "max_leakage": plan.max_leakage,
            **plan.origin.identifiers(),
            "ranks": self.accelerator.num_processes,
            "gradient_accumulation": self.accelerator.gradient_accumulation_steps,
            "mixed_precision": self.accelerator.mixed_precision,
        }

    def _begin(self, plan: Plan, folder: Path) -> Run:
        if (folder / CHECKPOINT).exists():
            run_folder.check_same_run(folder, read_progress(folder).settings, self.settings(plan))
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            run_folder.begin(folder, plan.recipe.to_yaml())
        return Run(
            accelerator=self.accelerator,
            folder=folder,
            seed=plan.seed,
            progress=Progress(self.settings(plan)),
            earlier=plan.origin.earlier_folder,
            log_with=self.log_with,
            after_checkpoint=lambda funnel: self.publish(lambda: for_release(funnel, plan)),
        )

    def fit(self, plan: Plan, folder: Path) -> Score | None:
        """Train into `folder`, going on from whatever of this run it holds, and return its validation rows' score."""
        accelerator = self.accelerator
        if run_folder.is_finished(folder):
            record = run_folder.read_record(folder) or {"settings": {}}
            run_folder.check_same_run(folder, record["settings"], self.settings(plan))
            return _validation_score(folder)
        seed_torch(torch.device("cpu"), plan.seed)
        funnel = plan.first_funnel()
        stages = method_in(plan.recipe).stages(plan, funnel)
        run = self._begin(plan, folder)
        try:
            for stage in stages:
                funnel = stage.fit(funnel, plan.data, run)
        except DivergedError as error:
            if not accelerator.is_main_process or not (folder / CHECKPOINT).exists():
                raise
            raise DivergedError(
                f"{error} That state's funnel loads from {_save_last_good(funnel, plan, folder, self.write_card)}."
            ) from None
        if accelerator.is_main_process:
            _save(for_release(funnel, plan), plan, run, self.write_card)
        if accelerator.device.type != "cpu":  # it collects garbage, which takes longer than a small fit
            accelerator.free_memory()
        accelerator.wait_for_everyone()
        if not run_folder.is_finished(folder):
            refusal = (run_folder.read_record(folder / BEST_FOUND) or {})[_REFUSAL]
            raise HidesTooLittleError(f"{refusal} The best found is in {folder / BEST_FOUND}.")
        return _validation_score(folder)
