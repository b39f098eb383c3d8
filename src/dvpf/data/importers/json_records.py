"""Unnest JSON into one flat record for each vector, however deep the vectors lie.

The fields of an object inside another become columns. The list that leads to the vectors gives a record for each of its
items, lists of the same length beside it give each record one value, and every other field is repeated.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dvpf.data.importers.choice import Choice, is_same_field, names_a_split, names_vectors
from dvpf.data.importers.json_values import first_filled, vector_width
from dvpf.data.importers.keys import is_file_name, key_column_name
from dvpf.errors import DvpfError, listing, warn

Record = dict[str, object]  # one row, by column
KEY = "Unnamed: 0"
_ITEMS_TO_PROBE = 8
_MOST_OTHER_FIELDS = 2  # of one width; among more, "Emb" is somebody's name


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
