"""Text tables as people, Windows and spreadsheets save them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dvpf.data.importers.headers import is_record
from dvpf.data.importers.keys import is_file_name
from dvpf.data.importers.text import is_number, read_text, unescape_formula
from dvpf.data.limits import MAX_COLUMNS, MAX_WIDTH
from dvpf.errors import DvpfError, warn

SEPARATORS = "\t;,|"
_ROWS_TO_SNIFF = 60
_CHARACTERS_TO_SNIFF = 2**22
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)

Records = list[tuple[int, list[str]]]  # each row's line number and cells


def clean_cell(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros from Excel
        return cell[2:-1]
    return unescape_formula(cell)


@dataclass(frozen=True)
class Grid:
    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]  # where each row starts in the file


def _lines(text: str) -> Iterator[str]:
    """Unlike StringIO, this makes no copy of the text."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _raw_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _records(path: Path, text: str, separator: str) -> Records:
    records = []
    for line, cells in _raw_records(text, separator):
        if len(cells) > MAX_COLUMNS:
            raise DvpfError(
                f"{path}, line {line}: {len(cells):,} cells, where a table may have {MAX_COLUMNS:,} columns and a "
                f"vector {MAX_WIDTH:,} numbers. If each column is one vector, save the table transposed."
            )
        if any(cells := [clean_cell(cell) for cell in cells]):
            records.append((line, cells))
    return records


def _usual_width(records: Records) -> tuple[int, float]:
    widths = Counter(len(cells) for _, cells in records)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(len(records), 1)


def _find_separator(text: str) -> str | None:
    unquoted = re.sub(r'"[^"]*"', "text", text[:_CHARACTERS_TO_SNIFF])

    def fit(separator: str) -> float:
        head = islice(_raw_records(unquoted, separator), _ROWS_TO_SNIFF)
        width, share = _usual_width([(line, cells) for line, cells in head if any(map(clean_cell, cells))])
        # Decimal commas split rows evenly too, so any other separator that fits most rows wins.
        return 0 if width < 2 else share + (0.5 if separator != "," and share > 0.5 else 0)

    best = max(SEPARATORS, key=fit)
    return best if fit(best) else None


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _used_width(cells: list[str]) -> int:
    return next((width for width in range(len(cells), 1, -1) if cells[width - 1]), 1)


def _header_position(records: Records) -> int:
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


def _is_spaced(text: str) -> bool:
    """Whether runs of spaces separate the cells. They do not in a list of classes such as "East Asian"."""
    rows = [line.split() for line in islice(filter(str.strip, _lines(text)), _ROWS_TO_SNIFF)]
    width, share = _usual_width(list(enumerate(rows)))
    rows = [row for row in rows if len(row) == width][1:] or rows[:1]
    if width < 2 or share < 0.5 or any(row[0][0] in "[({" for row in rows):
        return False
    firsts = [row[0] for row in rows]
    is_keyed = all(is_number(cell) or is_file_name(cell) for cell in firsts)
    are_serial = all(re.search(r"\d", cell) for cell in firsts)
    return is_keyed or (len(set(firsts)) == len(firsts) > 1 and (are_serial or all(is_number(row[-1]) for row in rows)))


def _split(path: Path) -> tuple[Records, str]:
    text = read_text(path)
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        text = "\n" + text[hint.end() :]
        separator = hint[1]
    else:
        separator = _find_separator(text) or (" " if _is_spaced(text) else "\t" if ".tsv" in path.name.lower() else ",")
    if separator == " ":  # numpy.savetxt writes its header as a comment
        text = re.sub(r"(?m)^ *# +|^ +|(?<! ) +$", "", text)
    try:
        records = _records(path, text, separator)
    except csv.Error as error:
        raise DvpfError(f"{path} is not a readable table ({error}). Save it again as CSV.") from error
    if not records:
        raise DvpfError(f"{path} is empty. Give a table with a header and one row per record.")
    return records, separator


def _take_header(
    path: Path, records: Records, separator: str, expected_rows: int | None
) -> tuple[list[str] | None, Records]:
    position = _header_position(records)
    line, first = records[position]
    below = [cells for _, cells in records[position + 1 :]]
    if is_record(first, below, expected_rows):
        above = records[position - 1][1] if position else []
        # CelebA's lists and R's tables name every column but the first.
        if (
            len(above) == len(first) - 1
            and (separator == " " or len(above) > 1)
            and all(above)
            and not any(map(is_number, above))
        ):
            return ["", *above], records[position:]
        if len(above) == len(first) and 1 < _filled(above) < len(above) and not any(map(is_number, above)):
            raise DvpfError(f"{path}, line {line}: this is a record, not a header. Name every column above it.")
        while len(above) == len(first) and any(is_number(cell) or is_file_name(cell) for cell in above):
            position -= 1  # a record with gaps, and no title
            above = records[position - 1][1] if position else []
        if len(above) == len(first) > 1:
            warn(f"{path} has no header, and line {records[position - 1][0]} is left out as a title: it is not full.")
        return None, records[position:]
    if any(is_number(cell) and not cell.isdecimal() for cell in first):
        raise DvpfError(f"{path}, line {line}: this is a record, not a header. Name every column above it.")
    rest = [
        (line, cells) for line, cells in records[position + 1 :] if cells != first
    ]  # joined files repeat the header
    if (
        len(rest) > 1
        and all(len(cells) == len(first) + 1 and cells[-1] for _, cells in rest)
        and all(first)
        and (len(first) > 1 or separator == " ")
    ):
        return ["", *first], rest
    return [first[0].removeprefix("# "), *first[1:]], rest


def _is_summary(records: Records) -> bool:
    """Whether the last row is one. A person or class may be called "Mean", so a full row must be a lone total."""
    last = records[-1][1]
    word, *rest = filter(None, last)
    if not _SUMMARY.fullmatch(word):
        return False
    is_lone_total = "total" in word.lower() and sum(word in cells for _, cells in records) == 1
    return not all(last) or (is_lone_total and len(rest) > 1 and all(map(is_number, rest)))


def read_grid(path: Path, expected_rows: int | None = None) -> Grid:
    """`expected_rows` settles whether a lone number at the top is a header, as pandas writes one, or a label."""
    records, separator = _split(path)
    header, records = _take_header(path, records, separator, expected_rows)
    first = header or records[0][1]
    # Spreadsheets pad rows with empty cells. Without a header, any row may show that a column is in use.
    width = min(len(first), max(map(_used_width, [header] if header else (cells for _, cells in records))))
    for line, cells in records:
        if any(cells[width:]) or len(cells) < width:
            raise DvpfError(
                f"{path}, line {line}: {len(cells)} cells where the table has {width} columns. Quote cells that "
                f"contain {separator!r}, remove notes below the table, and check that the file is not cut short."
            )
        del cells[width:]
    if records and _is_summary(records):
        raise DvpfError(f"{path}, line {records[-1][0]}: this looks like a row of totals, not a record. Remove it.")
    return Grid(header and header[:width], [cells for _, cells in records], [line for line, _ in records])
