"""Claim an output, so that it is no input, replaces nothing unasked and has one writer, and compute it in parts."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from dvpf.data import atomic
from dvpf.data.importers.images import LABEL_FILES, PhotoFolder
from dvpf.data.readers import is_shard
from dvpf.data.stamps import sidecar
from dvpf.errors import DvpfError, warn
from dvpf.runtime import is_main_rank

LOCK_PREFIX = f"{atomic.SCRATCH_PREFIX}lock"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)  # as some network file systems answer

PathLike = str | os.PathLike[str]


@contextmanager
def _locked(output: Path, lock_file: Path) -> Iterator[None]:
    """Hold the output's lock, on the main rank only. Folders made for its sake go again if they stay empty."""
    if not is_main_rank():
        yield
        return
    made = [folder for folder in lock_file.parents if not folder.exists()]
    lock = FileLock(lock_file, timeout=0, mode=atomic.FILE_MODE)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise DvpfError(f"Another process is writing {output}. Wait for it, or choose another output.") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            remedy = "Check the path and its permissions."
            raise DvpfError(f"Could not write {output}: {error.strerror}. {remedy}") from error
        # A marker file in the lock's place would outlive a killed job, and block its restart on another machine.
        warn(f"The file system of {output} offers no locks. Make sure that no other process writes that output.")
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held, so that nobody waits on a file that is then deleted
            lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _existing_paths(inputs: Iterable[object]) -> Iterator[Path]:
    for source in inputs:
        if isinstance(source, list | tuple):
            yield from _existing_paths(entry for entry in source[:100] if isinstance(entry, str | os.PathLike))
        elif isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).exists():
            yield from (one for one in (path, sidecar(path)) if one.exists())


def _refuse_inputs(targets: Iterable[Path], inputs: Iterable[object]) -> None:
    for source in _existing_paths(inputs):
        shards = [entry for entry in source.iterdir() if is_shard(entry)] if source.is_dir() else []
        for target in filter(Path.exists, targets):
            if source.resolve().is_relative_to(target.resolve()) or any(map(target.samefile, [source, *shards])):
                raise DvpfError(f"{target} is also an input. Write the output somewhere else.")


def _refuse_joining_inputs(target: Path, inputs: Iterable[object]) -> None:
    """Refuse an output that would be read as a shard of an input folder, or as the labels of its photos."""
    if not (is_shard(target) or target.name in LABEL_FILES) or not target.parent.exists():
        return
    for source in filter(target.parent.samefile, _existing_paths(inputs)):
        if any(map(is_shard, atomic.contents(source))) or PhotoFolder(source).files:  # not so for labels or a backbone
            raise DvpfError(
                f"{target} lies in the input folder {source}, and would be read as part of it from then on. "
                "Write the output somewhere else."
            )


@contextmanager
def output_file(
    output: PathLike, overwrite: bool, inputs: Sequence[object] = (), beside: Sequence[str] = ()
) -> Iterator[Path]:
    """Claim a file and yield its path. `beside` are the endings of further files that may be written next to it."""
    target = Path(output).expanduser()
    side_files = [target.with_name(target.name + ending) for ending in beside]
    with _locked(target, target.with_name(f"{LOCK_PREFIX}-{target.name}")):
        atomic.restore(target)
        written = [target, sidecar(target), *side_files]
        for path in written if is_main_rank() else ():
            for leftover in atomic.leftovers(path, path.parent):
                atomic.remove(leftover)
        _refuse_inputs(written, inputs)
        _refuse_joining_inputs(target, inputs)
        if target.is_dir() and atomic.contents(target) and not (overwrite and (target / "dataset_info.json").exists()):
            raise DvpfError(f"{target} is a folder that is not empty. Choose another output name.")
        if target.is_file() and not overwrite:
            raise DvpfError(f"{target} already exists. Choose another name, or pass --overwrite.")
        yield target


@contextmanager
def locked_folder(output: PathLike) -> Iterator[Path]:
    """Yield a folder that no other process may write meanwhile."""
    folder = Path(output).expanduser()
    if folder.exists() and not folder.is_dir():
        raise DvpfError(f"{folder} is a file. Give a folder as --output-dir.")
    with _locked(folder, folder / LOCK_PREFIX):
        if not atomic.contents(folder):
            atomic.close_to_others(folder)
        yield folder


@contextmanager
def output_folder(
    output: PathLike, marker: str, overwrite: bool, inputs: Sequence[object] = (), writes: str = ""
) -> Iterator[Path]:
    """Claim a new or empty folder or, with `overwrite`, one that `marker` shows to be the same kind of output.

    `writes` is a pattern for the files in it that could be mistaken for inputs.
    """
    with locked_folder(output) as folder:
        if atomic.contents(folder) and not (folder / marker).exists():
            raise DvpfError(f"{folder} holds other files. Choose a new or empty --output-dir.")
        if atomic.contents(folder) and not overwrite:
            raise DvpfError(f"{folder} already holds a result. Choose another --output-dir, or pass --overwrite.")
        _refuse_inputs([folder / marker, *(folder.glob(writes) if writes else ())], inputs)
        for leftover in atomic.leftovers(folder, folder):
            atomic.remove(leftover)
        yield folder


class Parts:
    """Chunks of an output that ranks share out, and that survive a kill until they are joined."""

    def __init__(self, output: Path, job: str) -> None:
        self.folder = output.with_name(f"{atomic.SCRATCH_PREFIX}parts-{output.name}")
        self._job = job  # so that another computation's parts are never taken for this one's

    def _path(self, key: object) -> Path:
        return self.folder / f"{self._job}-{key}.npz"

    def has(self, key: object) -> bool:
        return self._path(key).exists()

    def save(self, key: object, **arrays: Any) -> None:
        with atomic.atomic_path(self._path(key)) as staged:
            atomic.close_to_others(self.folder)
            np.savez(staged, **arrays)

    def load(self, key: object, name: str) -> np.ndarray:
        with np.load(self._path(key), allow_pickle=False) as part:
            return np.asarray(part[name])

    @contextmanager
    def resumable(self) -> Iterator[None]:
        """Tell whoever interrupts the block that its finished parts are not lost."""
        try:
            yield
        except KeyboardInterrupt:
            if not self.folder.exists():
                raise
            raise KeyboardInterrupt("Repeat the command to go on from here.") from None

    def discard(self) -> None:
        atomic.remove(self.folder)
