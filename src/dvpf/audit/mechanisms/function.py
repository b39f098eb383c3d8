"""A Python function from an array of rows to an array of rows."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from dvpf.audit.mechanisms.foreign import Runnable
from dvpf.data.importers.arrays import to_numpy
from dvpf.errors import DvpfError
from dvpf.inference.releasing import evaluating


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


class Function(Runnable):
    kind = "function"

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        # Not its repr, which may hold weights or an address in memory.
        named = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        if inspect.ismethod(function):  # its own name is that of the base class that defines it
            named = f"{type(function.__self__).__name__}.{function.__name__}"
        self.name = "the function" if named == "<lambda>" else named

    def _on_tensor(self, x: np.ndarray) -> object:
        rows = torch.tensor(x)
        with ExitStack() as context:
            context.enter_context(torch.no_grad())
            if isinstance(self._function, torch.nn.Module):
                context.enter_context(evaluating(self._function))
                weights = next(self._function.parameters(), rows)
                rows = rows.to(weights.device, weights.dtype if rows.is_floating_point() else None)
            return self._function(rows)

    def _output(self, x: np.ndarray) -> object:
        """Each attempt gets a copy of the rows, which it may change in place."""
        failures = []
        attempts = {"a NumPy array": lambda: self._function(x.copy()), "a torch tensor": lambda: self._on_tensor(x)}
        if isinstance(self._function, torch.nn.Module):
            del attempts["a NumPy array"]
        for form, attempt in attempts.items():
            try:
                return attempt()
            except MemoryError:
                raise
            except Exception as error:  # the user's code may raise anything
                failures.append((f"as {form} ({_reason(error)})", error))
        raise DvpfError(
            f"{self.name} failed on {x.dtype} rows of shape {x.shape}, {' and '.join(how for how, _ in failures)}. "
            "Give a function that takes such rows."
        ) from failures[0][1]

    def run(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        output = self._output(x)
        if isinstance(output, torch.Tensor) and output.dtype == torch.float64:
            return output.detach().cpu().numpy()
        if isinstance(output, torch.Tensor | list):
            return to_numpy(output, f"The output of {self.name}")
        if not hasattr(output, "__array__"):
            raise DvpfError(f"{self.name} gave a {type(output).__name__}. It must give one dense array of vectors.")
        return np.asarray(output)
