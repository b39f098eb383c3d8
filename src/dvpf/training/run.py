"""One run of a fit: what a method is given, and what it leaves to be saved beside the funnel."""

import copy
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from dvpf.data.atomic import atomic_path
from dvpf.errors import DvpfError
from dvpf.inference.loading import has_part, load_funnel, load_network, quiet_transformers
from dvpf.models.parts import ENCODER
from dvpf.models.release import FunnelBase
from dvpf.models.variational import VariationalModel
from dvpf.runtime import from_main_rank
from dvpf.training.checkpoint import Progress
from dvpf.training.logs import Tracker
from dvpf.training.run_folder import CHECKPOINT, FITTED, RECIPE
from dvpf.training.training_data import TrainingData

UNMEASURED_LEAK = "unmeasured_leak"  # in the notes: findings about a funnel that no labels can check
TMR_ON_NEW_PHOTOS = "tmr_on_new_photos"  # in the notes: measured before the fit saw those photos
_NOTES = "notes.json"


def _outline(network: Any) -> tuple[object, object]:
    shapes = {key: value.shape for key, value in network.state_dict().items()}
    return shapes, getattr(network.config, "attributes", None)


@dataclass(kw_only=True)
class Run:
    data: TrainingData
    accelerator: Accelerator
    folder: Path
    seed: int
    progress: Progress
    earlier: Path | None = None  # the run that this one starts from
    is_trial: bool = False  # of a search, which reports on all its trials together
    log_with: Sequence[Tracker] = ()
    after_checkpoint: Callable[[FunnelBase], None] = lambda funnel: None
    model: VariationalModel | None = None  # the one that the loop has had in hand
    has_stopped_early: bool = False  # at a callback's wish, so that it can still be resumed
    notes: dict[str, Any] = field(default_factory=dict)  # for run.json

    def hold(self, model: VariationalModel) -> None:
        """Take the model whose networks are to be saved, and start them from those of the earlier run."""
        self.model = model
        for name, network in model.networks.items():
            if self.earlier is not None and name != ENCODER and has_part(self.earlier, name):
                earlier = load_network(self.earlier, name)
                if _outline(earlier) != _outline(network):
                    raise DvpfError(
                        f"{self.earlier}: its {name} was built for other classes or sizes. Use the columns and model "
                        f"of that run, with --recipe {self.earlier / RECIPE}."
                    )
                network.load_state_dict(earlier.state_dict())

    def remembered(self, fit: Callable[[], FunnelBase]) -> FunnelBase:
        """Return the result of a fit that takes no checkpoints of its own. A resumed run reads it back."""
        saved = self.folder / FITTED
        # The checkpoint is what shows that this run has the settings with which the folder was begun.
        if from_main_rank(saved.exists() and (self.folder / CHECKPOINT).exists()):
            self.notes |= json.loads((saved / _NOTES).read_text(encoding="utf-8"))
            return copy.deepcopy(load_funnel(saved)).to(self.data.device)
        funnel = fit()
        if self.accelerator.is_main_process:
            with atomic_path(saved) as staged, quiet_transformers():
                funnel.save_pretrained(staged)
                (staged / _NOTES).write_text(json.dumps(self.notes), encoding="utf-8")
        return funnel

    @contextmanager
    def aside(self) -> Iterator["Run"]:
        """Yield a run on the same rows that is not kept, for steps that must stay out of this one's checkpoint."""
        with tempfile.TemporaryDirectory() as name:
            try:
                yield Run(
                    data=self.data,
                    accelerator=self.accelerator,
                    folder=Path(name),
                    seed=self.seed,
                    progress=Progress({}),
                )
            except KeyboardInterrupt:
                raise KeyboardInterrupt("Repeat the command with --resume to fit the funnel again.") from None
