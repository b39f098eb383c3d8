"""Text files, and the cells in them."""

import csv
import gzip
import re
import unicodedata
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

from dvpf.errors import DvpfError, warn
from dvpf_gallery.limits import MAX_UNPACKED_BYTES

SQLITE = b"SQLite format 3\0"
HDF5 = b"\x89HDF"
_GZIP = b"\x1f\x8b"
_USE_PARQUET = "Convert it to Parquet, which streams."
_HEAD_BYTES = 4096
_HEAD_LINES = 5
_NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
Records = list[tuple[int, list[str]]]  # each row's line number and cells
SEPARATORS = "\t;,|"
_FIELD = re.compile(r'"((?:[^"]|"")*)"|([^\s,;|"]+)')
_LINES_TO_SNIFF = 200
MAX_NESTING = 32  # of JSON's and YAML's lists and objects, MATLAB's structs and HDF5's groups
# Text takes many times its size in memory, so a small gzipped file may not unpack to much.
MAX_GZIP_BYTES = 2**30
MAX_GZIP_RATIO = 20  # embeddings shrink 2 to 5 times
GZIP_BYTES_AT_ANY_RATIO = 2**24


def starts_with(path: Path, *signatures: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(16).startswith(signatures)


def is_pickle(path: Path) -> bool:
    return starts_with(path, *(bytes([0x80, protocol]) for protocol in range(2, 6)))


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


def escape_formula(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. Reading a table undoes this."""
    return "'" + cell if _FORMULA.match(cell) and not is_number(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def clean_cell(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros from Excel
        return cell[2:-1]
    return unescape_formula(cell)


def _lines(path: Path) -> list[tuple[int, str]]:
    lines = enumerate(unicodedata.normalize("NFC", read_text(path)).split("\n"), 1)
    return [(n, line) for n, line in lines if line.strip() and not line.lstrip().lower().startswith(("#", "sep="))]


def _fields(line: str) -> list[str]:
    if ";" in line or "\t" in line:
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return [quoted.replace('""', '"') or bare for quoted, bare in _FIELD.findall(line) if quoted or bare]


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # something else follows a closing quote
        return []
    return [text for cell in cells if (text := clean_cell(cell).strip(SEPARATORS))]


def read_fields(path: Path) -> Records:
    """Split at tabs, commas, semicolons and spaces alike, except inside quotes."""
    return [(number, fields) for number, line in _lines(path) if (fields := _fields(line))]


def read_cells(path: Path) -> tuple[Records, set[int]]:
    """Split at the one separator that gives most lines the cells of a pair, so that a cell may hold spaces.

    Lines without it are split as by `read_fields`, and their numbers are returned too.
    """
    csv.field_size_limit(2**31 - 1)
    lines = _lines(path)
    head = [line for _, line in lines[:_LINES_TO_SNIFF]]
    counts = {separator: [len(_cells(line, separator)) for line in head] for separator in SEPARATORS}
    separator = max(counts, key=lambda one: [sum(count >= least for count in counts[one]) for least in (3, 2)])
    # Plain text may have one tab among its spaces, but a table that lacks a column is still a table.
    least = 2 if path.suffix.lower() in (".csv", ".tsv") else 3
    is_separated = 2 * sum(count >= least for count in counts[separator]) >= len(head)
    records = []
    spaced = set()
    for number, line in lines:
        cells = _cells(line, separator) if is_separated else []
        if len(cells) < 2:
            cells = _fields(line)
            spaced.add(number)
        if cells:
            records.append((number, cells))
    return records, spaced
