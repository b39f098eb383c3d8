"""CSV and its relatives, as people, Windows and spreadsheets save them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa

from dvpf.data.importers.arrow import from_arrow
from dvpf.data.importers.packed import is_packed_vector
from dvpf.data.importers.text import SEPARATORS, Records, clean_cell, csv_reader, is_number, read_text, to_number
from dvpf.data.importers.vectors import is_printed_vector
from dvpf.data.names import Choice, is_file_name
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, refusing, warn
from dvpf_gallery.files import MAX_WIDTH

_ROWS_TO_COMPARE = 2000
_MOST_REPEATED_HEADERS = 0.04  # of the rows; a lone value that recurs more often is a class
_MOST_NUMBERS_IN_A_HEADER = 2
_NO_NUMBER = ("nan", "na", "none", "null")
_DIGITS = re.compile(r"\d+")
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


def _counts_up(cells: Sequence[str], least: int = 3) -> bool:
    """Whether there are at least so many cells, and they count from 0 or from 1."""
    if len(cells) < least or not all(is_number(cell) and len(cell) < 30 for cell in cells):
        return False
    numbers = list(map(to_number, cells))
    return numbers[0] in (0, 1) and numbers == [numbers[0] + step for step in range(len(numbers))]


def _fits_column(cell: str, column: list[str]) -> bool:
    """Whether the cell is a fraction, one of the values below it, or a serial number like them."""
    is_serial = any(map(str.isdigit, cell)) and {_DIGITS.sub("", value) for value in column} == {_DIGITS.sub("", cell)}
    return cell in column or is_serial or (_kind(cell) == "fraction" and bool(column))


def _is_record(first: list[str], below: list[list[str]], expected_rows: int | None) -> bool:
    """Whether the first row is a record like those below it, and not their header."""
    rows = [row for row in islice(below, _ROWS_TO_COMPARE) if len(row) >= len(first)]
    others = [row for row in rows if row[: len(first)] != first]
    columns = [(cell, [row[n] for row in others if row[n]]) for n, cell in enumerate(first) if cell]
    filled = [cell for cell in first if cell]
    is_needed = expected_rows == len(below) + 1
    if any(_kind(cell) in ("vector", "file") for cell in filled):
        return True
    values = [cell for cell in filled if is_number(cell) or cell.lower() in _NO_NUMBER]
    if len(set(values)) < len(values):
        return True  # no header names two columns alike, as the zeros or NaNs of a photo without a face would
    if any(column and _kind(cell) == "text" and "text" not in map(_kind, column[:50]) for cell, column in columns):
        return False  # a word above numbers, vectors or file names
    if first == ["0"]:
        return is_needed
    if all(map(is_number, filled)):
        is_full = len(filled) == len(first)
        is_numbering = all(map(str.isdecimal, filled)) and _counts_up(filled, 2 if is_full else 1)
        # 0,1 above pairs of whole numbers may be a record; above fractions it is how pandas numbers columns.
        return not is_numbering or (is_full and is_needed)
    if len(first) == 1:
        repeats = len(rows) - len(others)
        return repeats > 0 and (is_needed or (expected_rows is None and repeats > _MOST_REPEATED_HEADERS * len(rows)))
    numbers = [cell for cell in filled if is_number(cell)]
    if _counts_up(numbers, 2):
        return False
    if (numbers and is_needed) or (len(numbers) > _MOST_NUMBERS_IN_A_HEADER and not all(map(str.isdecimal, numbers))):
        return True
    return any(_fits_column(cell, column) for cell, column in columns)


def _is_mostly_fractions(column: Sequence[str]) -> bool:
    """Whether most cells are fractions. A word or an accountant's (0.5) among them is a fault, not a label."""
    cells = column[:_ROWS_TO_COMPARE]
    return sum(_kind(cell.strip("()-")) == "fraction" for cell in cells) > len(cells) / 2


def _name_columns(columns: list[Sequence[str]], choice: Choice) -> list[str]:
    """Name the columns of a table that has no header. An empty name marks a key."""
    kinds = [{_kind(cell) for cell in column[:_ROWS_TO_COMPARE] if cell} for column in columns]
    numeric = [n for n, kind in enumerate(kinds) if kind <= {"whole", "fraction"} or _is_mostly_fractions(columns[n])]
    coordinates = [] if choice.label_name or {"vector"} in kinds else numeric
    if len(coordinates) > 1 and coordinates[0] == 0 and _counts_up(columns[0]):
        coordinates = coordinates[1:]
    fractional = [n for n in coordinates if "fraction" in kinds[n]]
    if len(fractional) > 1 and "all" not in choice.endings:
        # Whole numbers at either end of real ones are ids or classes, unless they are always 0 or always 1.
        inner = range(fractional[0], fractional[-1] + 1)
        coordinates = [n for n in coordinates if n in inner or set(columns[n]) in ({"0"}, {"1"})]
    names = [f"column_{n + 1}" for n in range(len(columns))]
    for place, n in enumerate(coordinates):
        names[n] = f"embedding_{place}" if len(coordinates) > 1 else "embedding"
    for kind, name in (("vector", "embedding"), ("file", "file")):
        if {kind} in kinds:
            names[kinds.index({kind})] = name
    if len(columns) > 1 and names[0] == "column_1" and len(set(columns[0])) == len(columns[0]):
        names[0] = ""
    if choice.label_name and len(unnamed := [n for n, name in enumerate(names) if name.startswith("column_")]) == 1:
        names[unnamed[0]] = choice.label_name
    return names


def _lines(text: str) -> Iterator[str]:
    """Yield the lines. Unlike StringIO, this makes no copy of the text."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _raw_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv_reader(_lines(text), separator)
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
    """Return the first row that is about as full as those below it, which skips titles and comments."""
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
    """Return the rows as cells, and the separator between those."""
    text = read_text(path)
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        text = "\n" + text[hint.end() :]
        separator = hint[1]
    else:
        separator = _find_separator(text) or (" " if _is_spaced(text) else "\t" if ".tsv" in path.name.lower() else ",")
    if separator == " ":  # numpy.savetxt writes its header as a comment
        text = re.sub(r"(?m)^ *# +|^ +|(?<! ) +$", "", text)
    with refusing(f"{path} is not a readable table", "Save it again as CSV.", csv.Error):
        records = _records(path, text, separator)
    if not records:
        raise DvpfError(f"{path} is empty. Give a table with a header and one row per record.")
    return records, separator


def _may_omit_the_key(names: list[str], separator: str) -> bool:
    """Whether these may name every column but the first, as in CelebA's lists and R's tables."""
    return all(names) and (len(names) > 1 or separator == " ")


def _take_header(path: Path, records: Records, separator: str, choice: Choice) -> tuple[list[str] | None, Records]:
    """Return the header, or None if the table has none, and the records below it."""
    position = _header_position(records)
    line, first = records[position]
    unnamed = DvpfError(f"{path}, line {line}: this is a record, not a header. Name every column above it.")
    if not _is_record(first, [cells for _, cells in records[position + 1 :]], choice.expected_rows):
        if any(is_number(cell) and not cell.isdecimal() for cell in first):
            raise unnamed
        rest = [record for record in records[position + 1 :] if record[1] != first]  # joined files repeat the header
        are_longer = len(rest) > 1 and all(len(cells) == len(first) + 1 and cells[-1] for _, cells in rest)
        if are_longer and _may_omit_the_key(first, separator):
            return ["", *first], rest
        return [first[0].removeprefix("# "), *first[1:]], rest
    above = records[position - 1][1] if position else []
    if not any(map(is_number, above)):
        if len(above) == len(first) - 1 and _may_omit_the_key(above, separator):
            return ["", *above], records[position:]
        if len(above) == len(first) and 1 < _filled(above) < len(above):
            raise unnamed
    while len(above) == len(first) and any(is_number(cell) or is_file_name(cell) for cell in above):
        position -= 1  # a record with gaps, and no title
        above = records[position - 1][1] if position else []
    if len(above) == len(first) > 1:
        warn(f"{path} has no header, and line {records[position - 1][0]} is left out as a title: it is not full.")
    return None, records[position:]


def _is_summary(records: Records) -> bool:
    """Whether the last row holds totals. A person may be called "Mean", so a full row must be a lone total."""
    last = records[-1][1]
    word, *rest = filter(None, last)
    if not _SUMMARY.fullmatch(word):
        return False
    is_lone_total = "total" in word.lower() and sum(word in cells for _, cells in records) == 1
    return not all(last) or (is_lone_total and len(rest) > 1 and all(map(is_number, rest)))


def _read_grid(path: Path, choice: Choice) -> tuple[list[str] | None, Records]:
    """Return the header, if there is one, and the records, all of one width."""
    records, separator = _split(path)
    header, records = _take_header(path, records, separator, choice)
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
    if not records:
        raise DvpfError(f"{path} has no rows. Give a table with one row per record.")
    if _is_summary(records):
        raise DvpfError(f"{path}, line {records[-1][0]}: this looks like a row of totals, not a record. Remove it.")
    return header and header[:width], records


def read_csv(path: Path, choice: Choice) -> Table:
    header, records = _read_grid(path, choice)
    cells: list[Sequence[str]] = list(zip(*(row for _, row in records), strict=True))
    names = header or _name_columns(cells, choice)
    if not header and not choice.label_name and (aside := [name for name in names if name.startswith("column_")]):
        outcome = "they are read as labels and not as coordinates"
        warn(f"{path} has no header. {listing(aside)} hold no fractions, so {outcome}.")
    if names[:2] == ["0", "1"] and not choice.label_name and _counts_up(cells[0]):
        names[0] = ""  # an index that was reset, and then numbered along with the coordinates
    if choice.label_name and [name for name in names if name] == ["0"]:  # how pandas heads a series that has no name
        names[names.index("0")] = choice.label_name
    if doubled := [name for name, count in Counter(names).items() if count > 1 and name]:
        raise DvpfError(f"{path} has more than one column called {listing(doubled)}. Give each its own name.")
    columns = {
        name or f"Unnamed: {number}": pa.array([cell or None for cell in values], pa.string())
        for number, (name, values) in enumerate(zip(names, cells, strict=True))
    }
    return from_arrow(str(path), pa.table(columns), choice, [line for line, _ in records])
