"""The loop behind `FunnelTrainer`: it runs a model's steps in turn on each batch, validates, logs and checkpoints."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from dvpf.errors import DvpfError
from dvpf.models.batch import Batch
from dvpf.models.parts import ENCODER
from dvpf.models.variational import VariationalModel
from dvpf.runtime import from_main_rank, track
from dvpf.training.checkpoint import load_checkpoint, restore, save_checkpoint, snapshot
from dvpf.training.events import Events
from dvpf.training.logs import cut_log, log_history
from dvpf.training.run import Run
from dvpf.training.run_folder import CHECKPOINT
from dvpf.training.stepper import Stepper, figures_of, seed_torch, take_main_ranks_weights
from dvpf.training.training_arguments import FunnelTrainingArguments, updates_per_epoch

_LEAST_UPDATES_BETWEEN_CHECKPOINTS = 50  # then one is saved when an epoch ends
_MOST_UPDATES_BETWEEN_CHECKPOINTS = 2000
_REQUESTS = ("should_evaluate", "should_log", "should_save", "should_training_stop")  # that a callback can make

Figures = dict[str, float]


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


def _learning_rate_factor(progress: float, last: float) -> float:
    """Return 1 for the first half of training, and then a cosine down to `last`."""
    return last + (1 - last) * (1 + math.cos(math.pi * max(2 * progress - 1, 0))) / 2


@dataclass(kw_only=True)
class Loop:
    """Goes on from the checkpoint in the run's folder, if there is one, to the same bits as an unbroken run."""

    model: VariationalModel
    args: FunnelTrainingArguments
    run: Run
    events: Events
    evaluate: Callable[[], Figures]  # on the main rank
    watch: Callable[["Loop"], Figures] | None = None  # on the main rank, at the start and after each update
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights to end on; checkpoints hold them

    def __post_init__(self) -> None:
        self.accelerator = self.run.accelerator
        self.stepper = Stepper(self.model, self.args, self.accelerator)
        self.steps = self.model.steps()
        self.per_epoch = updates_per_epoch(
            self.run.data.source, self.args.per_device_train_batch_size, self.accelerator
        )
        self.total = self.args.total_updates(self.per_epoch)
        self.warmup = int(self.args.encoder_warmup_share * self.total)
        if (self.run.folder / CHECKPOINT).exists():
            self.run.progress, optimizer, self.best = load_checkpoint(self.run.folder, self.model.networks)
            self.stepper.load_state(optimizer)
            if self.run.progress.scaler and self.accelerator.scaler:
                self.accelerator.scaler.load_state_dict(self.run.progress.scaler)
        self.progress = self.run.progress
        self._saved_at = self.progress.update
        self.accelerator.wait_for_everyone()  # or a slow rank would load the first checkpoint of this very run

    def _batch_groups(self) -> Iterator[list[Batch]]:
        accelerator, size = self.accelerator, self.args.per_device_train_batch_size
        accumulation = accelerator.gradient_accumulation_steps
        while self.progress.update < self.total:
            epoch, done = divmod(self.progress.update, self.per_epoch)
            ranks = accelerator.process_index, accelerator.num_processes
            batches = self.run.data.source.epoch(epoch, size, accelerator.device, *ranks)
            batches = islice(batches, done * accumulation, (self.total - epoch * self.per_epoch) * accumulation)
            self.events.call("on_epoch_begin")
            while group := list(islice(batches, accumulation)):
                yield group

    def _update(self, batches: list[Batch], alpha: float) -> dict[str, Tensor]:
        update, args = self.progress.update, self.args
        # Seeded by its position, an update needs no saved random state to be repeated exactly.
        seed_torch(self.accelerator.device, args.seed, self.accelerator.process_index, update)
        self.stepper.scale_learning_rates(_learning_rate_factor(update / self.total, args.last_rate_share))
        passes = [self.model.begin(batch, alpha, self.stepper.gather) for batch in batches]
        frozen = frozenset([ENCODER] if update < self.warmup else [])
        steps = self.steps if update % args.adversarial_every == 0 else self.steps[:1]
        return figures_of({step.name: self.stepper.run(step, passes, frozen) for step in steps}, passes)

    def _means_over_ranks(self, values: list[Tensor]) -> list[float]:
        total: Any = self.accelerator.reduce(torch.stack(values), "sum")
        return list((total / self.accelerator.num_processes).tolist())

    def _share(self, figures: dict[str, Tensor], is_interrupted: bool) -> tuple[Figures, bool]:
        """Return the mean figures over the ranks, and whether any rank was interrupted, from one reduction."""
        flag = torch.tensor(float(is_interrupted), device=self.accelerator.device)
        *values, stop = self._means_over_ranks([*figures.values(), flag])
        means = dict(zip(figures, values, strict=True))
        for step in self.steps:
            if not math.isfinite(means.get(f"loss/{step.name}", 0)):
                raise self._diverged(f"The {step.name} loss")
        return means, stop > 0

    def _call(self, event: str, **values: Any) -> None:
        """Call the callbacks. What any rank's ask for, all ranks do."""
        self.events.call(event, **values)
        if self.events.callbacks and self.accelerator.num_processes > 1:
            control = self.events.control
            asked = torch.tensor([float(getattr(control, name)) for name in _REQUESTS], device=self.accelerator.device)
            for name, share in zip(_REQUESTS, self._means_over_ranks(list(asked)), strict=True):
                setattr(control, name, share > 0)

    @property
    def _ends_epoch(self) -> bool:
        return self.progress.update % self.per_epoch == 0 or self.progress.update == self.total

    def _is_due(self, strategy: str, steps: int | None) -> bool:
        if strategy == "steps" and steps:
            return self.progress.update % steps == 0 or self.progress.update == self.total
        return strategy == "epoch" and self._ends_epoch

    def _is_checkpoint_due(self) -> bool:
        if self.args.save_strategy != "auto":
            return self._is_due(self.args.save_strategy, self.args.save_steps)
        unsaved = self.progress.update - self._saved_at
        if self._ends_epoch:
            return self.progress.update == self.total or unsaved >= _LEAST_UPDATES_BETWEEN_CHECKPOINTS
        return unsaved >= _MOST_UPDATES_BETWEEN_CHECKPOINTS

    def _watched(self) -> Figures:
        return self.watch(self) if self.watch is not None and self.accelerator.is_main_process else {}

    def _validate(self) -> Figures:
        if not (self.events.control.should_evaluate or self._is_due(self.args.eval_strategy, self.args.eval_steps)):
            return {}
        metrics = from_main_rank(self.evaluate() if self.accelerator.is_main_process else {})
        self._call("on_evaluate", metrics=metrics)
        if self.events.is_best(metrics) and self.args.load_best_model_at_end:
            self.best = snapshot(self.model.networks)
        return metrics

    def _log(self, figures: Figures) -> None:
        self.accelerator.log(figures, step=self.progress.update - 1)
        self.events.state.log_history.append(figures | {"step": self.progress.update})
        self._call("on_log", logs=dict(figures))

    def _save(self) -> None:
        networks = self.model.networks
        if not all(weights.isfinite().all() for weights in self.model.parameters()):
            raise self._diverged("A weight")
        if self.accelerator.is_main_process:
            self.progress.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else None
            self.progress.events = self.events.stored()
            save_checkpoint(self.run.folder, self.progress, networks, self.stepper.state(), self.best)
            self.run.after_checkpoint(self.model.funnel)
        self._saved_at = self.progress.update

    def _diverged(self, what: str) -> DivergedError:
        return DivergedError(
            f"{what} became NaN or infinite at update {self.progress.update + 1}. The last good state is in "
            f"{self.run.folder / CHECKPOINT}. Lower --alpha or the learning_rate, and train into a new folder."
        )

    def _tell_position(self) -> None:
        state = self.events.state
        state.global_step, state.epoch = self.progress.update, self.progress.update / self.per_epoch

    def _begin(self) -> None:
        accelerator, progress = self.accelerator, self.progress
        if accelerator.is_main_process:
            cut_log(self.run.folder, progress.update)
        self.events.begin(
            progress.events,
            max_steps=self.total,
            num_train_epochs=math.ceil(self.total / self.per_epoch),
            log_history=log_history(self.run.folder),
            is_world_process_zero=accelerator.is_main_process,
            is_local_process_zero=accelerator.is_local_main_process,
        )
        self._tell_position()
        self._call("on_train_begin")
        if progress.update == 0 and not progress.candidates:
            self._watched()
            self._save()

    def _advance(self, batches: list[Batch], interrupted: threading.Event) -> float:
        """Make one update with all that follows it, and return the first step's loss."""
        self.events.begin_step()
        if self.events.callbacks:
            self.model.train()  # one may have evaluated it
        alpha = self.model.config.alpha_at((self.progress.update + 1) / self.total)
        figures, is_interrupted = self._share(self._update(batches, alpha), interrupted.is_set())
        loss = figures[f"loss/{self.steps[0].name}"]
        self.progress.add(figures)
        self._tell_position()
        self._call("on_step_end")
        if self._ends_epoch:
            self.progress.end_epoch(alpha)
            self._call("on_epoch_end")
        watched, metrics = self._watched(), self._validate()
        control = self.events.control
        if metrics or control.should_log or self._is_due("steps", self.args.logging_steps):
            self._log(
                {
                    "epoch": self.progress.update / self.per_epoch,
                    "loss": loss,
                    "alpha": alpha,
                    **figures,
                    **metrics,
                    **watched,
                }
            )
        if is_interrupted or control.should_training_stop or control.should_save or self._is_checkpoint_due():
            self._save()
            self._call("on_save")
        if is_interrupted:
            self.accelerator.wait_for_everyone()
            raise KeyboardInterrupt(f"Saved in {self.run.folder}. Repeat the command with --resume to go on.")
        return loss

    def train(self) -> None:
        with (
            _deferred_interrupt() as interrupted,
            track("Training", self.total, self.progress.update, self.args.disable_tqdm) as advance,
        ):
            self._begin()
            for batches in self._batch_groups():
                advance(f"loss {self._advance(batches, interrupted):.4g}")
                if self.events.control.should_training_stop:
                    break
        self.run.has_stopped_early = self.progress.update < self.total
        if self.best:
            restore(self.model.networks, self.best)
        take_main_ranks_weights(self.model)  # only that rank has watched, and a BatchNorm's statistics differ
        self._call("on_train_end")
