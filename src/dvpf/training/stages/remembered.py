"""Keep the result of stages that take no checkpoints of their own."""

import copy
import json
from dataclasses import dataclass

from dvpf.data.atomic import atomic_path
from dvpf.inference.loading import load_funnel, quiet_transformers
from dvpf.models.release import FunnelBase
from dvpf.training.engine.checkpoint import CHECKPOINT
from dvpf.training.partitions import from_main_rank
from dvpf.training.run_folder import FITTED
from dvpf.training.stages.base import Run, Stage, fit_all
from dvpf.training.training_data import TrainingData

_NOTES = "notes.json"


@dataclass(frozen=True)
class Remembered:
    """Stages whose result a resumed run reads back and does not fit again."""

    stages: list[Stage]

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        saved = run.folder / FITTED
        # The checkpoint is what shows that this run has the settings with which the folder was begun.
        if from_main_rank(saved.exists() and (run.folder / CHECKPOINT).exists()):
            run.notes |= json.loads((saved / _NOTES).read_text(encoding="utf-8"))
            return copy.deepcopy(load_funnel(saved)).to(data.device)
        funnel = fit_all(self.stages, funnel, data, run)
        if run.accelerator.is_main_process:
            with atomic_path(saved) as staged, quiet_transformers():
                funnel.save_pretrained(staged)
                (staged / _NOTES).write_text(json.dumps(run.notes), encoding="utf-8")
        return funnel
