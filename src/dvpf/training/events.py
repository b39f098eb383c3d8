"""Call `transformers.TrainerCallback`s as the loop goes, and keep the `TrainerState` that they read."""

from collections.abc import Sequence
from typing import Any

from transformers.trainer_callback import (
    DefaultFlowCallback,
    ExportableState,
    TrainerCallback,
    TrainerControl,
    TrainerState,
)

from dvpf.errors import DvpfError
from dvpf.training.training_arguments import FunnelTrainingArguments

_OF_THE_BEST = ("best_metric", "best_global_step")


class Events:
    """The events inside an update, such as `on_optimizer_step`, never come, since an update is several steps."""

    def __init__(self, model: Any, args: FunnelTrainingArguments, callbacks: Sequence[Any]) -> None:
        self.model = model
        self.args = args
        self.callbacks: list[TrainerCallback] = []
        self.state = TrainerState()
        self.control = TrainerControl()
        for callback in callbacks:
            self.add(callback)

    def add(self, callback: Any) -> None:
        callback = callback() if isinstance(callback, type) else callback
        if not isinstance(callback, TrainerCallback):
            raise DvpfError(f"A callback must be a transformers.TrainerCallback, not a {type(callback).__name__}.")
        if isinstance(callback, DefaultFlowCallback) or type(callback).__module__.startswith(
            "transformers.integrations"
        ):
            raise DvpfError(f"{type(callback).__name__} is for transformers.Trainer. Name trackers in report_to.")
        self.callbacks.append(callback)

    def begin(self, stored: dict[str, Any], **state: Any) -> None:
        """Start a training, with what its checkpoint has `stored`."""
        best: dict[str, Any] = {name: stored.get(name) for name in _OF_THE_BEST}
        self.state, self.control = TrainerState(**best, **state), TrainerControl()
        for name, callback in self._stateful().items():
            vars(callback).update(stored.get("callbacks", {}).get(name, {}))

    def begin_step(self) -> None:
        self.control = TrainerControl(should_training_stop=self.control.should_training_stop)
        self.call("on_step_begin")

    def call(self, event: str, **values: Any) -> None:
        for callback in self.callbacks:
            changed = getattr(callback, event)(self.args, self.state, self.control, model=self.model, **values)
            self.control = changed or self.control
        if self.control.should_epoch_stop:
            raise DvpfError("FunnelTrainer cannot end an epoch early. Set should_training_stop in the callback.")

    def is_best(self, metrics: dict[str, float]) -> bool:
        """Say whether these are the best validation metrics so far, and if so remember them."""
        name, state = self.args.metric_for_best_model, self.state
        if name is None:
            return False
        if name not in metrics:
            raise DvpfError(f"metric_for_best_model must be one of {', '.join(metrics)}, not {name!r}.")
        sign = 1 if self.args.greater_is_better else -1
        if state.best_metric is not None and sign * metrics[name] <= sign * state.best_metric:
            return False
        state.best_metric, state.best_global_step = metrics[name], state.global_step
        return True

    def _stateful(self) -> dict[str, Any]:
        return {type(one).__name__: one for one in self.callbacks if isinstance(one, ExportableState)}

    def stored(self) -> dict[str, Any]:
        """Return what a checkpoint must hold for the callbacks to decide as in an unbroken run."""
        callbacks = {name: callback.state()["attributes"] for name, callback in self._stateful().items()}
        return {"callbacks": callbacks, **{name: getattr(self.state, name) for name in _OF_THE_BEST}}
