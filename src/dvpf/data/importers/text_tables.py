"""Tables from CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from dvpf.data.importers.arrow import from_arrow
from dvpf.data.importers.packed import is_packed_vector
from dvpf.data.importers.text import SEPARATORS, Records, clean_cell, is_number, read_text
from dvpf.data.importers.vectors import Choice, is_printed_vector
from dvpf.data.names import is_file_name
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, warn
from dvpf_gallery.limits import MAX_WIDTH

_ROWS_TO_COMPARE = 2000
_MOST_REPEATED_HEADERS = 0.04  # of the rows; a lone value that recurs more often is a class
_LEAST_ROWS_TO_COUNT = 3
_MOST_NUMBERS_IN_A_HEADER = 2
_NO_NUMBER = ("nan", "na", "none", "null")
_ROWS_TO_SNIFF = 60
_CHARACTERS_TO_SNIFF = 2**22
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)
MAX_COLUMNS = MAX_WIDTH + 1_000  # of a text table: the widest vectors, with labels beside them


def _kind(cell: str) -> str:
    if is_number(cell):
        return "whole" if cell.lstrip("+-").isdecimal() else "fraction"
    if cell.lower() == "nan":
        return "fraction"
    if is_printed_vector(cell) or is_packed_vector(cell):
        return "vector"
    return "file" if is_file_name(cell) else "text"


def _counts_up(cells: Sequence[str], least: int) -> bool:
    if len(cells) < least or not all(is_number(cell) and len(cell) < 30 for cell in cells):
        return False
    numbers = [float(cell.replace(",", ".").replace("\u2212", "-")) for cell in cells]
    return numbers[0] in (0, 1) and numbers == [numbers[0] + step for step in range(len(numbers))]


def is_record(first: list[str], below: list[list[str]], expected_rows: int | None) -> bool:
    rows = [row for row in islice(below, _ROWS_TO_COMPARE) if len(row) >= len(first)]
    others = [row for row in rows if row[: len(first)] != first]
    columns = [[row[n] for row in others if row[n]] for n in range(len(first))]
    filled = [cell for cell in first if cell]
    if any(_kind(cell) in ("vector", "file") for cell in filled):
        return True
    values = [cell for cell in filled if is_number(cell) or cell.lower() in _NO_NUMBER]
    if len(set(values)) < len(values):
        return True  # no header names two columns alike, as the zeros or NaNs of a photo without a face would
    for cell, column in zip(first, columns, strict=True):
        if cell and column and _kind(cell) == "text" and all(_kind(value) != "text" for value in column[:50]):
            return False  # a word above numbers, vectors or file names
    if filled == ["0"] and len(first) == 1:
        return expected_rows == len(below) + 1
    if all(map(is_number, filled)):
        is_numbering = all(cell.isdecimal() for cell in filled) and _counts_up(
            filled, 1 if len(filled) < len(first) else 2
        )
        # 0,1 above pairs of whole numbers may be a record; above fractions it is how pandas numbers columns.
        return not is_numbering or (len(filled) == len(first) and expected_rows == len(below) + 1)
    if len(first) == 1:
        repeats = len(rows) - len(others)
        return repeats > 0 and (
            expected_rows == len(below) + 1 or (expected_rows is None and repeats > _MOST_REPEATED_HEADERS * len(rows))
        )
    numbers = [cell for cell in filled if is_number(cell)]
    if _counts_up(numbers, 2):
        return False
    if numbers and expected_rows == len(below) + 1:
        return True
    if len(numbers) > _MOST_NUMBERS_IN_A_HEADER and not all(cell.isdecimal() for cell in numbers):
        return True
    for cell, column in zip(first, columns, strict=True):
        is_serial = any(map(str.isdigit, cell)) and {re.sub(r"\d+", "", value) for value in column} == {
            re.sub(r"\d+", "", cell)
        }
        if cell and (cell in column or is_serial or (_kind(cell) == "fraction" and bool(column))):
            return True
    return False


def is_row_count(column: Sequence[str]) -> bool:
    return _counts_up(column, _LEAST_ROWS_TO_COUNT)


def _is_mostly_fractions(column: Sequence[str]) -> bool:
    """Then a word in it, or an accountant's (0.5), is a fault in a coordinate, and does not make it a label."""
    cells = column[:_ROWS_TO_COMPARE]
    return sum(_kind(cell.strip("()-")) == "fraction" for cell in cells) > len(cells) / 2


def name_columns(columns: list[Sequence[str]], label_name: str | None, keeps_all: bool = False) -> list[str]:
    """An empty name marks a key. With `label_name` the table holds labels, and otherwise vectors."""
    kinds = [{_kind(cell) for cell in column[:_ROWS_TO_COMPARE] if cell} for column in columns]
    numeric = [n for n, kind in enumerate(kinds) if kind <= {"whole", "fraction"} or _is_mostly_fractions(columns[n])]
    coordinates = [] if label_name or {"vector"} in kinds else list(numeric)
    fractional = [n for n in coordinates if "fraction" in kinds[n]]
    if coordinates and coordinates[0] == 0 and len(coordinates) > 1 and is_row_count(columns[0]):
        coordinates = coordinates[1:]
        fractional = [n for n in fractional if n]
    if len(fractional) > 1 and not keeps_all:
        # Whole numbers at either end of real ones are ids or classes, unless they are always 0 or always 1.
        coordinates = [
            n for n in coordinates if fractional[0] <= n <= fractional[-1] or set(columns[n]) in ({"0"}, {"1"})
        ]
    names = [f"column_{n + 1}" for n in range(len(columns))]
    for place, n in enumerate(coordinates):
        names[n] = f"embedding_{place}" if len(coordinates) > 1 else "embedding"
    for kind, name in (("vector", "embedding"), ("file", "file")):
        if {kind} in kinds:
            names[kinds.index({kind})] = name
    if len(columns) > 1 and names[0] == "column_1" and len(set(columns[0])) == len(columns[0]):
        names[0] = ""
    if label_name and len(unnamed := [n for n, name in enumerate(names) if name.startswith("column_")]) == 1:
        names[unnamed[0]] = label_name
    return names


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


def read_csv(path: Path, column: str | None, label_name: str | None = None, expected_rows: int | None = None) -> Table:
    """With `label_name` the file holds labels alone, and a lone unnamed column takes that name."""
    grid = read_grid(path, expected_rows)
    if not grid.rows:
        raise DvpfError(f"{path} has no rows. Give a table with one row per record.")
    cells: list[Sequence[str]] = list(zip(*grid.rows, strict=True))
    header = grid.header or name_columns(cells, label_name, "all" in Choice.of(column).endings)
    aside = [name for name in header if name.startswith("column_")]
    if grid.header is None and label_name is None and aside:
        warn(
            f"{path} has no header. {listing(aside)} hold no fractions, so they are read as labels and "
            "not as coordinates."
        )
    if header[:2] == ["0", "1"] and label_name is None and is_row_count(cells[0]):
        header[0] = ""  # an index that was reset, and then numbered along with the coordinates
    if label_name and [name for name in header if name] == ["0"]:  # how pandas heads a series that has no name
        header[header.index("0")] = label_name
    if doubled := [name for name, count in Counter(header).items() if count > 1 and name]:
        raise DvpfError(f"{path} has more than one column called {listing(doubled)}. Give each its own name.")
    columns = {
        name or f"Unnamed: {number}": pa.array([cell or None for cell in values], pa.string())
        for number, (name, values) in enumerate(zip(header, cells, strict=True))
    }
    return from_arrow(str(path), pa.table(columns), column, lines=grid.lines, labels_only=label_name is not None)
