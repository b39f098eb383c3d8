"""Train a model's encoder and its other networks by its alternating steps."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from dvpf.methods.variational.config import VariationalConfig
from dvpf.methods.variational.model import VariationalModel
from dvpf.models.release import FunnelBase
from dvpf.training.planning import Plan
from dvpf.training.run import Run
from dvpf.training.selection import select_checkpoint
from dvpf.training.training_data import TrainingData

_WIDEST_FOR_A_LABEL = 16

Config = TypeVar("Config", bound=VariationalConfig)


def settle(config: Config, plan: Plan) -> tuple[Config, TrainingData]:
    """Fix Z's width and the epochs."""
    data = plan.data
    width = config.usual_width(data)
    if config.latent_dim is None and config.hides_people:  # a spare dimension could only tell who it is
        width = min(len(data.task.utility_classes) - 1, _WIDEST_FOR_A_LABEL)
    return replace(config, latent_dim=width, epochs=config.epochs_on(data, plan.accelerator)), data


def fit(config: VariationalConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
    data = run.data
    if run.earlier is None and not funnel.takes_images:
        funnel.set_scaling(data.principal.center, data.principal.basis)
        if config.start == "principal":  # so that Z keeps X's cosines from the first update
            funnel.set_projection(torch.eye(funnel.config.latent_dim, data.rank))
    train(config, config.model_class(config, data.task, funnel), run)
    return funnel


def train(config: VariationalConfig, model: VariationalModel, run: Run, enough_utility: float = 1.0) -> None:
    """Run the model's steps. With `select: attackers`, end on the checkpoint that the validation rows favour."""
    validation, watch = run.data.validation, None
    if config.select == "attackers" and validation is not None:
        watch = partial(select_checkpoint, validation, config.check, enough_utility)
    run.train(model, config, config.epochs_on(run.data, run.accelerator), watch)
