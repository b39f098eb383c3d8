"""Tell a text table's header from its first record, and name the columns of a table that has no header."""

import re
from collections.abc import Sequence
from itertools import islice

from dvpf.data.importers.keys import is_file_name
from dvpf.data.importers.packed import is_packed_vector
from dvpf.data.importers.text import is_number
from dvpf.data.importers.vectors import is_printed_vector

_ROWS_TO_COMPARE = 2000
_MOST_REPEATED_HEADERS = 0.04  # of the rows; a lone value that recurs more often is a class
_LEAST_ROWS_TO_COUNT = 3
_MOST_NUMBERS_IN_A_HEADER = 2
_NO_NUMBER = ("nan", "na", "none", "null")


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
