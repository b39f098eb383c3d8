"""Text tables as people, Windows and spreadsheets save them. Every cell stays text."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dvpf.data.formats.text import is_number, read_text, unescape_formula
from dvpf.errors import DvpfError

_SEPARATORS = "\t;,|"
_ROWS_TO_SNIFF = 60
_CHARACTERS_TO_SNIFF = 2**22
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros from Excel
        return cell[2:-1]
    return unescape_formula(cell)


@dataclass(frozen=True)
class Grid:
    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]  # where each row starts in the file


def _records(text: str, separator: str, most: int | None = None) -> list[tuple[int, list[str]]]:
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    records, line = [], 1
    for cells in islice(reader, most):
        cells = [_clean(cell) for cell in cells]
        if any(cells):
            records.append((line, cells))
        line = reader.line_num + 1
    return records


def _usual_width(records: list[tuple[int, list[str]]]) -> tuple[int, float]:
    widths = Counter(len(cells) for _, cells in records)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(len(records), 1)


def _find_separator(text: str, suffixes: list[str]) -> str:
    unquoted = re.sub(r'"[^"]*"', "text", text[:_CHARACTERS_TO_SNIFF])

    def fit(separator: str) -> float:
        width, share = _usual_width(_records(unquoted, separator, _ROWS_TO_SNIFF))
        # Decimal commas split rows evenly too, so any other separator that fits most rows wins.
        return 0 if width < 2 else share + (0.5 if separator != "," and share > 0.5 else 0)

    best = max(_SEPARATORS, key=fit)
    return best if fit(best) else "\t" if ".tsv" in suffixes else ","


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _header_position(records: list[tuple[int, list[str]]]) -> int:
    """Skip titles and comments: the header is the first row about as full as those below it."""
    head = records[:_ROWS_TO_SNIFF]
    fullest = sorted(_filled(cells) for _, cells in head)[len(head) * 3 // 4]
    width = _usual_width(head)[0]
    for position, (_, cells) in enumerate(head):
        unnamed_index = not cells[0] and all(cells[1:])
        full = _filled(cells) >= max(fullest - unnamed_index, 1) or _filled(cells) > max(2, fullest * 0.6)
        if full and not (cells[0].startswith("#") and len(cells) != width):
            return position
    return 0


def _is_headerless(first: list[str]) -> bool:
    cells = [cell for cell in first if cell]
    counts_up = all(cell.isdecimal() for cell in cells) and [int(cell[:9]) for cell in cells] in (
        list(range(len(cells))),
        list(range(1, len(cells) + 1)),
    )
    return all(map(is_number, cells)) and not counts_up


def read_grid(path: Path) -> Grid:
    text = read_text(path)
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        text, separator = "\n" + text[hint.end() :], hint[1]
    else:
        separator = _find_separator(text, [suffix.lower() for suffix in path.suffixes])
    try:
        records = _records(text, separator)
    except (csv.Error, ValueError) as error:
        raise DvpfError(f"{path} is not a readable table ({error}). Save it again as CSV.") from error
    if not records:
        raise DvpfError(f"{path} is empty. Give a table with a header and one row per record.")
    records = records[_header_position(records) :]
    first = records[0][1]
    headerless = _is_headerless(first)
    if headerless and len(records) > 2 and [cells[0] for _, cells in records] == list(map(str, range(len(records)))):
        records = [(line, cells[1:]) for line, cells in records]  # a pandas index
        first = records[0][1]
    if not headerless:
        if any(is_number(cell) and not cell.isdecimal() for cell in first):
            raise DvpfError(
                f"{path}, line {records[0][0]}: this is a record, not a header. Name every column above it."
            )
        records = [(line, cells) for line, cells in records[1:] if cells != first]  # joined files repeat the header
        first = [first[0].removeprefix("# "), *first[1:]]  # as numpy.savetxt writes it
    width = len(first)
    while width > 1 and not first[width - 1]:
        width -= 1
    for line, cells in records:
        if any(cells[width:]) or len(cells) < width:
            raise DvpfError(
                f"{path}, line {line}: {len(cells)} cells where the table has {width} columns. Quote cells that "
                f"contain {separator!r}, remove notes below the table, and check that the file is not cut short."
            )
    if records and _SUMMARY.fullmatch(next(filter(None, records[-1][1]))) and not all(records[-1][1][:width]):
        raise DvpfError(f"{path}, line {records[-1][0]}: this looks like a row of totals, not a record. Remove it.")
    rows = [cells[:width] for _, cells in records]
    return Grid(None if headerless else first[:width], rows, [line for line, _ in records])
