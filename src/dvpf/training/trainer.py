"""`FunnelTrainer`, on which every gradient step of this package runs."""

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from transformers.trainer_callback import TrainerState
from transformers.trainer_utils import TrainOutput

from dvpf.data.atomic import scratch_in, unkept_folder
from dvpf.data.readers import Data, training_splits
from dvpf.errors import DvpfError, explaining_memory
from dvpf.inference.loading import quiet_transformers
from dvpf.models.variational import VariationalModel
from dvpf.runtime import from_main_rank
from dvpf.training import run_folder
from dvpf.training.evaluation import validation_losses
from dvpf.training.events import Events
from dvpf.training.given_model import GivenData, plan_for, tables_for
from dvpf.training.logs import as_trackers, log_history, tracking
from dvpf.training.loop import Figures, Loop
from dvpf.training.planning import Plan
from dvpf.training.run import Run
from dvpf.training.run_models import load_weights_of_run
from dvpf.training.runner import Runner
from dvpf.training.scaling import scale_model
from dvpf.training.training_arguments import FunnelTrainingArguments
from dvpf.training.validation import Validation

_ARGUMENT_FOR_FLAG = {
    "Repeat the command with --resume": "Call train(resume_from_checkpoint=True)",
    "Repeat the first command": "Use the first settings",
    "--resume": "resume_from_checkpoint=True",
    "--output-dir": "output_dir",
    "--validation": "eval_dataset",
    "--column": "column=",
    "--alpha": "alpha",
}


@contextmanager
def _naming_arguments() -> Iterator[None]:
    """Make messages name the trainer's arguments, and not the flags of `dvpf train`, which shares its checks."""
    try:
        yield
    except (DvpfError, KeyboardInterrupt) as error:
        message = str(error)
        for flag, argument in _ARGUMENT_FOR_FLAG.items():
            message = message.replace(flag, argument)
        error.args = (message,)
        raise


class FunnelTrainer:
    """Trains a model by its alternating steps, on whatever devices and processes Accelerate has.

    It fits the input's scaling, and logs each loss term unweighted beside the discriminators' accuracies. Validation
    adds the accuracy of fresh attackers, since that of the model's own classifier says little about what leaks.
    `output_dir` becomes a run's folder, as from `dvpf train`.

    Args:
        model: A `DisPFModel`, `GenPFModel`, `VIBModel` or `CLUBModel`, or a subclass. It is trained in place.
        args: A `FunnelTrainingArguments`.
        train_dataset: Whatever `dvpf.train` takes as data, such as a `Dataset`, a stream or a path. It has the columns
            that the model's config names. A `DatasetDict` gives its "train" split, and its "validation" split too.
        eval_dataset: The validation rows.
        callbacks: `transformers.TrainerCallback`s.
        column: The column that holds X, if it is not "embedding", "image" or "inputs".
        identity: The column that names the person, if it is not "identity".

    Example:
        >>> model = DisPFModel(DisPFConfig(input_dim=512, sensitive={"gender": 2}, alpha=10.0))
        >>> FunnelTrainer(model, FunnelTrainingArguments("runs/dispf"), train_dataset=data["train"]).train()
    """

    def __init__(
        self,
        model: VariationalModel,
        args: FunnelTrainingArguments | None = None,
        train_dataset: Data = None,
        eval_dataset: Data = None,
        callbacks: Sequence[Any] | None = None,
        *,
        column: str | None = None,
        identity: str | None = None,
    ) -> None:
        if not isinstance(model, VariationalModel):
            raise DvpfError(
                f"FunnelTrainer trains a DisPFModel, GenPFModel, VIBModel or CLUBModel, not a {type(model).__name__}. "
                "To go on from a run, load it as DisPFModel.from_pretrained(run) does, without trust_remote_code."
            )
        if not isinstance(args, FunnelTrainingArguments | None):
            raise DvpfError(f"args must be a FunnelTrainingArguments, not a {type(args).__name__}.")
        model.check_parts()
        self.model = model
        self.args = args or FunnelTrainingArguments()
        self.train_dataset, self.eval_dataset = training_splits(train_dataset, eval_dataset)
        if self.args.eval_strategy != "no" and self.train_dataset is not None and self.eval_dataset is None:
            raise DvpfError(f"eval_strategy={self.args.eval_strategy!r} needs an eval_dataset.")
        self._columns = column, identity
        self._read: GivenData | None = None
        self._validation: Validation | None = None
        self._events = Events(model, self.args, callbacks or ())
        self._events.call("on_init_end")

    @property
    def state(self) -> TrainerState:
        """The position in training, with every log so far in `log_history`."""
        return self._events.state

    @property
    def accelerator(self) -> Accelerator:
        """A new one each time, since Accelerate keeps some settings for the whole process, where others change them."""
        return self.args.accelerator()

    def add_callback(self, callback: Any) -> None:
        self._events.add(callback)

    def _data(self) -> GivenData:
        """Return the data sets' tables, which are read again only if a data set has been replaced."""
        if self._read is None or not self._read.is_of(self.train_dataset, self.eval_dataset):
            self._read = GivenData.read(self.model, self.train_dataset, self.eval_dataset, *self._columns)
            self._validation = None
        return self._read

    @contextmanager
    def _planned(self, data: GivenData, folder: Path) -> Iterator[Plan]:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), ExitStack() as scratch:
            yield plan_for(
                self.model,
                self.args,
                data,
                self.train_in,
                self.accelerator,
                spool=lambda: scratch.enter_context(scratch_in(folder, folder)),
            )

    def _metrics(self, validation: Validation | None, accelerator: Accelerator, attacks: bool = True) -> Figures:
        if validation is None:
            raise DvpfError("Validation needs an eval_dataset of 20 rows or more, and means little under a thousand.")
        size = self.args.per_device_eval_batch_size or self.args.per_device_train_batch_size
        losses = validation_losses(self.model, validation, size, accelerator)
        return losses | (validation.score(self.model.funnel).metrics() if attacks else {})

    def train_in(self, run: Run, watch: Callable[[Loop], Figures] | None = None, attacks: bool = True) -> None:
        """Train within a run whose rows are gathered already, as `train` and `dvpf.train` do. It is not public."""
        model = self.model
        if not model.funnel.is_scaled and run.earlier is None:
            scale_model(model, run.data.principal)
        run.hold(model)
        loop = Loop(
            model=model,
            args=self.args,
            run=run,
            events=self._events,
            evaluate=lambda: self._metrics(run.data.validation, run.accelerator, attacks),
            watch=watch,
        )
        with tracking(run.accelerator, run.folder, as_trackers(self.args.report_to), run.progress.settings):
            loop.train()

    @explaining_memory
    def train(self, resume_from_checkpoint: bool | str | os.PathLike[str] | None = None) -> TrainOutput:
        """Train the model, save the run, and leave the model in evaluation mode with its funnel ready to release.

        Args:
            resume_from_checkpoint: True goes on with the run in `output_dir`, to the same weights as an unbroken one.

        Returns:
            The number of updates, the first step's mean loss, and the last figures that were logged.
        """
        resume, output_dir = resume_from_checkpoint, self.args.output_dir
        if resume and (
            output_dir is None or (resume is not True and Path(resume).resolve() != Path(output_dir).resolve())
        ):
            raise DvpfError(
                "A run resumes in its own folder. Give that as output_dir, with resume_from_checkpoint=True."
            )
        with _naming_arguments(), run_folder.opened(output_dir, bool(resume), self.accelerator) as folder:
            with self._planned(self._data(), folder) as plan:
                plan.announce()
                self._validation = plan.data.validation
                Runner(accelerator=plan.accelerator).fit(plan, folder)
            load_weights_of_run(self.model, folder)
            logged = self.state.log_history = log_history(folder)  # also where the run was finished already
        if output_dir is not None:  # where an audit finds the curves, and attaches itself
            self.model.name_or_path = self.model.funnel.name_or_path = os.fspath(output_dir)
        self.model.eval()
        self.state.global_step = max([self.state.global_step, *(int(entry["step"]) for entry in logged[-1:])])
        loss = statistics.fmean([entry["loss"] for entry in logged] or [0.0])
        return TrainOutput(self.state.global_step, loss, dict(*logged[-1:]))

    def evaluate(self, eval_dataset: Data = None) -> Figures:
        """Measure the loss terms, the utility and quick fresh attackers. `dvpf.audit` has stronger ones.

        Args:
            eval_dataset: Rows that did not train the model. By default the trainer's own.

        Returns:
            The figures, under their names in the logs.
        """
        with _naming_arguments():
            data, validation = self._data(), self._validation
            if eval_dataset is not None:
                data, validation = (
                    replace(data, validation=tables_for(self.model, eval_dataset, self._columns[0])),
                    None,
                )
            if validation is None:
                with unkept_folder() as folder, self._planned(data, folder) as plan:
                    validation = plan.data.validation
            measures = self.accelerator.is_main_process or validation is None  # which every rank must refuse
            return from_main_rank(self._metrics(validation, self.accelerator) if measures else {})

    def save_model(self, output_dir: str | os.PathLike[str] | None = None) -> None:
        """Save the whole model from the main process alone, by default in the subfolder `model` of the run."""
        if output_dir is None and self.args.output_dir is None:
            raise DvpfError("This trainer has no output_dir, so give save_model a folder.")
        if self.accelerator.is_main_process:
            with quiet_transformers():
                self.model.save_pretrained(output_dir or Path(self.args.output_dir or "", "model"))
        self.accelerator.wait_for_everyone()
