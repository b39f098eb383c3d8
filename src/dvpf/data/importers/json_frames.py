"""JSON as pandas writes a frame, and an object from keys to labels."""

import re
from collections import Counter
from pathlib import Path

from dvpf.data.importers.choice import Choice, names_vectors, seems_transposed
from dvpf.data.importers.json_records import KEY, Record
from dvpf.data.importers.json_values import JsonObject, is_typed_array
from dvpf.data.importers.keys import numbers_coordinates
from dvpf.data.importers.vectors import numbered_columns
from dvpf.errors import DvpfError


def _from_columns(columns: dict[str, dict[str, object]]) -> list[Record]:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    return [{KEY: key, **{name: column.get(key) for name, column in columns.items()}} for key in keys]


def _numbers_are_columns(path: Path, whole: JsonObject, choice: Choice) -> bool:
    """JavaScript saves a typed array under each name just as pandas saves a column under each name."""
    names = list(whole)
    length = len(whole[names[0]])
    families = numbered_columns(names)
    stem = max(families, key=lambda stem: len(families[stem]), default=None)
    if stem is None or len(families[stem]) <= len(names) / 2:
        return False
    if numbers_coordinates(names) or seems_transposed(len(names), length) or choice.name == stem:
        return True
    numbers = [int(re.findall(r"\d+", name)[-1]) for name in families[stem]]
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))) or numbers[0] > (1 if stem else 0):
        return False
    if not stem and not (seems_transposed(length, len(names)) and length > len(names)):
        return length > len(names)
    raise DvpfError(
        f"{path}: rows and columns cannot be told apart. {names[0]!r} may be a row of {length:,} numbers, as "
        f"JavaScript saves a typed array, or a column, as pandas saves one. Give {choice.flag('rows')} or "
        f"{choice.flag('columns')}."
    )


def _is_by_column(path: Path, whole: JsonObject, choice: Choice, label_name: str | None) -> bool:
    columns = list(whole.values())
    if choice.endings & {"rows", "columns"}:
        return "columns" in choice.endings
    if label_name is None and sum(map(is_typed_array, columns)) == len(columns):
        return _numbers_are_columns(path, whole, choice)
    if label_name in whole or (label_name is None and sum(map(is_typed_array, columns)) > len(columns) / 2):
        return True
    if any(column.keys() != columns[0].keys() for column in columns):
        return False
    kinds = [Counter(type(cell) for cell in column.values() if cell is not None) for column in columns]
    are_uniform = all(len(kind) <= 1 or kind.keys() == {int, float} for kind in kinds)
    if any(map(names_vectors, columns[0])) and not any(map(names_vectors, whole)):
        return False
    is_named = bool(choice.among(list(whole))) or (len(whole) > 1 and any(map(names_vectors, whole)))
    has_lone_wrapper = len(whole) == 1 and label_name is None
    return is_named or (are_uniform and len(columns[0]) > len(whole) and not has_lone_wrapper)


def _nests(record: Record) -> bool:
    return any(isinstance(cell, list | dict) for cell in record.values())


def frame_records(path: Path, whole: JsonObject, choice: Choice, label_name: str | None) -> list[Record] | None:
    """None if the object has none of these forms."""
    values = list(whole.values())
    try:
        if whole.keys() >= {"columns", "data"} and isinstance(whole["data"], list):  # pandas' orient="split"
            index = whole.get("index", range(len(whole["data"])))
            return [
                {KEY: key, **dict(zip(map(str, whole["columns"]), row, strict=True))}
                for key, row in zip(index, whole["data"], strict=True)
            ]
        if label_name and all(isinstance(value, list) for value in values):
            return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    except (ValueError, TypeError) as error:
        raise DvpfError(
            f"{path} is valid JSON, but its columns differ in length. Give each one value per row."
        ) from error
    if label_name and not _nests(whole):
        return [{KEY: key, label_name: value} for key, value in whole.items()]
    if not all(isinstance(value, dict) for value in values):
        return None
    if _is_by_column(path, whole, choice, label_name):
        return _from_columns(whole)
    numbered = sum(map(len, numbered_columns(list(values[0])).values()))
    has_coordinates = numbered > len(values[0]) / 2 and not is_typed_array(values[0]) and not _nests(values[0])
    return [{KEY: key, **value} for key, value in whole.items()] if label_name or has_coordinates else None
