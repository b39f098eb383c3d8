"""Write outputs so that they appear whole or not at all, and are closed to other users."""

import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from dvpf.errors import DvpfError, refusing
from dvpf.migrations import check_version

SCRATCH_PREFIX = ".dvpf-"
FILE_MODE = 0o600
FOLDER_MODE = 0o700
_REPLACED = ".replaced"


def close_to_others(path: Path) -> None:
    with suppress(OSError):  # some file systems have no modes, and a folder may be someone else's
        path.chmod(FOLDER_MODE if path.is_dir() else FILE_MODE)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink()


def contents(folder: Path) -> list[Path]:
    """Return what a folder holds, apart from scratch that a killed process left."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith(SCRATCH_PREFIX)) if folder.is_dir() else []


def scratch_prefix(purpose: Path) -> str:
    """Return how the names of an output's scratch begin, so that a rerun can clear what a killed process left."""
    return f"{SCRATCH_PREFIX}{hashlib.sha256(os.fsencode(purpose.name)).hexdigest()[:8]}-"


def leftovers(purpose: Path, folder: Path) -> list[Path]:
    return list(folder.glob(f"{scratch_prefix(purpose)}*"))


@contextmanager
def scratch_in(folder: Path, purpose: Path) -> Iterator[Path]:
    """Yield a temporary folder on the disk where `purpose` is written. A failed write becomes a clear error."""
    scratch = folder / f"{scratch_prefix(purpose)}{secrets.token_hex(6)}"
    try:
        scratch.mkdir(FOLDER_MODE, parents=True)
        yield scratch
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DvpfError(f"Could not write {purpose}: {reason}. Check the free space and permissions there.") from error
    finally:
        remove(scratch)


@contextmanager
def unkept_folder() -> Iterator[Path]:
    """Yield a folder for a run without an output folder. It is deleted, so a message that points into it says so."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder, "run")
        except (DvpfError, KeyboardInterrupt) as error:
            if folder in str(error):
                error.args = (f"{error} Nothing was kept, because no output_dir was given.",)
            raise


def _put_back(staged: Path, target: Path) -> None:
    replaced = staged.with_name(staged.name + _REPLACED)
    if staged.exists() and replaced.exists():
        replaced.rename(target)


def restore(target: Path) -> None:
    """Bring the old folder back if a process was killed between the two steps of replacing it."""
    with suppress(OSError):  # then it stays missing, which the caller reports
        for scratch in [] if target.exists() else leftovers(target, target.parent):
            _put_back(scratch / target.name, target)


def _publish(staged: Path, target: Path) -> None:
    for path in (staged, *staged.rglob("*")):  # until now, the scratch folder has kept others out
        if not path.is_symlink():
            close_to_others(path)
    try:
        if target.is_dir() or (staged.is_dir() and target.exists()):
            target.rename(staged.with_name(staged.name + _REPLACED))
        staged.replace(target)
    except BaseException:
        _put_back(staged, target)
        raise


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
            if not existed:
                close_to_others(folder)
            yield scratch
            for entry in sorted(scratch.iterdir(), key=lambda entry: entry.name == last):
                _publish(entry, folder / entry.name)
    finally:
        if not existed and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def json_text(content: Any) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_json(target: Path, content: Any) -> None:
    with atomic_path(target) as staged:
        staged.write_text(json_text(content), encoding="utf-8")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of our own records, which all carry a format version."""
    causes = OSError, ValueError, KeyError, TypeError
    with refusing(f"{path} is missing or damaged", "Restore it, or make it again.", *causes):
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        check_version(path, int(record["format_version"]), newest_format)
    return record
