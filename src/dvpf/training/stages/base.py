"""What a stage is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from accelerate import Accelerator

from dvpf.models.base import DvpfModel
from dvpf.models.release import FunnelBase
from dvpf.training.engine.checkpoint import Progress
from dvpf.training.training_data import TrainingData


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
    companions: dict[str, DvpfModel] = field(default_factory=dict)  # the other networks, by subfolder
    notes: dict[str, Any] = field(default_factory=dict)  # for run.json


class Stage(Protocol):
    """A frozen dataclass whose fields are its settings."""

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase: ...


def fit_all(stages: Sequence[Stage], funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
    for stage in stages:
        funnel = stage.fit(funnel, data, run)
    return funnel


AnyFunnel = TypeVar("AnyFunnel", bound=FunnelBase)


def resized(funnel: FunnelBase, architecture: type[AnyFunnel], **changes: Any) -> AnyFunnel:
    """A funnel with other settings, and with every weight of this one that still fits."""
    made = architecture.from_settings({**funnel.config.to_dict(), **changes}).to(funnel.device)
    torch.nn.init.constant_(made.log_variance, float(funnel.log_variance.detach().mean()))
    shapes = {name: weights.shape for name, weights in made.state_dict().items()}
    made.load_state_dict(
        {name: w for name, w in funnel.state_dict().items() if w.shape == shapes.get(name)}, strict=False
    )
    return made
