"""Carry a plan out, from its first stage to a saved folder."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from dvpf.data.atomic import remove
from dvpf.data.screening import is_unit
from dvpf.data.splits import groups_of
from dvpf.evidence import Sample, add_evidence
from dvpf.fitting import run_folder
from dvpf.fitting.engine.checkpoint import CHECKPOINT, Progress, load_checkpoint, read_progress
from dvpf.fitting.engine.loop import DivergedError, seed_torch
from dvpf.fitting.methods import method_in
from dvpf.fitting.objectives.steps import ENCODER
from dvpf.fitting.plan import Plan
from dvpf.fitting.score import Score
from dvpf.fitting.stages.base import Run
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.releasing import may_name_people, release_array
from dvpf.statistics import population

_CLIP_ROWS = 2000
_POPULATION_ROWS = 30_000
_SAMPLE_BYTES = 2**27


def _population(funnel: FunnelBase, plan: Plan) -> dict[str, Any]:
    """Each source, and all together."""
    sample = plan.data.source.sample(min(_POPULATION_ROWS, _SAMPLE_BYTES // funnel.input_shape[0] // 4))
    prepared = funnel.prepare(sample.x.to(funnel.device)).cpu()
    parts = [prepared[sample.source == source] for source in sample.source.unique()]
    parts = [part for part in (parts if len(parts) == 1 else [*parts, prepared]) if len(part) >= population.LEAST_ROWS]
    if plan.origin.earlier is not None and not plan.recipe.epochs:  # it has learnt nothing from these rows
        return dict(funnel.config.population or {})
    return {
        "lengths": plan.data.lengths,
        "sources": [{"rows": len(part), **population.describe(part)} for part in parts],
    }


def _who_was_seen(plan: Plan) -> dict[str, Any]:
    """The training rows in counts, for the card. It may be published, so it names no class that may be a person."""
    data = plan.data
    people = len(np.unique(data.people[data.source.rows]))
    return {
        "rows": len(data.source),
        "people": people if people < len(data.source) else None,  # rows without an identity count as one each
        "classes": {
            name: len(classes)
            if may_name_people(name, classes)
            else dict(zip(classes, data.counts[name].tolist(), strict=True))
            for name, classes in data.task.sensitive.items()
        },
        "continues_a_run": plan.origin.earlier is not None,
    }


def _for_release(fitted: FunnelBase, plan: Plan) -> FunnelBase:
    funnel, recipe = copy.deepcopy(fitted).eval(), plan.recipe
    rows = plan.data.source.sample(min(_CLIP_ROWS, _SAMPLE_BYTES // int(np.prod(plan.data.table.shape))))
    lengths = np.linalg.norm(release_array(funnel, rows.x.numpy(), seed=0), axis=1)
    funnel.config.clip_norm = max(float(np.median(lengths)), 1e-6)
    funnel.config.epsilon, funnel.config.delta = plan.privacy or (None, None)
    if not funnel.takes_images:
        funnel.config.population = _population(funnel, plan)
        if plan.origin.earlier is None and is_unit(np.array(plan.data.lengths)).all():
            funnel.config.normalizes_input = True
    funnel.config.trained_on = _who_was_seen(plan)
    funnel.config.provenance = {
        **plan.provenance,
        "alpha": recipe.alpha if recipe.objective.uses_alpha else None,
        "beta": recipe.beta if recipe.objective.uses_beta else None,
    }
    data, held = plan.data, plan.data.validation
    held_out = None if held is None else Sample(held.x, groups_of(held.identities, len(held.x)))
    add_evidence(funnel, Sample.of(data.table, data.source.rows, data.people), held_out)
    return funnel


def _earlier_rows(plan: Plan) -> np.ndarray | None:
    earlier = plan.origin.earlier_folder
    return None if earlier is None else run_folder.read_training_rows(earlier)


def _seen_rows(plan: Plan) -> np.ndarray:
    before = _earlier_rows(plan)
    return plan.data.fingerprints if before is None else np.union1d(before, plan.data.fingerprints)


def _save(funnel: FunnelBase, plan: Plan, run: Run, card: str | None) -> None:
    record = {
        "settings": run.progress.settings,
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
    if plan.data.validation is not None:
        with status("Attacking the validation rows"):
            record["validation"] = plan.data.validation.judge(funnel, plan.max_leakage, _earlier_rows(plan)).to_json()
    run_folder.save_run(run.folder, {ENCODER: funnel, **run.companions}, record, _seen_rows(plan), card)
    remove(run.folder / CHECKPOINT)
    remove(run.folder / run_folder.FITTED)


def _validation_score(folder: Path) -> Score | None:
    stored = (run_folder.read_record(folder) or {}).get("validation")
    return None if stored is None else Score.model_validate(stored)


def _save_last_good(
    funnel: FunnelBase, plan: Plan, folder: Path, write_card: Callable[[FunnelBase], str | None]
) -> Path:
    good, _ = load_checkpoint(folder, {ENCODER: funnel}, {})
    networks = {ENCODER: _for_release(funnel, plan)}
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
            after_checkpoint=lambda funnel: self.publish(lambda: _for_release(funnel, plan)),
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
            released = _for_release(funnel, plan)
            _save(released, plan, run, self.write_card(released))
        if accelerator.device.type != "cpu":  # it collects garbage, which takes longer than a small fit
            accelerator.free_memory()
        accelerator.wait_for_everyone()
        return _validation_score(folder)
