"""Take one step of a model's algorithm, on any hardware.

Networks are not wrapped in DistributedDataParallel: each is trained in some steps, only read in others and often
called twice, which DDP does not allow for. Gradients are averaged over the ranks once per step instead.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor
from torch.optim import Optimizer

from dvpf.errors import DvpfError
from dvpf.models.forward_pass import ForwardPass
from dvpf.models.parts import ENCODER
from dvpf.models.variational import Step, VariationalModel
from dvpf.training.training_arguments import FunnelTrainingArguments


def seed_torch(device: torch.device, *entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def take_main_ranks_weights(model: VariationalModel) -> None:
    for value in model.state_dict().values():
        value.copy_(broadcast(value.contiguous()))


def figures_of(losses: dict[str, Tensor], passes: Sequence[ForwardPass]) -> dict[str, Tensor]:
    """Return each step's loss, and the passes' mean terms and accuracies, under their names in the logs."""
    figures = {f"loss/{name}": loss for name, loss in losses.items()}
    for kind, records in (("term", [it.terms for it in passes]), ("accuracy", [it.accuracies for it in passes])):
        for name in records[0]:
            values = [record[name].detach() for record in records if name in record]
            figures[f"{kind}/{name}"] = values[0] if len(values) == 1 else torch.stack(values).mean()
    return figures


class Stepper:
    """Holds the optimizer, and takes one step at a time."""

    def __init__(self, model: VariationalModel, args: FunnelTrainingArguments, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self.weights: dict[str, list[Tensor]] = {}  # the trainable ones, by network
        # Accelerate's optimizer wrapper costs a tenth of an update, and these devices need nothing from it.
        self._is_direct = accelerator.device.type in ("cpu", "cuda")
        encoder_rates = args.encoder_learning_rate or args.learning_rate, args.backbone_learning_rate
        model.to(accelerator.device).train().zero_grad()
        by_rate: dict[float, list[Tensor]] = defaultdict(list)
        for name, network in model.networks.items():
            groups = [([weights for weights in network.parameters() if weights.requires_grad], args.learning_rate)]
            if name == ENCODER:
                groups = network.parameter_groups(*encoder_rates) if model.trains_encoder else []
            self.weights[name] = [weights for group, _ in groups for weights in group]
            for group, rate in groups:
                by_rate[rate] += group
        if not any(by_rate.values()):
            raise DvpfError("Every weight of this model is frozen, so there is nothing to train.")
        # All steps share it, and it leaves alone the weights that have no gradient. With one for each step, Adam
        # would cancel the steps' weights.
        rated = [{"params": weights, "lr": rate, "full_lr": rate} for rate, weights in by_rate.items() if weights]
        optimizer = torch.optim.Adam(rated, betas=(args.adam_beta1, args.adam_beta2), fused=self._is_direct)
        self.optimizer: Optimizer = optimizer if self._is_direct else accelerator.prepare(optimizer)
        take_main_ranks_weights(model)

    def scale_learning_rates(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["full_lr"] * factor

    def _positions(self) -> dict[str, tuple[int, Tensor]]:
        """Return each weight with its number in the optimizer, by its network and its place there."""
        listed = (weights for group in self.optimizer.param_groups for weights in group["params"])
        numbers = {weights: number for number, weights in enumerate(listed)}
        return {f"{name}/{place}": (numbers[w], w) for name, own in self.weights.items() for place, w in enumerate(own)}

    def state(self) -> dict[str, Tensor]:
        """Return Adam's state for a checkpoint."""
        state = self.optimizer.state_dict()["state"]
        return {
            f"{weight}/{entry}": value.cpu().contiguous()
            for weight, (number, _) in self._positions().items()
            for entry, value in state.get(number, {}).items()
        }

    def load_state(self, stored: dict[str, Tensor]) -> None:
        positions = self._positions()
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in stored.items():
            weight, _, entry = key.rpartition("/")
            if weight not in positions or (entry != "step" and value.shape != positions[weight][1].shape):
                raise DvpfError(f"This run was begun with other trainable weights ({weight}). Build it as it was.")
            state[positions[weight][0]][entry] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": dict(state)})

    def gather(self, rows: Tensor) -> Tensor:
        """Return all ranks' rows. This rank's keep their gradient, scaled up since the ranks' will be averaged."""
        accelerator, ranks = self.accelerator, self.accelerator.num_processes
        if ranks == 1:
            return rows
        counts: Any = accelerator.gather(torch.tensor([len(rows)], device=rows.device))
        padded: Any = accelerator.gather(accelerator.pad_across_processes(rows.detach().contiguous()))
        parts = [part[:count] for part, count in zip(padded.chunk(ranks), counts.tolist(), strict=True)]
        if rows.requires_grad:
            parts[accelerator.process_index] = rows.detach() + ranks * (rows - rows.detach())
        return torch.cat(parts)

    def _average_gradients(self, weights: list[Tensor]) -> None:
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        flat = self.accelerator.reduce(flat, "sum") / self.accelerator.num_processes
        for w, gradient in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
            w.grad = torch.empty_like(w).copy_(gradient.view(w.shape))

    def _descend(self) -> None:
        if self._is_direct and (scaler := self.accelerator.scaler) is not None:
            scaler.step(self.optimizer)
            scaler.update()
        else:
            self.optimizer.step()

    def run(self, step: Step, passes: Sequence[ForwardPass], frozen: frozenset[str] = frozenset()) -> Tensor:
        """Accumulate the step's gradient over the batches, update the networks it trains, and return its loss."""
        weights = [w for name in step.trains if name not in frozen for w in self.weights.get(name, ())]
        losses = []
        for one in passes:
            with self.accelerator.autocast():
                loss = step.objective(one)
            if weights and loss.requires_grad:
                self.accelerator.backward(loss, inputs=weights)
            one.forget(step.trains)
            losses.append(loss.detach())
        if weights and self.accelerator.num_processes > 1:
            self._average_gradients(weights)
        if any(w.grad is not None for w in weights):
            self._descend()
        for w in weights:
            w.grad = None
        return torch.stack(losses).mean()
