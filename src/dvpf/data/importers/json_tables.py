"""Tables from JSON and JSON Lines."""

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

from dvpf.data.importers.arrays import vector_table
from dvpf.data.importers.arrow import as_column, from_arrow
from dvpf.data.importers.packed import is_encoded
from dvpf.data.importers.text import MAX_NESTING, is_number, read_text
from dvpf.data.importers.vectors import Choice, is_printed_vector, numbered_columns, seems_transposed
from dvpf.data.names import (
    is_file_name,
    is_same_field,
    key_column_name,
    names_a_split,
    names_vectors,
    numbers_coordinates,
)
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, warn
from dvpf_gallery.limits import MAX_UNPACKED_BYTES

JsonObject = dict[str, Any]  # as parsed, before its form is known
_WIDTH_OF_TEXT = 16  # which is not parsed yet: more than a box or landmarks, less than any embedding
_CONTAINERS = {list, dict}
Record = dict[str, object]  # one row, by column
KEY = "Unnamed: 0"
_ITEMS_TO_PROBE = 8
_MOST_OTHER_FIELDS = 2  # of one width; among more, "Emb" is somebody's name
_BYTES_PER_CELL = 8


def too_deep(path: Path) -> DvpfError:
    return DvpfError(f"{path} has lists or objects nested more than {MAX_NESTING} deep. Export flatter records.")


def _is_numeric(value: object) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and is_number(value))


def is_typed_array(value: object) -> bool:
    """JavaScript saves a Float32Array as {"0": 0.1, "1": 0.2}, and a NaN in it as null."""
    if not isinstance(value, dict) or len(value) < 2 or "0" not in value:
        return False
    has_numbers = all(cell is None or _is_numeric(cell) for cell in value.values())
    return has_numbers and all(str(n) in value for n in range(len(value)))


def _is_buffer(value: dict[str, object]) -> bool:
    content = value.get("data")
    is_bytes = isinstance(content, list) and all(type(byte) is int and 0 <= byte < 256 for byte in content)
    return value.get("type") == "Buffer" and is_bytes


def _tensor_rows(value: JsonObject) -> list[Any] | None:
    """A tensor is saved as its shape and its numbers in one flat list."""
    shape = value.get("shape", value.get("dims"))
    numbers = value.get("data")
    if not (isinstance(shape, list) and isinstance(numbers, list) and vector_width(numbers)):
        return None
    if not all(type(size) is int and size > 0 for size in shape) or math.prod(shape) != len(numbers):
        return None
    width = next((size for size in reversed(shape) if size > 1), 1)
    return [numbers[start : start + width] for start in range(0, len(numbers), width)]


def unwrapped(value: Any, path: Path, depth: int = 0) -> Any:
    """With typed arrays as lists, Node's buffers as bytes, and MongoDB's {"$oid": "…"} as the value inside."""
    if type(value) not in _CONTAINERS:
        return value
    if depth >= MAX_NESTING:
        raise too_deep(path)
    if isinstance(value, list):
        is_flat = _CONTAINERS.isdisjoint(map(type, value))
        return value if is_flat else [unwrapped(item, path, depth + 1) for item in value]
    if is_typed_array(value):
        return [value[str(n)] for n in range(len(value))]
    if _is_buffer(value):
        return bytes(value["data"])
    inner = {key: unwrapped(item, path, depth + 1) for key, item in value.items()}
    if rows := _tensor_rows(inner):
        return {**{key: item for key, item in inner.items() if key not in ("shape", "dims")}, "data": rows}
    return next(iter(inner.values())) if len(inner) == 1 and next(iter(inner)).startswith("$") else inner


def vector_width(value: object) -> int:
    """0 for anything but one vector."""
    if isinstance(value, list):
        return len(value) if _is_numeric(first_filled(value)) else 0
    is_text = isinstance(value, str) and (is_printed_vector(value) or (len(value) >= 64 and is_encoded(value)))
    return _WIDTH_OF_TEXT if is_text or isinstance(value, bytes) else 0


def first_filled(values: list[Any]) -> Any:
    return next((value for value in values if value not in (None, [], {})), None)


@dataclass(frozen=True, order=True)
class _Promise:
    """How surely a field leads to the vectors, and not to a box or landmarks. The greatest is followed."""

    is_chosen: bool = False
    has_usual_name: bool = False
    width: int = 0


def _is_plural(value: object) -> bool:
    """A list of vectors, of records or of further lists."""
    first = first_filled(value) if isinstance(value, list) else None
    return isinstance(first, list | dict) or vector_width(first) > 0


def flattened(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for name, value in record.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def short_names(paths: list[str], vectors: list[str]) -> list[str]:
    """The shortest end of each path that tells it from the others. `vector.face` keeps the word that marks it."""
    ends = {path: [".".join(path.split(".")[n:]) for n in range(path.count("."), -1, -1)] for path in paths}
    counts = Counter(end for path in paths for end in ends[path])
    if not any(names_vectors(ends[path][0]) for path in vectors):
        for path in filter(names_vectors, vectors):
            ends[path] = list(filter(names_vectors, ends[path]))
    return [next((end for end in ends[path] if counts[end] == 1), path) for path in paths]


@dataclass
class Unnesting:
    path: Path
    choice: Choice
    _followed: set[str] = field(default_factory=set)
    _left_out: set[str] = field(default_factory=set)

    def records(self, items: list[Record], *, is_whole_file: bool = False) -> list[Record]:
        """`is_whole_file` says that the one item is the file's outermost object, and no record in a list."""
        if is_whole_file:
            items = self._keyed(items[0]) or [self._with_keys_as_records(items[0])]
        records = [record for item in items for record in self._unnest(item, is_whole_file)]
        kept = [record for record in records if not any(record.get(name) == [] for name in self._followed)]
        if len(kept) < len(records):
            warn(f"{self.path}: {len(records) - len(kept):,} records are left out, because they list no vector.")
        if self._left_out:
            warn(f"{self.path}: {listing(sorted(self._left_out))} are left out. They have not one value for each row.")
        return kept

    def _promise(self, name: str, value: Any) -> _Promise:
        if width := vector_width(value):
            return _Promise(
                bool(self.choice.name and is_same_field(name, self.choice.name)), names_vectors(name), width
            )
        if isinstance(value, dict):
            return max((self._promise(f"{name}.{key}", inner) for key, inner in value.items()), default=_Promise())
        items = [item for item in value if item][:_ITEMS_TO_PROBE] if _is_plural(value) else []
        return max((self._promise(name, item) for item in items), default=_Promise())

    def _is_keyed(self, whole: Record) -> bool:
        """Whether the keys name people or files, each with its vectors, and not the fields of one record."""
        filled = {key: value for key, value in whole.items() if value}
        promises = [self._promise("", value) for value in filled.values()]
        if not promises or not all(promise.width for promise in promises):
            return False
        usual = [key for key in filled if (key == "data" or names_vectors(key)) and not is_file_name(key)]
        if usual and len(filled) - len(usual) <= _MOST_OTHER_FIELDS:
            return False
        if self.choice.name and (self.choice.among(list(filled)) or self.choice.name.split(".")[0] in filled):
            return False
        if len(filled) == 1:  # a wrapper, unless the vectors follow at once
            [value] = filled.values()
            return not isinstance(first_filled(value) if isinstance(value, list) else value, dict)
        lengths = {len(value) if isinstance(value, list) else None for value in filled.values()}
        are_parallel = len(lengths) == 1 and len(set(map(_is_plural, filled.values()))) > 1
        commonest = Counter(promise.width for promise in promises).most_common(1)[0][1]
        return not are_parallel and commonest > len(promises) / 2

    def _keyed(self, whole: Record) -> list[Record] | None:
        if not self._is_keyed(whole):
            return None
        if len(whole) > 1 and all(map(names_a_split, whole)):
            raise DvpfError(
                f"{self.path} holds several splits: {listing(whole)}. Name one and its vectors, as in "
                f"--column {next(iter(whole))}.embedding."
            )
        key = key_column_name(next(iter(whole)))
        records: list[Record] = []
        for name, value in whole.items():
            for item in value if isinstance(value, list) and _is_plural(value) else [value]:
                records.append({KEY: name, **item} if isinstance(item, dict) else {key: name, "embedding": item})
        return records

    def _with_keys_as_records(self, whole: Record) -> Record:
        changed = dict(whole)
        for name, value in whole.items():
            is_named_vector = names_vectors(name) and isinstance(value, dict) and len(value) == 1
            if isinstance(value, dict) and not is_named_vector:
                changed[name] = self._keyed(value) or self._with_keys_as_records(value)
        return changed

    def _list_to_follow(self, record: Record) -> str | None:
        plural = {name: self._promise(name, value) for name, value in record.items() if _is_plural(value)}
        if not plural:
            return None
        best = max(plural, key=plural.__getitem__)
        count = len(record[best])  # type: ignore[arg-type]
        # Numbers as many as the list's items are ids or classes, and no vector.
        single = [self._promise(name, value) for name, value in record.items() if vector_width(value) not in (0, count)]
        return best if all(promise < plural[best] for promise in single) else None

    def _unnest(self, item: Record, is_outermost: bool = False) -> Iterator[Record]:
        record = flattened(item)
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
                raise DvpfError(
                    f"{self.path} is valid JSON, but its columns differ in length: {followed!r} has {count:,} values "
                    f"and {name!r} {len(value):,}. Give each one value per row."
                )
            self._left_out.add(name)
        repeated = {name: value for name, value in record.items() if name not in lists}
        for n in range(count):
            yield from self._unnest(repeated | {name: value[n] for name, value in parallel.items()})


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


def read_json_table(path: Path, column: str | None, label_name: str | None = None) -> Table:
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
