"""Tables from JSON: one object per line, a list of objects, an object of columns, or an object from names to rows."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from dvpf.data.formats.arrow import as_column, from_arrow
from dvpf.data.formats.images import is_image_name
from dvpf.data.formats.text import read_text
from dvpf.data.formats.vectors import column_key
from dvpf.data.table import Table
from dvpf.errors import DvpfError

Record = dict[str, object]  # one row, by column
_KEY = "Unnamed: 0"


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], int | float)


def _is_vectors(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and _is_vector(value[0])


def _from_columns(columns: dict[str, dict[str, object]]) -> list[Record]:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    return [{_KEY: key, **{name: column.get(key) for name, column in columns.items()}} for key in keys]


def _from_object(whole: dict[str, Any], column: str | None, label_name: str | None) -> list[Record] | None:
    """None if the object is a single record."""
    values = list(whole.values())
    names_x = any(column_key(key) in ("embedding", column_key(column or "embedding")) for key in whole)
    if whole.keys() >= {"columns", "data"} and isinstance(whole["data"], list):  # pandas' orient="split"
        index = whole.get("index", range(len(whole["data"])))
        return [
            {_KEY: key, **dict(zip(map(str, whole["columns"]), row, strict=True))}
            for key, row in zip(index, whole["data"], strict=True)
        ]
    if all(isinstance(value, dict) for value in values):
        is_by_column = (
            names_x
            or label_name in whole
            or all(len({type(cell) for cell in value.values()}) == 1 and len(value) > len(whole) for value in values)
        )
        return _from_columns(whole) if is_by_column else [{_KEY: key, **value} for key, value in whole.items()]
    are_lists = all(isinstance(value, list) for value in values)
    has_mixed_lists = are_lists and any(map(_is_vectors, values)) and (names_x or not all(map(_is_vectors, values)))
    if are_lists and (label_name or has_mixed_lists):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if label_name and not any(isinstance(value, list | dict) for value in values):
        return [{_KEY: key, label_name: value} for key, value in whole.items()]
    if are_lists and not names_x:  # a person may have several vectors
        name = "file" if is_image_name(next(iter(whole))) else "identity"
        return [
            {name: key, "embedding": vector}
            for key, value in whole.items()
            for vector in (value if _is_vectors(value) else [value])
        ]
    return None


def _from_whole(path: Path, whole: Any, column: str | None, label_name: str | None) -> list[Any]:
    if isinstance(whole, dict) and whole:
        try:
            return _from_object(whole, column, label_name) or [whole]
        except (ValueError, TypeError) as error:
            raise DvpfError(
                f"{path} is valid JSON, but its columns differ in length. Give each one value per row."
            ) from error
    if not isinstance(whole, list):
        raise DvpfError(f'{path} is valid JSON but holds no table. Write rows like {{"embedding": [0.1, 0.2]}}.')
    return [row if isinstance(row, dict) else {label_name or "embedding": row} for row in whole]


def _from_lines(path: Path, text: str, label_name: str | None) -> tuple[list[Any], list[int]]:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#", "/")]
    is_one_value = bool(lines) and lines[0][1].strip() in ("{", "[")
    records = []
    for number, line in [(1, text)] if is_one_value else lines:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            line_number = number + getattr(error, "lineno", 1) - 1
            raise DvpfError(
                f"{path}, line {line_number}: not valid JSON ({getattr(error, 'msg', error)}). Mend that line."
            ) from error
        records.append(row if isinstance(row, dict) else {label_name or "embedding": row})
    return records, [number for number, _ in lines]


def read_json(path: Path, column: str | None, label_name: str | None = None) -> Table:
    text = read_text(path)
    whole = None
    lines = None
    with suppress(ValueError, RecursionError):  # then it is JSON Lines, or its fault is found below
        whole = json.loads(text)
    if whole is None:
        records, lines = _from_lines(path, text, label_name)
    else:
        records = _from_whole(path, whole, column, label_name)
    names = dict.fromkeys(name for record in records for name in record)
    try:
        table = pa.table({name: as_column([record.get(name) for record in records]) for name in names})
    except UnicodeError as error:
        raise DvpfError(f"{path} holds broken Unicode escapes ({error}). Export it again as UTF-8.") from error
    return from_arrow(str(path), table, column, lines=lines, labels_only=label_name is not None)
