"""JSON and JSON Lines, unnested into one row for each vector, however deep the vectors lie.

The fields of an object inside another become columns. The list that leads to the vectors gives a row for each of its
items, lists of the same length beside it give each row one value, and every other field is repeated.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dvpf.data import names
from dvpf.data.importers.arrays import vector_table
from dvpf.data.importers.arrow import as_column, from_arrow
from dvpf.data.importers.packed import is_encoded
from dvpf.data.importers.text import MAX_NESTING, check_size, is_number, read_text
from dvpf.data.importers.vectors import is_printed_vector, numbered_columns, seems_transposed
from dvpf.data.names import Choice, names_vectors
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, refusing, warn

_WIDTH_OF_TEXT = 16  # which is not parsed yet: more than a box or landmarks, less than any embedding
_CONTAINERS = {list, dict}
Record = dict[str, Any]  # one row by column, or any parsed object
_KEY = "Unnamed: 0"
_ITEMS_TO_PROBE = 8
_MOST_OTHER_FIELDS = 2  # of one width; among more, "Emb" is somebody's name
_BYTES_PER_CELL = 8
_UNEVEN = "is valid JSON, but its columns differ in length"


def _too_deep(path: Path) -> DvpfError:
    return DvpfError(f"{path} has lists or objects nested more than {MAX_NESTING} deep. Export flatter records.")


def _is_numeric(value: object) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and is_number(value))


def _is_typed_array(value: object) -> bool:
    """Whether it is a Float32Array as JavaScript saves one: {"0": 0.1, "1": 0.2}, with null for NaN."""
    if not isinstance(value, dict) or len(value) < 2 or "0" not in value:
        return False
    has_numbers = all(cell is None or _is_numeric(cell) for cell in value.values())
    return has_numbers and all(str(n) in value for n in range(len(value)))


def _tensor_rows(value: Record) -> list[Any] | None:
    """Return the rows of a tensor that was saved as its shape and its numbers in one flat list, or None."""
    shape = value.get("shape", value.get("dims"))
    numbers = value.get("data")
    if not (isinstance(shape, list) and isinstance(numbers, list) and _vector_width(numbers)):
        return None
    if not all(type(size) is int and size > 0 for size in shape) or math.prod(shape) != len(numbers):
        return None
    width = next((size for size in reversed(shape) if size > 1), 1)
    return [numbers[start : start + width] for start in range(0, len(numbers), width)]


def _unwrapped(value: Any, path: Path, depth: int = 0) -> Any:
    """Turn typed arrays into lists, Node's buffers into bytes, and MongoDB's {"$oid": "…"} into its value."""
    if type(value) not in _CONTAINERS:
        return value
    if depth >= MAX_NESTING:
        raise _too_deep(path)
    if isinstance(value, list):
        is_flat = _CONTAINERS.isdisjoint(map(type, value))
        return value if is_flat else [_unwrapped(item, path, depth + 1) for item in value]
    if _is_typed_array(value):
        return [value[str(n)] for n in range(len(value))]
    is_buffer = value.get("type") == "Buffer" and isinstance(value.get("data"), list)
    if is_buffer and all(type(byte) is int and 0 <= byte < 256 for byte in value["data"]):
        return bytes(value["data"])
    inner = {key: _unwrapped(item, path, depth + 1) for key, item in value.items()}
    if rows := _tensor_rows(inner):
        return {**{key: item for key, item in inner.items() if key not in ("shape", "dims")}, "data": rows}
    return next(iter(inner.values())) if len(inner) == 1 and next(iter(inner)).startswith("$") else inner


def _vector_width(value: object) -> int:
    """Return the width of one vector, or 0 for anything else."""
    if isinstance(value, list):
        return len(value) if _is_numeric(_first_filled(value)) else 0
    is_text = isinstance(value, str) and (is_printed_vector(value) or (len(value) >= 64 and is_encoded(value)))
    return _WIDTH_OF_TEXT if is_text or isinstance(value, bytes) else 0


def _first_filled(values: list[Any]) -> Any:
    return next((value for value in values if value not in (None, [], {})), None)


@dataclass(frozen=True, order=True)
class _Evidence:
    """How surely a field leads to the vectors, and not to a box or landmarks. The greatest is followed."""

    is_chosen: bool = False
    has_usual_name: bool = False
    width: int = 0


def _is_plural(value: object) -> bool:
    """Whether it is a list of vectors, of records or of further lists."""
    first = _first_filled(value) if isinstance(value, list) else None
    return isinstance(first, list | dict) or _vector_width(first) > 0


def _flattened(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for name, value in record.items():
        flat |= _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _short_names(paths: list[str], vectors: list[str]) -> list[str]:
    """Return the shortest end of each path that tells it from the others. `vector.face` keeps its telling word."""
    ends = {path: [".".join(path.split(".")[n:]) for n in range(path.count("."), -1, -1)] for path in paths}
    counts = Counter(end for path in paths for end in ends[path])
    if not any(names_vectors(ends[path][0]) for path in vectors):
        for path in filter(names_vectors, vectors):
            ends[path] = list(filter(names_vectors, ends[path]))
    return [next((end for end in ends[path] if counts[end] == 1), path) for path in paths]


@dataclass
class _Unnester:
    path: Path
    choice: Choice
    _followed: set[str] = field(default_factory=set)
    _left_out: set[str] = field(default_factory=set)

    def records(self, items: list[Record], *, is_whole_file: bool = False) -> list[Record]:
        """Return a record for each vector. With `is_whole_file`, the one item is the file's outermost object."""
        if is_whole_file:
            items = self._keyed(items[0]) or [self._with_keys_as_records(items[0])]
        records = [record for item in items for record in self._unnest(item, is_whole_file)]
        kept = [record for record in records if not any(record.get(name) == [] for name in self._followed)]
        if len(kept) < len(records):
            warn(f"{self.path}: {len(records) - len(kept):,} records are left out, because they list no vector.")
        if self._left_out:
            warn(f"{self.path}: {listing(sorted(self._left_out))} are left out. They have not one value for each row.")
        return kept

    def _evidence(self, name: str, value: Any) -> _Evidence:
        if width := _vector_width(value):
            is_chosen = bool(self.choice.name and names.is_same_field(name, self.choice.name))
            return _Evidence(is_chosen, names_vectors(name), width)
        if isinstance(value, dict):
            return max((self._evidence(f"{name}.{key}", inner) for key, inner in value.items()), default=_Evidence())
        items = [item for item in value if item][:_ITEMS_TO_PROBE] if _is_plural(value) else []
        return max((self._evidence(name, item) for item in items), default=_Evidence())

    def _is_keyed(self, whole: Record) -> bool:
        """Whether the keys name people or files, each with its vectors, and not the fields of one record."""
        filled = {key: value for key, value in whole.items() if value}
        evidence = [self._evidence("", value) for value in filled.values()]
        if not evidence or not all(found.width for found in evidence):
            return False
        usual = [key for key in filled if (key == "data" or names_vectors(key)) and not names.is_file_name(key)]
        if usual and len(filled) - len(usual) <= _MOST_OTHER_FIELDS:
            return False
        if self.choice.name and (self.choice.among(list(filled)) or self.choice.name.split(".")[0] in filled):
            return False
        if len(filled) == 1:  # a wrapper, unless the vectors follow at once
            [value] = filled.values()
            return not isinstance(_first_filled(value) if isinstance(value, list) else value, dict)
        lengths = {len(value) if isinstance(value, list) else None for value in filled.values()}
        are_parallel = len(lengths) == 1 and len(set(map(_is_plural, filled.values()))) > 1
        commonest = Counter(found.width for found in evidence).most_common(1)[0][1]
        return not are_parallel and commonest > len(evidence) / 2

    def _keyed(self, whole: Record) -> list[Record] | None:
        """Return the records of an object from names to vectors, or None for any other object."""
        if not self._is_keyed(whole):
            return None
        if len(whole) > 1 and all(map(names.names_a_split, whole)):
            remedy = f"Name one and its vectors, as in --column {next(iter(whole))}.embedding."
            raise DvpfError(f"{self.path} holds several splits: {listing(whole)}. {remedy}")
        key = names.key_column_name(next(iter(whole)))
        records: list[Record] = []
        for name, value in whole.items():
            for item in value if isinstance(value, list) and _is_plural(value) else [value]:
                records.append({_KEY: name, **item} if isinstance(item, dict) else {key: name, "embedding": item})
        return records

    def _with_keys_as_records(self, whole: Record) -> Record:
        changed = dict(whole)
        for name, value in whole.items():
            is_named_vector = names_vectors(name) and isinstance(value, dict) and len(value) == 1
            if isinstance(value, dict) and not is_named_vector:
                changed[name] = self._keyed(value) or self._with_keys_as_records(value)
        return changed

    def _list_to_follow(self, record: Record) -> str | None:
        """Return the list that leads to the vectors, or None if the record holds its own."""
        plural = {name: self._evidence(name, value) for name, value in record.items() if _is_plural(value)}
        if not plural:
            return None
        best = max(plural, key=plural.__getitem__)
        count = len(record[best])  # a list of just so many numbers holds ids or classes, and is no vector
        single = [name for name, value in record.items() if _vector_width(value) not in (0, count)]
        return best if all(self._evidence(name, record[name]) < plural[best] for name in single) else None

    def _unnest(self, item: Record, is_outermost: bool = False) -> Iterator[Record]:
        record = _flattened(item)
        if (followed := self._list_to_follow(record)) is None:
            yield record
            return
        self._followed.add(followed)
        lists = {name: value for name, value in record.items() if isinstance(value, list)}
        count = len(lists[followed])
        parallel = {name: value for name, value in lists.items() if len(value) == count}
        for name, value in lists.items():
            lists_fields = all(isinstance(cell, str) and cell in record for cell in value)
            if name in parallel or lists_fields:
                continue
            if is_outermost and count / 2 < len(value) < count * 2 and count > 2:
                lengths = f"{followed!r} has {count:,} values and {name!r} {len(value):,}"
                raise DvpfError(f"{self.path} {_UNEVEN}: {lengths}. Give each one value per row.")
            self._left_out.add(name)
        repeated = {name: value for name, value in record.items() if name not in lists}
        for n in range(count):
            yield from self._unnest(repeated | {name: value[n] for name, value in parallel.items()})


def _numbers_are_columns(path: Path, whole: Record, choice: Choice) -> bool:
    """Whether the objects of numbers are pandas' columns, and not JavaScript's typed arrays, which look alike."""
    keys = list(whole)
    length = len(whole[keys[0]])
    families = numbered_columns(keys)
    stem = max(families, key=lambda stem: len(families[stem]), default=None)
    if stem is None or len(families[stem]) <= len(keys) / 2:
        return False
    if names.are_coordinate_names(keys) or seems_transposed(len(keys), length) or choice.name == stem:
        return True
    numbers = [int(re.findall(r"\d+", key)[-1]) for key in families[stem]]
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))) or numbers[0] > (1 if stem else 0):
        return False
    if not stem and not (seems_transposed(length, len(keys)) and length > len(keys)):
        return length > len(keys)
    raise DvpfError(
        f"{path}: rows and columns cannot be told apart. {keys[0]!r} may be a row of {length:,} numbers, as "
        f"JavaScript saves a typed array, or a column, as pandas saves one. Give {choice.flag('rows')} or "
        f"{choice.flag('columns')}."
    )


def _is_by_column(path: Path, whole: Record, choice: Choice) -> bool:
    """Whether an object of objects holds a column under each key, and not a row."""
    columns = list(whole.values())
    if choice.endings & {"rows", "columns"}:
        return "columns" in choice.endings
    typed_arrays = 0 if choice.label_name else sum(map(_is_typed_array, columns))
    if typed_arrays == len(columns):
        return _numbers_are_columns(path, whole, choice)
    if choice.label_name in whole or typed_arrays > len(columns) / 2:
        return True
    if any(column.keys() != columns[0].keys() for column in columns):
        return False
    kinds = [{type(cell) for cell in column.values() if cell is not None} for column in columns]
    are_uniform = all(len(kind) <= 1 or kind == {int, float} for kind in kinds)
    if any(map(names_vectors, columns[0])) and not any(map(names_vectors, whole)):
        return False
    is_named = bool(choice.among(list(whole))) or (len(whole) > 1 and any(map(names_vectors, whole)))
    has_lone_wrapper = len(whole) == 1 and not choice.label_name
    return is_named or (are_uniform and len(columns[0]) > len(whole) and not has_lone_wrapper)


def _nests(record: Record) -> bool:
    return any(isinstance(cell, list | dict) for cell in record.values())


def _frame_records(path: Path, whole: Record, choice: Choice) -> list[Record] | None:
    """Return the records of a frame as pandas writes it, or of an object from keys to labels, or else None."""
    values = list(whole.values())
    try:
        if whole.keys() >= {"columns", "data"} and isinstance(whole["data"], list):  # pandas' orient="split"
            rows = zip(whole.get("index", range(len(whole["data"]))), whole["data"], strict=True)
            return [{_KEY: key, **dict(zip(map(str, whole["columns"]), row, strict=True))} for key, row in rows]
        if choice.label_name and all(isinstance(value, list) for value in values):
            return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    except (ValueError, TypeError) as error:
        raise DvpfError(f"{path} {_UNEVEN}. Give each one value per row.") from error
    if choice.label_name and not _nests(whole):
        return [{_KEY: key, choice.label_name: value} for key, value in whole.items()]
    if not all(isinstance(value, dict) for value in values):
        return None
    if _is_by_column(path, whole, choice):
        keys = dict.fromkeys(key for column in values for key in column)
        return [{_KEY: key, **{name: column.get(key) for name, column in whole.items()}} for key in keys]
    numbered = sum(map(len, numbered_columns(list(values[0])).values()))
    has_coordinates = numbered > len(values[0]) / 2 and not _is_typed_array(values[0]) and not _nests(values[0])
    return [{_KEY: key, **value} for key, value in whole.items()] if choice.label_name or has_coordinates else None


def _parse(path: Path) -> tuple[Any, list[int]]:
    """Return the file's one value or, for JSON Lines, the list of its values with their line numbers."""
    text = read_text(path)
    with suppress(ValueError, RecursionError):  # then it is JSON Lines, or its fault is found below
        return json.loads(text), []
    lines = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#", "/")}
    if lines and lines[start := min(lines)].strip() in ("{", "["):  # one value, laid out over many lines
        lines = {start: text.split("\n", start - 1)[-1]}
    values = []
    for number, line in lines.items():
        try:
            values.append(json.loads(line))
        except RecursionError as error:
            raise _too_deep(path) from error
        except ValueError as error:
            where = f"{path}, line {number + getattr(error, 'lineno', 1) - 1}"
            raise DvpfError(f"{where}: not valid JSON ({getattr(error, 'msg', error)}). Mend that line.") from error
    return values[0] if len(values) == 1 else values, list(lines)


def _as_record(item: Any, label_name: str | None) -> Record:
    if isinstance(item, dict):
        return item
    if label_name or not isinstance(item, list) or len(item) < 2:
        return {label_name or "embedding": item}
    key, *rest = item
    # A name and then its vectors, as in the entries of a JavaScript Map, or a name and then its numbers.
    if isinstance(key, str | int) and len(rest) == 1 and isinstance(rest[0], list | dict):
        return {names.key_column_name(str(key)): key, **_as_record(rest[0], None)}
    if isinstance(key, str) and not is_number(key) and type(rest[0]) in (int, float):
        return {names.key_column_name(key): key, "embedding": rest}
    return {"embedding": item}


def _has_a_name_each(items: list[Any]) -> bool:
    """Whether the items are like [{"ash": [0.1, 0.2]}, {"birch": [0.3, 0.4]}]."""
    are_pairs = all(isinstance(item, dict) and len(item) == 1 for item in items)
    return are_pairs and len({name for item in items for name in item}) > 2


def _records(path: Path, whole: Any, choice: Choice) -> list[Record]:
    unnester = _Unnester(path, choice)
    if isinstance(whole, dict) and whole:
        if (items := _frame_records(path, whole, choice)) is None:
            return unnester.records([_as_record(_unwrapped(whole, path), None)], is_whole_file=True)
        whole = [{name: _unwrapped(cell, path, 2) for name, cell in item.items()} for item in items]
    elif isinstance(whole, list):
        whole = _unwrapped(whole, path)
    else:
        raise DvpfError(f'{path} is valid JSON but holds no table. Write rows like {{"embedding": [0.1, 0.2]}}.')
    if choice.label_name:
        return [_flattened(_as_record(item, choice.label_name)) for item in whole]
    if _has_a_name_each(whole):
        return [record for item in whole for record in unnester.records([item], is_whole_file=True)]
    return unnester.records([_as_record(item, None) for item in whole])


def _to_arrow(path: Path, records: list[Record]) -> pa.Table:
    paths = list(dict.fromkeys(name for record in records for name in record))
    # What is repeated for each vector, or missing from most records, takes more room than it did in the file.
    text = sum(len(cell) for record in records for cell in record.values() if isinstance(cell, str | bytes))
    check_size(path, text + _BYTES_PER_CELL * len(paths) * len(records), "Leave out the large fields.")
    columns = {name: [record.get(name) for record in records] for name in paths}
    vectors = [name for name, cells in columns.items() if _vector_width(_first_filled(cells))]
    with refusing(f"{path} holds broken Unicode escapes", "Export it again as UTF-8.", UnicodeError):
        return pa.table(list(map(as_column, columns.values())), _short_names(paths, vectors))


def read_json_table(path: Path, choice: Choice) -> Table:
    whole, lines = _parse(path)
    records = _records(path, whole, choice)
    table = from_arrow(str(path), _to_arrow(path, records), choice, lines if len(lines) == len(records) > 1 else None)
    are_bare_rows = isinstance(whole, list) and all(isinstance(row, list) for row in whole) and not table.columns
    if choice.label_name or not are_bare_rows:
        return table
    matrix = table.load()  # bare rows of numbers may have an id among them, as a CSV may
    return replace(vector_table(str(path), matrix.shape, lambda rows: matrix[rows], choice), lines=table.lines)
