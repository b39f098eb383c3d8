"""The training loop. It runs whatever steps it is given."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dvpf.data.batches import Batch, BatchSource
from dvpf.errors import DvpfError
from dvpf.objectives.moments import ClassMoments
from dvpf.objectives.steps import ENCODER, Iteration, Step, Task
from dvpf.progress import track
from dvpf.training.checkpoint import CHECKPOINT, Progress, save_checkpoint, snapshot
from dvpf.training.recipe import Recipe
from dvpf.training.schedule import alpha_at, learning_rate_factor
from dvpf.training.selection import Selector, improves
from dvpf.training.stepper import Stepper

_CANDIDATES = 6
_UPDATES_BETWEEN_CHECKPOINTS = (50, 2000)  # at the end of an epoch, and at the latest


class DivergedError(DvpfError):
    pass


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that the update in hand can finish and be saved."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return

    def handle(*_: object) -> None:
        if asked.is_set() and not torch.distributed.is_initialized():  # a launcher repeats the signal to its ranks
            raise KeyboardInterrupt
        asked.set()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def seed_torch(device: torch.device, *entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def updates_per_epoch(source: BatchSource, batch_size: int, ranks: int, accumulation: int) -> int:
    return math.ceil(source.batches_per_epoch(batch_size, ranks) / accumulation)


@dataclass
class Loop:
    stepper: Stepper
    steps: list[Step]
    source: BatchSource
    task: Task
    recipe: Recipe
    seed: int
    folder: Path
    progress: Progress
    selector: Selector | None = None
    moments: ClassMoments | None = None
    best: dict[str, Tensor] = field(default_factory=dict)
    after_checkpoint: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self.accelerator = accelerator = self.stepper.accelerator
        self.accumulation = accelerator.gradient_accumulation_steps
        self.per_epoch = updates_per_epoch(
            self.source, self.recipe.batch_size, accelerator.num_processes, self.accumulation
        )
        self.total = self.per_epoch * (self.recipe.epochs or 0)
        self.warmup = int(self.recipe.warmup_share * self.total)

    def _batch_groups(self) -> Iterator[list[Batch]]:
        accelerator = self.accelerator
        first_epoch, done = divmod(self.progress.update, self.per_epoch)
        for epoch in range(first_epoch, self.recipe.epochs or 0):
            batches = self.source.epoch(
                epoch, self.recipe.batch_size, accelerator.device, accelerator.process_index, accelerator.num_processes
            )
            batches = islice(batches, done * self.accumulation if epoch == first_epoch else 0, None)
            while group := list(islice(batches, self.accumulation)):
                yield group

    def _update(self, batches: list[Batch], alpha: float) -> dict[str, Tensor]:
        recipe, update = self.recipe, self.progress.update
        # Seeded by its position, an update needs no saved random state to be repeated exactly.
        seed_torch(self.accelerator.device, self.seed, self.accelerator.process_index, update)
        self.stepper.scale_learning_rates(learning_rate_factor(update / self.total))
        iterations = [
            Iteration(
                self.stepper.networks,
                batch,
                self.task,
                recipe.weights,
                alpha,
                recipe.beta,
                recipe.latent_noise,
                self.moments,
            )
            for batch in batches
        ]
        frozen = frozenset([ENCODER] if update < self.warmup else [])
        steps = self.steps if update % recipe.adversarial_every == 0 else self.steps[:1]
        return {step.name: self.stepper.run(step, iterations, frozen) for step in steps}

    def _record(self, losses: dict[str, float], alpha: float) -> None:
        progress = self.progress
        self.accelerator.log(
            {"alpha": alpha, **{f"loss/{name}": v for name, v in losses.items()}}, step=progress.update
        )
        for name, value in losses.items():
            total, count = progress.loss_sums.get(name, (0, 0))
            progress.loss_sums[name] = [total + value, count + 1]
        progress.update += 1
        if progress.update % self.per_epoch == 0:
            means = {name: total / count for name, (total, count) in progress.loss_sums.items()}
            progress.history.append({"epoch": progress.update // self.per_epoch, "alpha": alpha, "losses": means})
            progress.loss_sums = {}

    def _consider(self) -> None:
        progress = self.progress
        due = np.linspace(self.warmup, self.total, _CANDIDATES + 1).astype(int)
        if self.selector is None or progress.update not in due or not self.accelerator.is_main_process:
            return
        candidate = {"update": progress.update, **self.selector.score(self.stepper.networks[ENCODER])}
        progress.candidates.append(candidate)
        if progress.chosen is None or improves(candidate, progress.candidates[progress.chosen], progress.candidates[0]):
            progress.chosen, self.best = len(progress.candidates) - 1, snapshot(self.stepper.networks)

    def _save(self) -> None:
        networks = self.stepper.networks
        if not all(weights.isfinite().all() for network in networks.values() for weights in network.parameters()):
            raise self._diverged("A weight")
        if self.accelerator.is_main_process:
            self.progress.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else None
            save_checkpoint(self.folder, self.progress, networks, self.stepper.optimizers, self.best)
            self.after_checkpoint()

    def _diverged(self, what: str) -> DivergedError:
        return DivergedError(
            f"{what} became NaN or infinite at update {self.progress.update + 1}. The last good state is in "
            f"{self.folder / CHECKPOINT}. Lower --alpha or the recipe's learning_rate, and train into a new folder."
        )

    def run(self) -> None:
        progress, recipe = self.progress, self.recipe
        with _deferred_interrupt() as interrupted, track("Training", self.total, progress.update) as advance:
            if progress.update == 0 and not progress.candidates:
                self._consider()
                self._save()
            saved_at = progress.update
            for batches in self._batch_groups():
                start = recipe.alpha if recipe.alpha_start is None else min(recipe.alpha_start, recipe.alpha)
                alpha = alpha_at((progress.update + 1) / self.total, start, recipe.alpha)
                losses = self._update(batches, alpha)
                # One reduction tells every rank the losses, and whether any rank was interrupted.
                shared: Any = torch.stack(
                    [*losses.values(), torch.tensor(float(interrupted.is_set()), device=self.accelerator.device)]
                )
                *values, stop = (self.accelerator.reduce(shared, "sum") / self.accelerator.num_processes).tolist()
                for name, value in zip(losses, values, strict=True):
                    if not math.isfinite(value):
                        raise self._diverged(f"The {name} loss")
                self._record(dict(zip(losses, values, strict=True)), alpha)
                self._consider()
                advance(f"loss {values[0]:.4g}")
                wait = _UPDATES_BETWEEN_CHECKPOINTS[progress.update % self.per_epoch != 0]
                if stop or progress.update - saved_at >= wait or progress.update == self.total:
                    self._save()
                    saved_at = progress.update
                if stop:
                    self.accelerator.wait_for_everyone()
                    raise KeyboardInterrupt(f"Saved in {self.folder}. Repeat the command with --resume to go on.")
