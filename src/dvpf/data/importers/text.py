"""Text files, and the cells in them."""

import gzip
import re
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

from dvpf.data.importers.signatures import starts_with
from dvpf.data.limits import GZIP_BYTES_AT_ANY_RATIO, MAX_GZIP_BYTES, MAX_GZIP_RATIO, MAX_UNPACKED_BYTES
from dvpf.errors import DvpfError, warn

_GZIP = b"\x1f\x8b"
_USE_PARQUET = "Convert it to Parquet, which streams."
_HEAD_BYTES = 4096
_HEAD_LINES = 5
_NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")


def _unpacked_size(path: Path) -> int:
    packed = path.stat().st_size
    most = min(max(MAX_GZIP_RATIO * packed, GZIP_BYTES_AT_ANY_RATIO), MAX_GZIP_BYTES)
    with gzip.open(path) as stream:
        size = stream.seek(most + 1)  # which unpacks without keeping anything, and stops at the end
    if size > most:
        raise DvpfError(
            f"{path} unpacks to more than {most:,} bytes, the limit for a gzipped file of {packed:,} bytes. "
            "If that size is right, unpack it yourself or convert it to Parquet."
        )
    return size


def read_bytes(path: Path, most: int = MAX_UNPACKED_BYTES, remedy: str = _USE_PARQUET) -> bytes:
    """A file's content, unpacked if it is gzipped. `remedy` is for a file of over `most` bytes."""
    try:
        if path.exists() and not path.is_file():  # a pipe would lose what each look at it reads
            raise DvpfError(f"{path} is a folder, a pipe or a device. Give a file.")
        is_packed = starts_with(path, _GZIP)
        if (_unpacked_size(path) if is_packed else path.stat().st_size) > most:
            raise DvpfError(f"{path} holds more than {most:,} bytes. {remedy}")
        with gzip.open(path) if is_packed else path.open("rb") as stream:
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise DvpfError(f"{path} cannot be read ({error}). Check the path, or copy the file again.") from error


def read_text(path: Path, most: int = MAX_UNPACKED_BYTES, remedy: str = _USE_PARQUET) -> str:
    decoded = UnicodeDammit(read_bytes(path, most, remedy) or b"\n", user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text or decoded.contains_replacement_characters:
        raise DvpfError(f"{path} is damaged or is not a text file. Save it again as UTF-8 text.")
    if decoded.original_encoding and not decoded.original_encoding.startswith("utf"):
        warn(f"{path} is not UTF-8 and was read as {decoded.original_encoding}. If names look wrong, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def first_lines(path: Path) -> list[str]:
    """Enough of a file to tell its kind. Any fault in it is left to its reader."""
    try:
        with gzip.open(path) if starts_with(path, _GZIP) else path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return []
    text = UnicodeDammit(head or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return [line.strip() for line in text.splitlines() if line.strip()][:_HEAD_LINES]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which 10 comes after 9."""
    return [(len(part.lstrip("0")), part) if part.isdigit() else (10**6, part) for part in re.findall(r"\d+|\D+", name)]


def escape_formula(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. Reading a table undoes this."""
    return "'" + cell if _FORMULA.match(cell) and not is_number(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
