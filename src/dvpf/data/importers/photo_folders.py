"""Find the photos under a folder, and say why each other file is left out."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from dvpf.data.atomic import SCRATCH_PREFIX, read_json
from dvpf.data.importers.images import is_image_file
from dvpf.data.importers.text import natural_order
from dvpf.errors import DvpfError, listing, warn

LABEL_FILES = ("metadata.csv", "metadata.jsonl")
# For the name of a file or a folder, in any letter case. The first that matches gives the reason.
_NAMES_LEFT_OUT = {
    "a thumbnail": r"@eaDir|\.?@__thumb|\.thumbnails|@Transcode|SYNO\w+_THUMB.*|(eh)?thumbs\.db|.*\.(thm|lrdata)",
    "in a recycle bin": r"[#@]recycle|\$RECYCLE\.BIN|RECYCLER|\.Trash.*|\.recycle|Network Trash Folder",
    "in a snapshot": r"[#~.]snapshots?|@Recently-Snapshot|@sharesnap|@GMT-[\d.-]+|\.zfs|Backups\.backupdb",
    "a system file": r"__MACOSX|System Volume Information|lost\+found|Temporary Items|@tmp|desktop\.ini",
    "hidden": r"\..*",
    # Pillow opens many of these as TIFF, and gives the small preview in place of the photo.
    "a camera's raw file (export it as JPEG)": r".*\.(dng|cr[23w]|nef|nrw|arw|sr[2w]|orf|rw2|raf|pef|3fr|iiq)",
}
_PATTERNS = {reason: re.compile(names, re.IGNORECASE | re.DOTALL) for reason, names in _NAMES_LEFT_OUT.items()}
_RESULT_RECORDS = ("run.json", "metrics.json", "sweep.json", "generation.json")
_MOST_LISTED = 10_000  # of one folder that is left out: snapshots may hold many copies of a whole disk


@dataclass(frozen=True)
class LeftOut:
    file: str
    reason: str


@dataclass(frozen=True)
class Photos:
    files: list[Path] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


def _reason_in_name(name: str) -> str | None:
    return next((reason for reason, pattern in _PATTERNS.items() if pattern.fullmatch(name)), None)


def _is_our_result(folder: Path) -> bool:
    """Plots and contact sheets that were written among the photos must not become photos."""
    for name in _RESULT_RECORDS:
        try:
            read_json(folder / name, newest_format=2**31)
        except DvpfError:
            continue
        return True
    return False


def _reason_in_file(entry: os.DirEntry[str]) -> str | None:
    if is_image_file(Path(entry.path)):
        return None
    leads_somewhere = os.access(entry, os.F_OK)
    return "not an image that Pillow opens" if leads_somewhere else "a link that leads nowhere"


class _Walk:
    def __init__(self, root: Path) -> None:
        self.found = Photos()
        self._root = root
        self._read: set[Path] = set()
        self._waiting = deque([root])
        while self._waiting:
            self._read_folder(self._waiting.popleft())

    def _leave_out(self, path: Path, reason: str) -> None:
        self.found.left_out.append(LeftOut(path.relative_to(self._root).as_posix(), reason))

    def _leave_out_folder(self, folder: Path, reason: str) -> None:
        files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        for path in islice(files, _MOST_LISTED):
            self._leave_out(path, reason)
        if next(files, None):
            self._leave_out(folder, f"a folder with over {_MOST_LISTED:,} such files, the rest uncounted")

    def _read_folder(self, folder: Path) -> None:
        real = folder.resolve()
        if real in self._read:
            self._leave_out(folder, "a second way to a folder that is read")
            return
        if folder != self._root and any(p.resolve().is_relative_to(real) for p in (self._root, folder.parent)):
            self._leave_out(folder, "a link to a folder above it")
            return
        self._read.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self._leave_out(folder, f"a folder that cannot be read ({error.strerror})")
            return
        for entry in entries:
            is_label_file = folder == self._root and entry.name in LABEL_FILES
            if not is_label_file and not entry.name.startswith(SCRATCH_PREFIX):
                self._sort(entry)

    def _sort(self, entry: os.DirEntry[str]) -> None:
        path = Path(entry.path)
        reason = _reason_in_name(entry.name)
        if not (os.access(entry, os.F_OK) and entry.is_dir()):  # is_dir alone fails on a link to itself
            if reason := reason or _reason_in_file(entry):
                self._leave_out(path, reason)
            else:
                self.found.files.append(path)
        elif reason or _is_our_result(path):
            self._leave_out_folder(path, reason or "written by dvpf")
        elif entry.is_symlink():
            self._waiting.append(path)  # last, so that a folder that also lies here keeps its own name
        else:
            self._waiting.appendleft(path)


def find_photos(folder: Path) -> Photos:
    found = _Walk(folder).found
    return Photos(
        sorted(found.files, key=lambda path: natural_order(path.as_posix())),
        sorted(found.left_out, key=lambda one: natural_order(one.file)),
    )


def count_by_reason(left_out: Iterable[LeftOut]) -> str:
    """Details in brackets differ from file to file, so only the first is given."""
    groups = defaultdict(list)
    for one in left_out:
        groups[one.reason.partition(" (")[0]].append(one)
    return "; ".join(
        f"{group[0].reason}: {len(group):,} ({listing((one.file for one in group), 3)})" for group in groups.values()
    )


def warn_of_left_out(folder: Path, left_out: list[LeftOut]) -> None:
    if left_out:
        warn(f"Left out {len(left_out):,} of the files in {folder}, for these reasons: {count_by_reason(left_out)}.")
