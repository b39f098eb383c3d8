"""The process: its threads, its device, its rank, and the progress that it shows on standard error.

This is imported before torch and NumPy.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

if TYPE_CHECKING:
    import torch

# A thread that waits for its partner spins for milliseconds by default. On a busy machine that takes the core from the
# very thread that it waits for. The libraries read these variables once, when they load.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # long enough to bridge the gap between two operations
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # the same for LLVM's and Intel's OpenMP
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # 2**16 cycles
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it as it loads, whoever loads it

# How long ranks wait for each other. The first alone validates, writes and pushes, and NCCL allows only ten minutes.
RANK_TIMEOUT = timedelta(days=1)

_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_LINES_PER_TASK = 5

Value = TypeVar("Value")


def is_main_rank() -> bool:
    """Whether this process is the one that prints and writes. It does not start Accelerate to find out."""
    return os.environ.get("RANK", "0") == "0"


def from_main_rank(value: Value) -> Value:
    """Return the main rank's value. Rounding may differ between machines, and ranks must agree on every choice."""
    from accelerate.utils import broadcast_object_list

    return broadcast_object_list([value])[0]


def process_state() -> Any:
    """Return Accelerate's record of this process. ACCELERATE_USE_CPU=true asks for the processor."""
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"), timeout=RANK_TIMEOUT)


def process_device() -> "torch.device":
    """Return the device that Accelerate picks for this process."""
    return process_state().device


def statistics_device() -> "torch.device":
    """Return the process's device, unless it is Apple's, which lacks the double precision that statistics need."""
    import torch

    device = process_device()
    return torch.device("cpu") if device.type == "mps" else device


def search_dtype(half_precision: bool, device: "torch.device") -> "torch.dtype":
    """Return bfloat16 if it is allowed and the processor has instructions for it. Emulated, it would be slower."""
    import torch

    is_faster = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # torch 2.9 has no public way to ask
    return torch.bfloat16 if half_precision and is_faster else torch.float32


def _is_silent() -> bool:
    return not is_main_rank() or os.environ.get("DVPF_QUIET", "0") != "0"


def say(message: str) -> None:
    if not _is_silent():
        _console.print(message)


@contextmanager
def status(message: str) -> Iterator[None]:
    if _console.is_terminal and not _is_silent():
        with _console.status(message):
            yield
    else:
        say(message)
        yield


@contextmanager
def track(title: str, total: int, done: int = 0, is_hidden: bool = False) -> Iterator[Callable[..., None]]:
    """Show a task's progress, and yield `advance(note, count)`."""
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    shows_bar = _console.is_terminal and not _is_silent() and not is_hidden
    with Progress(*columns, console=_console) if shows_bar else nullcontext() as bar:
        task = bar.add_task("", total=total, completed=done) if bar else None

        def advance(note: str = "", count: int = 1) -> None:
            nonlocal done
            done += count
            if bar and task is not None:
                bar.update(task, completed=done, description=note)
            elif not is_hidden and done * _LINES_PER_TASK // total > (done - count) * _LINES_PER_TASK // total:
                say(f"{title} {done:,}/{total:,} {note}")

        yield advance
