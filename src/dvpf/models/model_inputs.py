"""Turn the arguments of a model's `forward` into a batch."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .batch import Batch
from .variational_config import VariationalModelConfig


def _class_numbers(values: Any, column: str, classes: list[str], x: Tensor) -> Tensor:
    if not isinstance(values, Tensor):
        values = np.asarray(values)
        if values.dtype.kind in "UO":
            if unknown := set(map(str, values.flat)) - set(classes):
                raise ValueError(f"{column} has the classes {classes}, not {min(unknown)!r}. List them in the config.")
            values = np.array([classes.index(str(name)) for name in values.flat])
        values = torch.tensor(values)
    numbers = values.to(x.device).long()
    if numbers.shape != (len(x),):
        raise ValueError(f"{column} needs one class for each of the {len(x)} rows, not the shape {list(values.shape)}.")
    if (numbers >= len(classes)).any() or (values.is_floating_point() and (values.to(x.device) != numbers).any()):
        raise ValueError(
            f"The config gives {column} the class numbers 0 to {len(classes) - 1}, and the labels hold others."
        )
    return numbers


def _by_column(sensitive_labels: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(sensitive_labels, Mapping):
        columns = sensitive_labels
    elif getattr(sensitive_labels, "ndim", 1) == 2 and sensitive_labels.shape[1] == len(names):
        columns = {name: sensitive_labels[:, number] for number, name in enumerate(names)}
    else:
        columns = {names[0]: sensitive_labels} if sensitive_labels is not None else {}
    if columns.keys() != set(names):
        raise ValueError(f"The loss needs sensitive_labels for {', '.join(names)}. Give several columns as a dict.")
    return columns


def as_batch(config: VariationalModelConfig, x: Tensor, sensitive_labels: Any, labels: Any) -> Batch:
    """Take class numbers or names. A negative number, such as -100, marks a row whose class is unknown."""
    task = config.task
    columns = dict(_by_column(sensitive_labels, list(task.sensitive))) if config.uses_sensitive else {}
    if task.utility is not None:
        if labels is None:
            raise ValueError(f"This model keeps {task.utility}, so the loss needs that column as `labels`.")
        columns[task.utility] = labels
    elif labels is not None:
        raise ValueError(
            "`labels` is a column to keep, and the config has no `utility`. One to hide goes in `sensitive_labels`."
        )
    codes = {name: _class_numbers(values, name, task.classes[name], x) for name, values in columns.items()}
    return Batch.of(x, codes, torch.zeros(len(x), dtype=torch.long, device=x.device))


class ShowsNeededLabels:
    """Wraps `forward`, so that the class shows only the label arguments that each of its models needs.

    `transformers.Trainer` takes those from the class, and reports no evaluation loss unless a batch has them all.
    It takes the columns to pass on from the model, which shows every argument.
    """

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward

    def __get__(self, model: object, owner: Any) -> Callable[..., Any]:
        if model is not None:
            return MethodType(self._forward, model)
        config = getattr(owner, "config_class", None) or VariationalModelConfig
        is_shown = {"sensitive_labels": config.uses_sensitive, "labels": config.needs_utility}
        signature = inspect.signature(self._forward)
        shown: Any = update_wrapper(partial(self._forward), self._forward)
        shown.__signature__ = signature.replace(
            parameters=[one for name, one in signature.parameters.items() if is_shown.get(name, True)]
        )
        return shown
