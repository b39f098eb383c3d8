"""Chunks of an output that ranks share out and that survive a kill, until they are joined."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.atomic import SCRATCH_PREFIX, atomic_path, close_to_others, remove
from dvpf.runtime import process_state


class Ranks:
    """This process among those that `accelerate launch` started, if any."""

    def __init__(self) -> None:
        self._state = process_state() if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None
        self.index: int = self._state.process_index if self._state else 0
        self.count: int = self._state.num_processes if self._state else 1

    def owns(self, chunk: int) -> bool:
        return chunk % self.count == self.index

    def wait(self) -> None:
        if self._state:
            self._state.wait_for_everyone()


class Parts:
    def __init__(self, output: Path, job: str) -> None:
        """`job` names what is being computed, so that another job's parts are never taken for this one's."""
        self.folder = output.with_name(f"{SCRATCH_PREFIX}parts-{output.name}")
        self._job = job

    def _path(self, key: object) -> Path:
        return self.folder / f"{self._job}-{key}.npz"

    def has(self, key: object) -> bool:
        return self._path(key).exists()

    def save(self, key: object, **arrays: Any) -> None:
        with atomic_path(self._path(key)) as staged:
            close_to_others(self.folder)
            np.savez(staged, **arrays)

    def load(self, key: object, name: str) -> np.ndarray:
        with np.load(self._path(key), allow_pickle=False) as part:
            return np.asarray(part[name])

    def discard(self) -> None:
        remove(self.folder)
