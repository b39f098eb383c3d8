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
from accelerate.tracking import GeneralTracker, get_available_trackers

from dvpf.data.atomic import atomic_path
from dvpf.errors import DvpfError, listing
from dvpf.inference.loading import load_funnel, load_network, quiet_transformers
from dvpf.models.base import DvpfModel
from dvpf.models.parts import ENCODER
from dvpf.models.release import FunnelBase
from dvpf.runtime import from_main_rank
from dvpf.training.checkpoint import Progress, restore
from dvpf.training.loop import Loop, LoopSettings, Trainable
from dvpf.training.run_folder import CHECKPOINT, FITTED, LOSS_LOG, RECIPE
from dvpf.training.training_data import TrainingData

UNMEASURED_LEAK = "unmeasured_leak"  # in the notes: findings about a funnel that no labels can check
_NOTES = "notes.json"


def check_trackers(names: Sequence[str]) -> None:
    installed = [str(tracker) for tracker in get_available_trackers()]
    if unknown := [name for name in names if name not in installed]:
        raise DvpfError(
            f"--log-with {listing(unknown)}: no such tracker is installed. Installed are {listing(installed)}."
        )


@contextmanager
def tracking(
    accelerator: Accelerator, folder: Path, names: Sequence[str], settings: dict[str, object], updates_done: int
) -> Iterator[None]:
    """Send `accelerator.log` to the run's own log and to the named trackers."""
    accelerator.trackers = []
    if accelerator.is_main_process:
        accelerator.project_configuration.logging_dir = str(folder / "logs")
        accelerator.log_with = [JsonLinesTracker(folder, updates_done), *names]
        accelerator.init_trackers("dvpf", {k: v for k, v in settings.items() if isinstance(v, int | float | str)})
    try:
        yield
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


class JsonLinesTracker(GeneralTracker):
    name = "jsonl"
    requires_logging_directory = False

    def __init__(self, folder: Path, kept_updates: int) -> None:
        """Open the log, cut back to `kept_updates` lines: a resumed run repeats the updates after its checkpoint."""
        super().__init__()
        self._file = (folder / LOSS_LOG).open("a+b")
        self._file.seek(0)
        self._file.truncate(sum(len(self._file.readline()) for _ in range(kept_updates)))

    @property
    def tracker(self) -> Any:
        return self._file

    def store_init_configuration(self, values: dict[str, int | float | str]) -> None:
        """Store nothing, since the run's recipe.yaml already holds these."""

    def log(self, values: dict[str, float], step: int | None = None, **_: Any) -> None:
        self._file.write(json.dumps({"update": step, **values}).encode() + b"\n")
        self._file.flush()

    def finish(self) -> None:
        self._file.close()


def _outline(network: DvpfModel) -> tuple[object, object]:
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
    log_with: Sequence[str] = ()
    after_checkpoint: Callable[[FunnelBase], None] = lambda funnel: None
    encoder: FunnelBase | None = None  # the one that the loop has in hand
    auxiliary_networks: dict[str, DvpfModel] = field(default_factory=dict)  # by subfolder
    notes: dict[str, Any] = field(default_factory=dict)  # for run.json

    def _take_over_weights(self, run: Path) -> None:
        for name, network in self.auxiliary_networks.items():
            if (run / name).is_dir():
                earlier = load_network(run, name)
                if _outline(earlier) != _outline(network):
                    raise DvpfError(
                        f"{run}: its {name} was built for other classes or sizes. Use the columns and model of that "
                        f"run, with --recipe {run / RECIPE}."
                    )
                network.load_state_dict(earlier.state_dict())

    def train(
        self, model: Trainable, settings: LoopSettings, epochs: int, watch: Callable[[Loop], None] | None = None
    ) -> None:
        """Run the model's steps, from the folder's checkpoint if it has one. End on any weights that `watch` chose."""
        self.auxiliary_networks = dict(model.networks)
        self.encoder = model.networks[ENCODER]
        del self.auxiliary_networks[ENCODER]
        if self.earlier is not None:
            self._take_over_weights(self.earlier)
        loop = Loop(
            model=model,
            settings=settings,
            accelerator=self.accelerator,
            source=self.data.source,
            epochs=epochs,
            seed=self.seed,
            folder=self.folder,
            progress=self.progress,
            watch=watch,
            after_checkpoint=lambda: self.after_checkpoint(model.networks[ENCODER]),
        )
        loop.load()
        self.progress = loop.progress
        self.accelerator.wait_for_everyone()  # or a slow rank would load the first checkpoint of this very run
        with tracking(self.accelerator, self.folder, self.log_with, self.progress.settings, self.progress.update):
            loop.run()
        if loop.best and self.accelerator.is_main_process:
            restore(model.networks, loop.best)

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
