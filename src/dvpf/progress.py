"""Progress on standard error: bars in a terminal, plain lines elsewhere, and only on the main rank."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from dvpf.runtime import is_main_rank

_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_LINES_PER_TASK = 5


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
def track(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show a task's progress, and yield `advance(note, count)`."""
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    shows_bar = _console.is_terminal and not _is_silent()
    with Progress(*columns, console=_console) if shows_bar else nullcontext() as bar:
        task = bar.add_task("", total=total, completed=done) if bar else None

        def advance(note: str = "", count: int = 1) -> None:
            nonlocal done
            done += count
            if bar and task is not None:
                bar.update(task, completed=done, description=note)
            elif done * _LINES_PER_TASK // total > (done - count) * _LINES_PER_TASK // total:
                say(f"{title} {done:,}/{total:,} {note}")

        yield advance
