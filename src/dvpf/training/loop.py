"""The Accelerate loop. It runs the steps of whatever model it is given, on any hardware.

Networks are not wrapped in DistributedDataParallel: each is trained in some steps, only read in others and often
called twice, which DDP does not allow for. Gradients are averaged over the ranks once per step instead.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from pydantic import Field
from torch import Tensor
from torch.optim import Optimizer

from dvpf.arguments import Count, Rate, Share, Weight
from dvpf.data.batches import Batch, BatchSource
from dvpf.errors import DvpfError
from dvpf.models.parts import ENCODER
from dvpf.runtime import track
from dvpf.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from dvpf.training.run_folder import CHECKPOINT

_LEAST_UPDATES_BETWEEN_CHECKPOINTS = 50  # then one is saved when an epoch ends
_MOST_UPDATES_BETWEEN_CHECKPOINTS = 2000


class Pass(Protocol):
    """One batch on its way through the steps."""

    def forget(self, updated: tuple[str, ...]) -> None:
        """Drop whatever was computed with these networks."""


@dataclass(frozen=True)
class Step:
    """One step of an algorithm: the networks that it updates, and the loss that they descend."""

    name: str
    trains: tuple[str, ...]
    loss: Callable[[Any], Tensor]  # of a `Pass`


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    iterations: Count = 2000  # updates, unless epochs are given
    batch_size: Annotated[int, Field(ge=2)] = 256
    learning_rate: Rate = 1e-3
    encoder_learning_rate: Rate | None = None
    backbone_learning_rate: Rate = 1e-4
    last_rate_share: Annotated[Weight, Field(le=1)] = 0.05
    adam_betas: tuple[Share, Share] = (0.8, 0.99)  # a short memory, because each network's opponents keep moving
    warmup_share: Share = 0.0  # of the updates, in which the encoder is frozen
    adversarial_every: Count = 1  # updates, for the steps after the first

    def updates_per_epoch(self, source: BatchSource, accelerator: Accelerator) -> int:
        batches = source.batches_per_epoch(self.batch_size, accelerator.num_processes)
        return math.ceil(batches / accelerator.gradient_accumulation_steps)


class Trainable(Protocol):
    """A model as the loop sees it."""

    trains_encoder: bool

    @property
    def networks(self) -> dict[str, Any]:
        """The encoder and the other networks, by the names that the steps use."""

    def steps(self) -> list[Step]: ...

    def scheduled(self, progress: float) -> dict[str, float]:
        """Return the values that change as `progress` goes from 0 to 1. They are logged, and handed to `begin`."""

    def begin(self, batch: Batch, scheduled: dict[str, float]) -> Pass: ...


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


def _learning_rate_factor(progress: float, last: float) -> float:
    """Return 1 for the first half of training, and then a cosine down to `last`."""
    return last + (1 - last) * (1 + math.cos(math.pi * max(2 * progress - 1, 0))) / 2


class Stepper:
    """Holds the optimizers, and takes one step at a time."""

    def __init__(self, model: Trainable, settings: LoopSettings, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self.optimizers: dict[str, Optimizer] = {}
        self._weights: dict[str, list[Tensor]] = {}
        # Accelerate's optimizer wrapper costs a tenth of an update, and these devices need nothing from it.
        self._is_direct = accelerator.device.type in ("cpu", "cuda")
        encoder_rates = settings.encoder_learning_rate or settings.learning_rate, settings.backbone_learning_rate
        for name, network in model.networks.items():
            network.to(accelerator.device).train()
            rates = [([weights for weights in network.parameters() if weights.requires_grad], settings.learning_rate)]
            if name == ENCODER:
                rates = network.parameter_groups(*encoder_rates) if model.trains_encoder else []
            groups = [{"params": weights, "lr": rate, "full_lr": rate} for weights, rate in rates if weights]
            self._weights[name] = [weights for group, _ in rates for weights in group]
            if groups:
                # One optimizer per network, shared by its steps: with one per step, Adam would cancel their weights.
                optimizer = torch.optim.Adam(groups, betas=settings.adam_betas, fused=self._is_direct)
                self.optimizers[name] = optimizer if self._is_direct else accelerator.prepare(optimizer)
            for value in network.state_dict().values():  # every rank starts from the main rank's weights
                value.copy_(broadcast(value.contiguous()))

    def scale_learning_rates(self, factor: float) -> None:
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = group["full_lr"] * factor

    def _average_gradients(self, weights: list[Tensor]) -> None:
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        flat = self.accelerator.reduce(flat, "sum") / self.accelerator.num_processes
        for w, gradient in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
            w.grad = torch.empty_like(w).copy_(gradient.view(w.shape))

    def _descend(self, optimizers: list[Optimizer]) -> None:
        scaler = self.accelerator.scaler if self._is_direct else None
        for optimizer in optimizers:
            if scaler is None:
                optimizer.step()
            else:
                scaler.step(optimizer)
        if scaler is not None and optimizers:
            scaler.update()  # only now: all these gradients share one scale

    def run(self, step: Step, passes: Sequence[Pass], frozen: frozenset[str] = frozenset()) -> Tensor:
        """Accumulate the step's gradient over the batches, update the networks it trains, and return its loss."""
        names = [name for name in step.trains if name in self.optimizers and name not in frozen]
        weights = [w for name in names for w in self._weights[name]]
        losses = []
        for one in passes:
            with self.accelerator.autocast():
                loss = step.loss(one)
            if weights:
                self.accelerator.backward(loss, inputs=weights)
            one.forget(step.trains)
            losses.append(loss.detach())
        if weights and self.accelerator.num_processes > 1:
            self._average_gradients(weights)
        self._descend([self.optimizers[name] for name in names if any(w.grad is not None for w in self._weights[name])])
        for w in weights:
            w.grad = None
        return torch.stack(losses).mean()


@dataclass(kw_only=True)
class Loop:
    """Runs a model's steps in turn on each batch. It logs, saves checkpoints, and resumes to the same bits."""

    model: Trainable
    settings: LoopSettings
    accelerator: Accelerator
    source: BatchSource
    epochs: int
    seed: int
    folder: Path
    progress: Progress
    best: dict[str, Tensor] = field(default_factory=dict)  # weights that `watch` set aside; checkpoints hold them
    watch: Callable[["Loop"], None] | None = None  # on the main rank, at the start and after each update
    after_checkpoint: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self.stepper = Stepper(self.model, self.settings, self.accelerator)
        self.steps = self.model.steps()
        self.accumulation = self.accelerator.gradient_accumulation_steps
        self.per_epoch = self.settings.updates_per_epoch(self.source, self.accelerator)
        self.total = self.per_epoch * self.epochs
        self.warmup = int(self.settings.warmup_share * self.total)

    def load(self) -> None:
        """Go back to the folder's checkpoint, if it has one."""
        if (self.folder / CHECKPOINT).exists():
            self.progress, self.best = load_checkpoint(self.folder, self.model.networks, self.stepper.optimizers)
            if self.progress.scaler and self.accelerator.scaler:
                self.accelerator.scaler.load_state_dict(self.progress.scaler)

    def _batch_groups(self) -> Iterator[list[Batch]]:
        accelerator = self.accelerator
        first_epoch, done = divmod(self.progress.update, self.per_epoch)
        for epoch in range(first_epoch, self.epochs):
            batches = self.source.epoch(
                epoch,
                self.settings.batch_size,
                accelerator.device,
                accelerator.process_index,
                accelerator.num_processes,
            )
            batches = islice(batches, done * self.accumulation if epoch == first_epoch else 0, None)
            while group := list(islice(batches, self.accumulation)):
                yield group

    def _update(self, batches: list[Batch], scheduled: dict[str, float]) -> dict[str, Tensor]:
        update = self.progress.update
        # Seeded by its position, an update needs no saved random state to be repeated exactly.
        seed_torch(self.accelerator.device, self.seed, self.accelerator.process_index, update)
        self.stepper.scale_learning_rates(_learning_rate_factor(update / self.total, self.settings.last_rate_share))
        passes = [self.model.begin(batch, scheduled) for batch in batches]
        frozen = frozenset([ENCODER] if update < self.warmup else [])
        steps = self.steps if update % self.settings.adversarial_every == 0 else self.steps[:1]
        return {step.name: self.stepper.run(step, passes, frozen) for step in steps}

    def _share(self, losses: dict[str, Tensor], is_interrupted: bool) -> tuple[dict[str, float], bool]:
        """Return the mean losses over the ranks, and whether any rank was interrupted, from one reduction."""
        flag = torch.tensor(float(is_interrupted), device=self.accelerator.device)
        total: Any = self.accelerator.reduce(torch.stack([*losses.values(), flag]), "sum")
        *values, stop = (total / self.accelerator.num_processes).tolist()
        means = dict(zip(losses, values, strict=True))
        for name, value in means.items():
            if not math.isfinite(value):
                raise self._diverged(f"The {name} loss")
        return means, stop > 0

    def _record(self, losses: dict[str, float], scheduled: dict[str, float]) -> None:
        progress = self.progress
        self.accelerator.log({**scheduled, **{f"loss/{name}": v for name, v in losses.items()}}, step=progress.update)
        for name, value in losses.items():
            total, count = progress.loss_sums.get(name, (0, 0))
            progress.loss_sums[name] = [total + value, count + 1]
        progress.update += 1
        if progress.update % self.per_epoch == 0:
            means = {name: total / count for name, (total, count) in progress.loss_sums.items()}
            progress.history.append({"epoch": progress.update // self.per_epoch, **scheduled, "losses": means})
            progress.loss_sums = {}

    def _watch(self) -> None:
        if self.watch is not None and self.accelerator.is_main_process:
            self.watch(self)

    def _is_checkpoint_due(self, saved_at: int) -> bool:
        update = self.progress.update
        if update % self.per_epoch == 0:
            return update == self.total or update - saved_at >= _LEAST_UPDATES_BETWEEN_CHECKPOINTS
        return update - saved_at >= _MOST_UPDATES_BETWEEN_CHECKPOINTS

    def _save(self) -> None:
        networks = self.model.networks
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
        progress = self.progress
        with _deferred_interrupt() as interrupted, track("Training", self.total, progress.update) as advance:
            if progress.update == 0 and not progress.candidates:
                self._watch()
                self._save()
            saved_at = progress.update
            for batches in self._batch_groups():
                scheduled = self.model.scheduled((progress.update + 1) / self.total)
                losses, stop = self._share(self._update(batches, scheduled), interrupted.is_set())
                self._record(losses, scheduled)
                self._watch()
                advance(f"loss {next(iter(losses.values())):.4g}")
                if stop or self._is_checkpoint_due(saved_at):
                    self._save()
                    saved_at = progress.update
                if stop:
                    self.accelerator.wait_for_everyone()
                    raise KeyboardInterrupt(f"Saved in {self.folder}. Repeat the command with --resume to go on.")
