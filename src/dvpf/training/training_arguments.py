"""How `FunnelTrainer` runs. What it trains is in the model's config."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal

from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState, is_initialized
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from dvpf.arguments import Count, Rate, Share, Weight, Whole, explain
from dvpf.data.batches import BatchSource
from dvpf.errors import DvpfError
from dvpf.inference.loading import refuse_sharding
from dvpf.runtime import RANK_TIMEOUT
from dvpf.training.logs import Tracker, as_trackers

_USUAL_UPDATES = 1500
# These change what is shown or kept on the way, and not the result, so a resumed run may change them.
_OF_THE_RECORDS = ("output_dir", "logging_steps", "save_strategy", "save_steps", "report_to", "disable_tqdm", "use_cpu")


@dataclass
class FunnelTrainingArguments:
    """The settings of a `FunnelTrainer`. Those that `transformers.TrainingArguments` has too are named alike.

    An update runs all the model's steps once.

    Args:
        output_dir: The run's folder. Without one, nothing is kept on disk.
        num_train_epochs: Passes over the data. Without this and `max_steps`, training makes 1,500 updates.
        max_steps: The number of updates, in place of `num_train_epochs`.
        per_device_train_batch_size: Rows per batch and process.
        per_device_eval_batch_size: Rows per batch of the validation losses; as in training by default.
        gradient_accumulation_steps: Batches per update.
        learning_rate: Adam's rate. It holds for half of training, and then falls along a cosine.
        encoder_learning_rate: The encoder's own rate.
        backbone_learning_rate: The rate of a pretrained backbone inside the encoder.
        last_rate_share: The share to which the rates fall. With 1 they are constant.
        adam_beta1: Adam's first decay rate. Its memory is short, because each network's opponents keep moving.
        adam_beta2: Adam's second decay rate.
        encoder_warmup_share: The share of the updates in which the encoder is frozen, as a head start for the others.
        adversarial_every: The steps after the first run once in this many updates.
        eval_strategy: Validate after each "epoch", every `eval_steps` "steps", or "no".
        eval_steps: Updates between validations.
        logging_steps: Updates between logs. Each validation is logged too.
        save_strategy: Save a checkpoint after each "epoch", every `save_steps` "steps", or "no". With "auto" it is
            after each epoch, but at least 50 and at most 2,000 updates apart.
        save_steps: Updates between checkpoints.
        metric_for_best_model: The validation metric that marks the best weights, such as "eval_attacker/gender".
        greater_is_better: Whether that metric should be high. By default only "eval_utility" should.
        load_best_model_at_end: End on the best weights, and not on the last.
        seed: Seeds the batches and all training noise. `transformers.set_seed` seeds a new model's weights.
        bf16: Train in bfloat16 mixed precision.
        fp16: Train in float16 mixed precision.
        use_cpu: Train on the processor, even if there is a GPU.
        report_to: Accelerate trackers, as names such as "tensorboard" or as objects.
        disable_tqdm: Show no progress bar.

    Example:
        >>> FunnelTrainingArguments("runs/dispf", num_train_epochs=5, eval_strategy="epoch", report_to="tensorboard")
    """

    output_dir: str | os.PathLike | None = None
    num_train_epochs: Weight | None = None
    max_steps: Whole | None = None
    per_device_train_batch_size: Annotated[int, Field(ge=2)] = 128
    per_device_eval_batch_size: Annotated[int, Field(ge=2)] | None = None
    gradient_accumulation_steps: Count = 1
    learning_rate: Rate = 1e-3
    encoder_learning_rate: Rate | None = None
    backbone_learning_rate: Rate = 1e-4
    last_rate_share: Annotated[Weight, Field(le=1)] = 0.05
    adam_beta1: Share = 0.8
    adam_beta2: Share = 0.99
    encoder_warmup_share: Share = 0.0
    adversarial_every: Count = 1
    eval_strategy: Literal["no", "epoch", "steps"] = "no"
    eval_steps: Count | None = None
    logging_steps: Count = 1
    save_strategy: Literal["auto", "no", "epoch", "steps"] = "auto"
    save_steps: Count | None = None
    metric_for_best_model: str | None = None
    greater_is_better: bool | None = None
    load_best_model_at_end: bool = False
    seed: Whole = 0
    bf16: bool = False
    fp16: bool = False
    use_cpu: bool = False
    report_to: Tracker | Sequence[Tracker] | None = None
    disable_tqdm: bool = False

    def __post_init__(self) -> None:
        self.max_steps = None if self.max_steps == -1 else self.max_steps  # as transformers writes "none"
        self.report_to = as_trackers(self.report_to)
        try:
            vars(self).update(_checker().model_validate(vars(self)))
        except ValidationError as error:
            raise DvpfError(f"FunnelTrainingArguments: {explain(error, vars(self))}.") from error
        if self.save_steps and self.save_strategy == "auto":
            self.save_strategy = "steps"
        if self.metric_for_best_model is not None:
            self.metric_for_best_model = f"eval_{self.metric_for_best_model.removeprefix('eval_')}"
            if self.greater_is_better is None:
                self.greater_is_better = self.metric_for_best_model == "eval_utility"
        self._check_together()

    def _check_together(self) -> None:
        for kind in ("eval", "save"):
            if (getattr(self, f"{kind}_strategy") == "steps") != (getattr(self, f"{kind}_steps") is not None):
                raise DvpfError(f'{kind}_strategy="steps" and {kind}_steps go together. Give both, or neither.')
        if self.bf16 and self.fp16:
            raise DvpfError("Choose one of bf16 and fp16.")
        if self.load_best_model_at_end and self.metric_for_best_model is None:
            raise DvpfError(
                "load_best_model_at_end needs metric_for_best_model, since the networks' losses move with their "
                'opponents. Name one, such as "eval_attacker/gender" or "eval_utility".'
            )
        if self.metric_for_best_model is not None and self.eval_strategy == "no":
            raise DvpfError('metric_for_best_model needs an eval_strategy, such as "epoch".')

    def settings(self) -> dict[str, Any]:
        """Return what must be the same for a resumed run to equal an unbroken one."""
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name not in _OF_THE_RECORDS}

    def total_updates(self, per_epoch: int) -> int:
        if self.max_steps is not None:
            return self.max_steps
        return _USUAL_UPDATES if self.num_train_epochs is None else math.ceil(self.num_train_epochs * per_epoch)

    def accelerator(self) -> Accelerator:
        precision = "bf16" if self.bf16 else "fp16" if self.fp16 else None
        return new_accelerator(precision, self.gradient_accumulation_steps, self.use_cpu)


@cache
def _checker() -> type[BaseModel]:
    """Return a pydantic model of the fields. The class itself stays a plain dataclass, as in transformers."""
    checked: Any = {one.name: (one.type, ...) for one in fields(FunnelTrainingArguments) if one.name != "report_to"}
    return create_model("Arguments", __config__=ConfigDict(allow_inf_nan=False), **checked)


def updates_per_epoch(source: BatchSource, batch_size: int, accelerator: Accelerator) -> int:
    batches = source.batches_per_epoch(batch_size, accelerator.num_processes)
    return math.ceil(batches / accelerator.gradient_accumulation_steps)


def new_accelerator(mixed_precision: str | None, gradient_accumulation: int, use_cpu: bool = False) -> Accelerator:
    if gradient_accumulation < 1:
        raise DvpfError("--gradient-accumulation must be at least 1.")
    refuse_sharding()
    # Accelerate would keep the precision of the process's first run. transformers resets it in the same way.
    wanted = mixed_precision or os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if is_initialized() and AcceleratorState().mixed_precision != wanted:
        AcceleratorState._reset_state()
    try:
        return Accelerator(
            mixed_precision=mixed_precision,
            gradient_accumulation_steps=gradient_accumulation,
            cpu=use_cpu,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=RANK_TIMEOUT)],
        )
    except ValueError as error:
        raise DvpfError(f"Accelerate cannot start with --mixed-precision {mixed_precision}: {error}") from error
