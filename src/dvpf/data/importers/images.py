"""Decode photos of any mode and orientation into upright RGB, and find those under a folder."""

import io
import os
import re
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from dvpf.data.atomic import SCRATCH_PREFIX, read_json
from dvpf.data.names import IMAGE_SUFFIXES, natural_order
from dvpf.errors import DvpfError, listing, missing_extra, warn
from dvpf.models.pictures import to_pixels, upright_rgb

ImageRef = Path | bytes | np.ndarray | None  # a file, its content, or [height, width, 3] pixels
# Pillow runs an external program for EPS, which IPTC can hold. It recognises the others and cannot decode them.
_NOT_PHOTOS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
_HEIC_STARTS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")  # after four bytes of length
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_CHUNK_PIXELS = 2**20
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
MAX_IMAGE_PIXELS = 100_000_000


class UnreadableImageError(DvpfError):
    """Its message is the reason why an image is skipped."""


@cache
def _load_plugins() -> None:
    Image.init()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()


def readable_formats() -> list[str]:
    _load_plugins()
    return [name for name in Image.ID if name not in _NOT_PHOTOS]


@contextmanager
def _opened(ref: Path | bytes, formats: list[str]) -> Iterator[Image.Image]:
    with (
        warnings.catch_warnings(action="ignore"),  # about its size, which is checked here, and its metadata
        Image.open(io.BytesIO(ref) if isinstance(ref, bytes) else ref, formats=formats) as image,
    ):
        yield image


def _is_image_file(path: Path) -> bool:
    """Whether it is an image: by its ending, even if it is damaged, or else by its first bytes."""
    if path.name.strip().lower().endswith(tuple(IMAGE_SUFFIXES)):
        return True
    formats = readable_formats()
    named = Image.registered_extensions().get(path.suffix.lower())
    # A format without a signature would claim files of other kinds.
    formats = [name for name in formats if Image.OPEN[name][1] is not None or name == named]
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return False
        with _opened(path, formats):
            return True
    except Exception as error:  # each of Pillow's plugins fails in its own way
        return isinstance(error, Image.DecompressionBombError)


def _why_unidentified(content: bytes) -> str:
    if content.startswith(_HEIC_STARTS, 4) and "HEIF" not in readable_formats():
        return str(missing_extra("a HEIC photo", "heic"))
    if content.startswith(_TIFF_STARTS):
        return "the image is unreadable (a damaged TIFF, or one of 32-bit or floating-point colours; save it in 8 bits)"
    return "the image is unreadable (it is damaged, or in no format that Pillow opens)"


def decode(ref: ImageRef) -> Image.Image:
    if isinstance(ref, np.ndarray):
        return Image.fromarray(ref)
    if ref is None:
        raise UnreadableImageError("the image is missing")
    try:
        with _opened(ref, readable_formats()) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(f"it has more than {MAX_IMAGE_PIXELS:,} pixels")
            return upright_rgb(image)
    except UnidentifiedImageError as error:
        raise UnreadableImageError(_why_unidentified(content_of(ref))) from error
    except MemoryError:
        raise
    except Exception as error:  # each of Pillow's plugins fails in its own way
        raise UnreadableImageError(f"the image is unreadable ({error})") from error


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def image_chunks(
    refs: Iterator[ImageRef], size: tuple[int, int] | None, place: Callable[[int], str]
) -> Iterator[np.ndarray]:
    chunk: list[np.ndarray] = []
    shape = None
    for row, ref in enumerate(refs):
        try:
            is_ready = isinstance(ref, np.ndarray) and size in (None, ref.shape[:2])
            pixels = np.asarray(ref).transpose(2, 0, 1) if is_ready else to_pixels(decode(ref), size)
        except UnreadableImageError as error:
            raise DvpfError(f"{place(row)}: {error}. Replace the image or drop that row.") from error
        shape = shape or pixels.shape
        if pixels.shape != shape:
            raise DvpfError(
                f"{place(row)}: the image is {pixels.shape[2]}x{pixels.shape[1]}, the first {shape[2]}x{shape[1]}. "
                "Bring them to one size, or set image_size in the recipe."
            )
        chunk.append(pixels)
        if len(chunk) * pixels[0].size >= _CHUNK_PIXELS:
            yield np.stack(chunk)
            chunk = []
    if chunk:
        yield np.stack(chunk)


def content_of(ref: ImageRef) -> bytes:
    """Return the bytes behind an image, undecoded, or none if they cannot be read."""
    try:
        if isinstance(ref, Path):
            return ref.read_bytes()
        return ref.tobytes() if isinstance(ref, np.ndarray) else ref or b""
    except OSError:
        return b""


@dataclass(frozen=True)
class LeftOut:
    file: str
    reason: str


def _is_our_result(folder: Path) -> bool:
    """Whether dvpf wrote the folder. Its plots and contact sheets must not become photos."""
    for name in _RESULT_RECORDS:
        with suppress(DvpfError):
            return bool(read_json(folder / name, newest_format=sys.maxsize))
    return False


class PhotoFolder:
    """The photos under a folder, in natural order, and each other file with the reason why it is left out."""

    def __init__(self, root: Path) -> None:
        self.files: list[Path] = []
        self.left_out: list[LeftOut] = []
        self._root = root
        self._read: set[Path] = set()
        self._waiting = deque([root])
        while self._waiting:
            self._read_folder(self._waiting.popleft())
        self.files.sort(key=lambda path: natural_order(path.as_posix()))
        self.left_out.sort(key=lambda one: natural_order(one.file))

    def _leave_out(self, path: Path, reason: str) -> None:
        self.left_out.append(LeftOut(path.relative_to(self._root).as_posix(), reason))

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
        reason = next((reason for reason, pattern in _PATTERNS.items() if pattern.fullmatch(entry.name)), None)
        exists = os.access(entry, os.F_OK)  # is_dir alone fails on a link to itself
        if not (exists and entry.is_dir()):
            if not reason and _is_image_file(path):
                self.files.append(path)
            else:
                fault = "not an image that Pillow opens" if exists else "a link that leads nowhere"
                self._leave_out(path, reason or fault)
        elif reason or _is_our_result(path):
            self._leave_out_folder(path, reason or "written by dvpf")
        elif entry.is_symlink():
            self._waiting.append(path)  # last, so that a folder that also lies here keeps its own name
        else:
            self._waiting.appendleft(path)


def count_by_reason(left_out: Iterable[LeftOut]) -> str:
    """Summarise the files by reason. Details in brackets differ from file to file, so only the first is given."""
    groups = defaultdict(list)
    for one in left_out:
        groups[one.reason.partition(" (")[0]].append(one)
    return "; ".join(
        f"{group[0].reason}: {len(group):,} ({listing((one.file for one in group), 3)})" for group in groups.values()
    )


def warn_of_left_out(folder: Path, left_out: list[LeftOut]) -> None:
    if left_out:
        warn(f"Left out {len(left_out):,} of the files in {folder}, for these reasons: {count_by_reason(left_out)}.")
