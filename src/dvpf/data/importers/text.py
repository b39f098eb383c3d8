"""Read a file's bytes, text or lines of fields, and clean the cells in them."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from dvpf.errors import DvpfError, refusing, warn
from dvpf_gallery.files import MAX_UNPACKED_BYTES

SQLITE = b"SQLite format 3\0"
HDF5 = b"\x89HDF"
PICKLE = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_GZIP = b"\x1f\x8b"
_UNREADABLE = (OSError, EOFError, zlib.error)
_USE_PARQUET = "Convert it to Parquet, which streams."
_NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
Records = list[tuple[int, list[str]]]  # each row's line number and cells
SEPARATORS = "\t;,|"
_FIELD = re.compile(r'"((?:[^"]|"")*)"|([^\s,;|"]+)')
MAX_NESTING = 32  # of JSON's and YAML's lists and objects, MATLAB's structs and HDF5's groups
# Text takes many times its size in memory, so a small gzipped file may not unpack to much.
MAX_GZIP_BYTES = 2**30
MAX_GZIP_RATIO = 20  # embeddings shrink 2 to 5 times
GZIP_BYTES_AT_ANY_RATIO = 2**24


def starts_with(path: Path, *signatures: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(16).startswith(signatures)


def check_size(subject: object, size: float, remedy: str = _USE_PARQUET) -> None:
    """Refuse what is to be read whole and is too large for that."""
    if size > MAX_UNPACKED_BYTES:
        raise DvpfError(f"{subject} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. {remedy}")


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if starts_with(path, _GZIP) else path.open("rb")


def _unpacked_size(path: Path) -> int:
    packed = path.stat().st_size
    if not starts_with(path, _GZIP):
        return packed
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
    """Return a file's content, unpacked if it is gzipped. `remedy` is for a file of over `most` bytes."""
    with refusing(f"{path} cannot be read", "Check the path, or copy the file again.", *_UNREADABLE):
        if path.exists() and not path.is_file():  # a pipe would lose what each look at it reads
            raise DvpfError(f"{path} is a folder, a pipe or a device. Give a file.")
        if _unpacked_size(path) > most:
            raise DvpfError(f"{path} holds more than {most:,} bytes. {remedy}")
        with _open(path) as stream:
            return stream.read()


def _decode(content: bytes) -> UnicodeDammit:
    return UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])


def read_text(path: Path, most: int = MAX_UNPACKED_BYTES, remedy: str = _USE_PARQUET) -> str:
    decoded = _decode(read_bytes(path, most, remedy))
    text = decoded.unicode_markup or ""
    if "\0" in text or decoded.contains_replacement_characters:
        raise DvpfError(f"{path} is damaged or is not a text file. Save it again as UTF-8 text.")
    if decoded.original_encoding and not decoded.original_encoding.startswith("utf"):
        warn(f"{path} is not UTF-8 and was read as {decoded.original_encoding}. If names look wrong, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(2**31 - 1)  # one cell may hold a whole vector
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_count(cell: str) -> bool:
    """Whether the cell is a whole number from 0 up that fits 64 bits."""
    return cell.isascii() and cell.isdecimal() and len(cell) < 19


def to_number(cell: str) -> float:
    """Read a number, also with a decimal comma or a typographic minus. An empty cell is NaN."""
    if "_" in cell:  # Python would read 1_0 as ten
        raise ValueError(cell)
    return float(cell.replace("\u2212", "-").replace(",", ".") or "nan")


def escape_formula(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `clean_cell` undoes this."""
    return "'" + cell if _FORMULA.match(cell) and not is_number(cell) else cell


def clean_cell(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros from Excel
        return cell[2:-1]
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def first_lines(path: Path) -> list[str]:
    """Return enough of a file to tell its kind. Any fault in it is left to its reader."""
    with suppress(*_UNREADABLE), _open(path) as stream:
        text = _decode(stream.read(4096)).unicode_markup or ""
        return [line.strip() for line in text.splitlines() if line.strip()][:5]
    return []


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return a list's lines with their numbers, leaving out blanks and comments."""
    lines = enumerate(unicodedata.normalize("NFC", read_text(path)).split("\n"), 1)
    return [(n, line) for n, line in lines if line.strip() and not line.lstrip().lower().startswith(("#", "sep="))]


def split_fields(line: str) -> list[str]:
    """Split at tabs, commas, semicolons and spaces alike, except inside quotes."""
    if ";" in line or "\t" in line:
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)  # decimal commas
    return [quoted.replace('""', '"') or bare for quoted, bare in _FIELD.findall(line) if quoted or bare]


def read_fields(path: Path) -> Records:
    """Read a list whose lines need not have one number of fields."""
    return [(number, fields) for number, line in read_lines(path) if (fields := split_fields(line))]
