"""Outputs appear whole or not at all."""

import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from dvpf.errors import DvpfError

SCRATCH_PREFIX = ".dvpf-"


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink()


def contents(folder: Path) -> list[Path]:
    """What a folder holds, apart from scratch that a killed process left."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith(SCRATCH_PREFIX)) if folder.is_dir() else []


def scratch_prefix(purpose: Path) -> str:
    """Scratch is named after its output, so that a rerun can clear what a killed process left."""
    return f"{SCRATCH_PREFIX}{hashlib.sha256(os.fsencode(purpose.name)).hexdigest()[:8]}-"


@contextmanager
def scratch_in(folder: Path, purpose: Path) -> Iterator[Path]:
    """A temporary folder on the disk where `purpose` is written; a failed write becomes a clear error."""
    scratch = folder / f"{scratch_prefix(purpose)}{secrets.token_hex(6)}"
    try:
        scratch.mkdir(parents=True)
        yield scratch
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DvpfError(f"Could not write {purpose}: {reason}. Check the free space and permissions there.") from error
    finally:
        remove(scratch)


@contextmanager
def unkept_folder() -> Iterator[Path]:
    """For a run without an output folder. It is deleted, so a message that points into it says so."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder, "run")
        except (DvpfError, KeyboardInterrupt) as error:
            if folder in str(error):
                error.args = (f"{error} Nothing was kept, because no output_dir was given.",)
            raise


def _publish(staged: Path, target: Path) -> None:
    if staged.suffix == ".safetensors" and staged.is_file():  # that library writes for its owner alone
        staged.chmod(staged.parent.stat().st_mode & 0o666)
    if target.is_dir() or (staged.is_dir() and target.exists()):
        target.rename(staged.with_name(staged.name + ".replaced"))
    staged.replace(target)


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `target` when the block succeeds."""
    with scratch_in(target.parent, target) as scratch:
        yield scratch / target.name
        _publish(scratch / target.name, target)


@contextmanager
def atomic_files(folder: Path, last: str) -> Iterator[Path]:
    """Yield a folder whose entries move into `folder` on success. `last` moves last, and so marks a whole result."""
    existed = folder.exists()
    try:
        with scratch_in(folder, folder) as scratch:
            yield scratch
            for entry in sorted(scratch.iterdir(), key=lambda entry: entry.name == last):
                _publish(entry, folder / entry.name)
    finally:
        if not existed and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def write_json(target: Path, content: Any) -> None:
    with atomic_path(target) as staged:
        staged.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of our own records, which all carry a format version."""
    try:
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        version = int(record["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DvpfError(f"{path} is missing or damaged ({error}). Restore it, or make it again.") from error
    if version > newest_format:
        raise DvpfError(f"{path} has format {version}; this dvpf reads up to {newest_format}. Upgrade dvpf.")
    return record
