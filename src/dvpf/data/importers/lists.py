"""Lists whose lines need not have one number of fields, such as pairs of files."""

import csv
import re
import unicodedata
from pathlib import Path

from dvpf.data.importers.grid import SEPARATORS, Records, clean_cell
from dvpf.data.importers.text import read_text

_FIELD = re.compile(r'"((?:[^"]|"")*)"|([^\s,;|"]+)')
_LINES_TO_SNIFF = 200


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
