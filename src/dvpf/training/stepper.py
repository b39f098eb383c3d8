"""One round of a model's alternating steps, on any hardware.

Networks are not wrapped in DistributedDataParallel: each is trained in some steps, only read in others and often
called twice, which DDP does not allow for. Gradients are averaged over the ranks once per step instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor
from torch.optim import Optimizer

ParameterGroups = list[tuple[list[torch.nn.Parameter], float]]  # weights, with their learning rate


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


class Stepper:
    """Holds the optimizers, and takes one step at a time."""

    def __init__(
        self,
        accelerator: Accelerator,
        networks: dict[str, Any],
        rates: dict[str, ParameterGroups],
        betas: tuple[float, float],
    ) -> None:
        self.accelerator = accelerator
        self.optimizers: dict[str, Optimizer] = {}
        self._weights: dict[str, list[Tensor]] = {}
        # Accelerate's optimizer wrapper costs a tenth of an update, and these devices need nothing from it.
        self._is_direct = accelerator.device.type in ("cpu", "cuda")
        for name, network in networks.items():
            network.train()
            groups = [{"params": weights, "lr": rate, "full_lr": rate} for weights, rate in rates[name] if weights]
            self._weights[name] = [weights for group, _ in rates[name] for weights in group]
            if groups:
                # One optimizer per network, shared by its steps: with one per step, Adam would cancel their weights.
                optimizer = torch.optim.Adam(groups, betas=betas, fused=self._is_direct)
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
