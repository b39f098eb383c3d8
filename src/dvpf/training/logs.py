"""Where the loop's figures go: the run's own log, and Accelerate's trackers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

from accelerate import Accelerator
from accelerate.tracking import GeneralTracker, get_available_trackers

from dvpf.errors import DvpfError, listing
from dvpf.runtime import from_main_rank, is_main_rank
from dvpf.training.run_folder import LOSS_LOG

Tracker: TypeAlias = str | GeneralTracker


def as_trackers(given: Any) -> list[Tracker]:
    """Return one tracker, several or none as a list."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    listed = [tracker for tracker in dict.fromkeys(listed) if tracker not in (None, "none")]
    installed = [str(tracker) for tracker in get_available_trackers()] if listed else []
    if unknown := [one for one in listed if not isinstance(one, GeneralTracker) and one not in installed]:
        raise DvpfError(
            f"{listing(unknown)}: no such tracker is installed. Give one of {listing(installed)}, or a GeneralTracker."
        )
    return listed


def cut_log(folder: Path, updates_done: int) -> None:
    """Cut the log back to a checkpoint, since a resumed run repeats the later updates."""
    with (folder / LOSS_LOG).open("a+b") as file:
        file.seek(0)
        kept = takewhile(lambda line: line.endswith(b"\n") and json.loads(line)["update"] < updates_done, file)
        file.truncate(sum(map(len, kept)))


def log_history(folder: Path) -> list[dict[str, float]]:
    """Return the log as `TrainerState` holds it, where `step` counts the updates that are done."""
    lines = from_main_rank((folder / LOSS_LOG).read_bytes().splitlines() if is_main_rank() else [])
    return [{"step": entry.pop("update") + 1} | entry for entry in map(json.loads, lines)]


class JsonLinesTracker(GeneralTracker):
    name = "jsonl"
    requires_logging_directory = False

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._file = (folder / LOSS_LOG).open("ab")

    @property
    def tracker(self) -> Any:
        return self._file

    def store_init_configuration(self, values: dict[str, int | float | str]) -> None:
        """Store nothing, since the run's own records already hold these."""

    def log(self, values: dict[str, float], step: int | None = None, **_: Any) -> None:
        self._file.write(json.dumps({"update": step, **values}).encode() + b"\n")
        self._file.flush()

    def finish(self) -> None:
        self._file.close()


@contextmanager
def tracking(
    accelerator: Accelerator, folder: Path, trackers: Sequence[Tracker], settings: dict[str, object]
) -> Iterator[None]:
    """Send `accelerator.log` to the run's own log and to the trackers."""
    accelerator.trackers = []
    if accelerator.is_main_process:
        accelerator.project_configuration.logging_dir = str(folder / "logs")
        accelerator.log_with = [JsonLinesTracker(folder), *trackers]
        accelerator.init_trackers("dvpf", {k: v for k, v in settings.items() if isinstance(v, int | float | str)})
    try:
        yield
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
