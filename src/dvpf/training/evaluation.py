"""The figures of a model on the validation rows."""

import math

import numpy as np
import torch
from accelerate import Accelerator

from dvpf.inference.releasing import evaluating
from dvpf.models.batch import Batch
from dvpf.models.variational import VariationalModel
from dvpf.training.stepper import figures_of, seed_torch
from dvpf.training.validation import Validation


def _batches(validation: Validation, size: int, device: torch.device) -> list[Batch]:
    """Return shuffled batches of about one size: some losses compare rows, and a file may be sorted by class."""
    order = torch.randperm(len(validation.x)).numpy()
    batches = []
    for rows in np.array_split(order, max(len(order) // size, 1)):
        codes = {name: torch.from_numpy(values[rows]).to(device) for name, values in validation.codes.items()}
        x, source = (torch.from_numpy(values[rows]).to(device) for values in (validation.x, validation.source))
        batches.append(Batch.of(x, codes, source))
    return batches


def validation_losses(
    model: VariationalModel, validation: Validation, batch_size: int, accelerator: Accelerator
) -> dict[str, float]:
    """Return the losses, terms and accuracies. Batches, noise and α are the same each time, so that they compare."""
    steps, measured = model.steps(), []
    with evaluating(model), torch.random.fork_rng(devices=[]), accelerator.autocast():
        seed_torch(model.device, 0)
        for batch in _batches(validation, batch_size, model.device):
            it = model.begin(batch)
            measured.append(figures_of({step.name: step.objective(it) for step in steps}, [it]))
    means = {name: float(torch.stack([one[name] for one in measured]).mean()) for name in measured[0]}
    figures = {"loss": means[f"loss/{steps[0].name}"], **means}
    return {f"eval_{name}": value for name, value in figures.items() if math.isfinite(value)}
