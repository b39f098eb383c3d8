"""What a stage is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from accelerate import Accelerator

from dvpf.fitting.engine.checkpoint import Progress
from dvpf.fitting.training_data import TrainingData
from dvpf.models.release import FunnelBase


@dataclass(kw_only=True)
class Run:
    """Where and on what a stage runs, and what it leaves to be saved beside the funnel."""

    accelerator: Accelerator
    folder: Path
    seed: int
    progress: Progress
    earlier: Path | None = None  # the run that this one starts from
    log_with: Sequence[str] = ()
    after_checkpoint: Callable[[FunnelBase], None] = lambda funnel: None
    companions: dict[str, Any] = field(default_factory=dict)  # the other networks, by subfolder


class Stage(Protocol):
    """A frozen dataclass whose fields are its settings."""

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase: ...
