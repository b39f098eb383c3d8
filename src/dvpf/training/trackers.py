"""The loss log that every run has, and the trackers that a user adds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.tracking import GeneralTracker, get_available_trackers

from dvpf.errors import DvpfError, listing
from dvpf.training.run_folder import LOSS_LOG


def check_trackers(names: Sequence[str]) -> None:
    installed = [str(tracker) for tracker in get_available_trackers()]
    if unknown := [name for name in names if name not in installed]:
        raise DvpfError(
            f"--log-with {listing(unknown)}: no such tracker is installed. Installed are {listing(installed)}."
        )


@contextmanager
def tracking(
    accelerator: Accelerator, folder: Path, names: Sequence[str], settings: dict[str, object], updates_done: int
) -> Iterator[None]:
    """Send `accelerator.log` to the run's own log and to the named trackers."""
    accelerator.trackers = []
    if accelerator.is_main_process:
        accelerator.project_configuration.logging_dir = str(folder / "logs")
        accelerator.log_with = [JsonLinesTracker(folder, updates_done), *names]
        accelerator.init_trackers("dvpf", {k: v for k, v in settings.items() if isinstance(v, int | float | str)})
    try:
        yield
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


class JsonLinesTracker(GeneralTracker):
    name = "jsonl"
    requires_logging_directory = False

    def __init__(self, folder: Path, kept_updates: int) -> None:
        """Open the log, cut back to `kept_updates` lines: a resumed run repeats the updates after its checkpoint."""
        super().__init__()
        self._file = (folder / LOSS_LOG).open("a+b")
        self._file.seek(0)
        self._file.truncate(sum(len(self._file.readline()) for _ in range(kept_updates)))

    @property
    def tracker(self) -> Any:
        return self._file

    def store_init_configuration(self, values: dict[str, int | float | str]) -> None:
        """The run's recipe.yaml already holds these."""

    def log(self, values: dict[str, float], step: int | None = None, **_: Any) -> None:
        self._file.write(json.dumps({"update": step, **values}).encode() + b"\n")
        self._file.flush()

    def finish(self) -> None:
        self._file.close()
