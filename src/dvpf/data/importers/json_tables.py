"""Tables from JSON and JSON Lines."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dvpf.data.importers.arrays import vector_table
from dvpf.data.importers.arrow import as_column, from_arrow
from dvpf.data.importers.choice import Choice
from dvpf.data.importers.json_frames import frame_records
from dvpf.data.importers.json_records import Record, Unnesting, flattened, short_names
from dvpf.data.importers.json_values import first_filled, too_deep, unwrapped, vector_width
from dvpf.data.importers.keys import key_column_name
from dvpf.data.importers.text import is_number, read_text
from dvpf.data.limits import MAX_UNPACKED_BYTES
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_BYTES_PER_CELL = 8


def _parse_lines(path: Path, text: str) -> tuple[list[Any], list[int]]:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#", "/")]
    if lines and lines[0][1].strip() in ("{", "["):  # one value, laid out over many lines
        lines = [(lines[0][0], "\n".join(text.split("\n")[lines[0][0] - 1 :]))]
    values = []
    for number, line in lines:
        try:
            values.append(json.loads(line))
        except RecursionError as error:
            raise too_deep(path) from error
        except ValueError as error:
            line_number = number + getattr(error, "lineno", 1) - 1
            raise DvpfError(
                f"{path}, line {line_number}: not valid JSON ({getattr(error, 'msg', error)}). Mend that line."
            ) from error
    return values, [number for number, _ in lines]


def _as_record(item: Any, label_name: str | None) -> Record:
    if isinstance(item, dict):
        return item
    if label_name or not isinstance(item, list) or len(item) < 2:
        return {label_name or "embedding": item}
    key, *rest = item
    # A name and then its vectors, as in the entries of a JavaScript Map, or a name and then its numbers.
    if isinstance(key, str | int) and len(rest) == 1 and isinstance(rest[0], list | dict):
        return {key_column_name(str(key)): key, **_as_record(rest[0], None)}
    if isinstance(key, str) and not is_number(key) and type(rest[0]) in (int, float):
        return {key_column_name(key): key, "embedding": rest}
    return {"embedding": item}


def _has_a_name_each(items: list[Any]) -> bool:
    """As in [{"ash": [0.1, 0.2]}, {"birch": [0.3, 0.4]}]."""
    are_pairs = all(isinstance(item, dict) and len(item) == 1 for item in items)
    return are_pairs and len({name for item in items for name in item}) > 2


def _records(path: Path, whole: Any, choice: Choice, label_name: str | None) -> list[Record]:
    unnesting = Unnesting(path, choice)
    if isinstance(whole, dict) and whole:
        items = frame_records(path, whole, choice, label_name)
        if items is None:
            return unnesting.records([_as_record(unwrapped(whole, path), None)], is_whole_file=True)
        whole = [{name: unwrapped(cell, path, 2) for name, cell in item.items()} for item in items]
    elif isinstance(whole, list):
        whole = unwrapped(whole, path)
    else:
        raise DvpfError(f'{path} is valid JSON but holds no table. Write rows like {{"embedding": [0.1, 0.2]}}.')
    if not label_name and _has_a_name_each(whole):
        return [record for item in whole for record in unnesting.records([item], is_whole_file=True)]
    items = [_as_record(item, label_name) for item in whole]
    return [flattened(item) for item in items] if label_name else unnesting.records(items)


def _to_arrow(path: Path, records: list[Record]) -> pa.Table:
    paths = list(dict.fromkeys(name for record in records for name in record))
    # What is repeated for each vector, or missing from most records, takes more room than it did in the file.
    text = sum(len(cell) for record in records for cell in record.values() if isinstance(cell, str | bytes))
    if text + _BYTES_PER_CELL * len(paths) * len(records) > MAX_UNPACKED_BYTES:
        raise DvpfError(f"{path} makes a table of over {MAX_UNPACKED_BYTES:,} bytes. Leave out the large fields.")
    columns = {name: [record.get(name) for record in records] for name in paths}
    vectors = [name for name, cells in columns.items() if vector_width(first_filled(cells))]
    try:
        return pa.table(list(map(as_column, columns.values())), short_names(paths, vectors))
    except UnicodeError as error:
        raise DvpfError(f"{path} holds broken Unicode escapes ({error}). Export it again as UTF-8.") from error


def read_json(path: Path, column: str | None, label_name: str | None = None) -> Table:
    text = read_text(path)
    whole = None
    lines: list[int] = []
    with suppress(ValueError, RecursionError):  # then it is JSON Lines, or its fault is found below
        whole = json.loads(text)
    if whole is None:
        values, lines = _parse_lines(path, text)
        whole = values[0] if len(values) == 1 else values
    choice = Choice.of(column)
    records = _records(path, whole, choice, label_name)
    has_lines = len(lines) == len(records) > 1
    table = from_arrow(
        str(path), _to_arrow(path, records), column, lines=lines if has_lines else None, labels_only=bool(label_name)
    )
    if label_name or not isinstance(whole, list) or not all(isinstance(row, list) for row in whole) or table.columns:
        return table
    matrix = table.load()  # bare rows of numbers may have an id among them, as a CSV may
    return replace(vector_table(str(path), matrix.shape, lambda a, b: matrix[a:b], choice), lines=table.lines)
