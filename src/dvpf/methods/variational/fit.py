"""Train a model's encoder and its other networks by its alternating steps."""

import math
from dataclasses import replace
from functools import partial
from typing import TypeVar

from dvpf.methods.variational.config import StepsConfig, VariationalConfig
from dvpf.models.release import FunnelBase
from dvpf.models.variational import VariationalModel
from dvpf.training.planning import Plan
from dvpf.training.run import Run
from dvpf.training.selection import select_checkpoint
from dvpf.training.trainer import FunnelTrainer
from dvpf.training.training_arguments import FunnelTrainingArguments, updates_per_epoch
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
    train(config, config.model_around(funnel, run.data.task), run)
    return funnel


def _arguments(config: StepsConfig, run: Run) -> FunnelTrainingArguments:
    epochs = config.epochs_on(run.data, run.accelerator)
    updates = epochs * updates_per_epoch(run.data.source, config.batch_size, run.accelerator)
    validates = run.data.validation is not None and updates > 0
    return FunnelTrainingArguments(
        run.folder,
        num_train_epochs=epochs,
        per_device_train_batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        encoder_learning_rate=config.encoder_learning_rate,
        backbone_learning_rate=config.backbone_learning_rate,
        last_rate_share=config.last_rate_share,
        adam_beta1=config.adam_betas[0],
        adam_beta2=config.adam_betas[1],
        encoder_warmup_share=config.warmup_share,
        adversarial_every=config.adversarial_every,
        eval_strategy="steps" if validates else "no",
        eval_steps=math.ceil(updates / config.check.later_checkpoints) if validates else None,
        seed=run.seed,
        report_to=run.log_with,
    )


def train(config: StepsConfig, model: VariationalModel, run: Run, enough_utility: float = 1.0) -> None:
    """Run the model's steps. With `select: attackers`, end on the checkpoint that the validation rows favour."""
    validation, watch = run.data.validation, None
    if config.trains_encoder and config.select == "attackers" and validation is not None:
        watch = partial(select_checkpoint, validation, config.check, enough_utility)
    # Attackers are slow, so they draw a curve only where the encoder changes and nothing else attacks it.
    attacks = config.trains_encoder and watch is None and not run.is_trial
    FunnelTrainer(model, _arguments(config, run)).train_in(run, watch, attacks)
