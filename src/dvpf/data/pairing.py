"""Pair raw rows with their releases by a key. Never by position: a wrong pairing looks like perfect privacy."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from dvpf.data.labels import plain_text
from dvpf.data.names import names_a_key
from dvpf.data.table import Table, fingerprints_of
from dvpf.errors import DvpfError, listing

_IN_ORDER = (
    "Make the keys unique over all the files, or give one --released for each set of raw rows, in this order: "
    "--data or each --attack-data, --test-data, --verification, --second-data, --unlabelled."
)


def _keys(table: Table, key: str) -> list[str]:
    """Return the keys as text, so that 7, 7.0, "7" and "007" are one key, however each file was written."""
    keys = [plain_text(value) for value in table.column(key).to_pylist()]
    if "" in keys:
        raise DvpfError(f"{table.place(keys.index(''))} has no {key!r}, so it cannot be paired. Fill it in.")
    return [text.lstrip("0") or "0" if text.isdecimal() else text for text in keys]


def _pair_alike(raw: Table, released: Sequence[Table], names: Sequence[str]) -> bool:
    """Whether the columns go together in the released rows as in the raw ones, so that any of them would do."""
    known, *others = (
        set(zip(*(map(plain_text, table.column(name).to_pylist()) for name in names), strict=True))
        for table in (raw, *released)
    )
    return known <= set().union(*others)


def _shared_key(raw: Table, released: Sequence[Table]) -> str:
    shared = [
        name
        for name, column in raw.columns.items()
        if not pa.types.is_nested(column.type) and all(table.find(name) for table in released)
    ]
    named = [name for name in shared if name == raw.file_column or names_a_key(name)]
    unique = [name for name in shared if len(raw.column(name).unique()) == len(raw)]
    found = [name for name in named if name in unique] or unique or named
    if len(found) > 1 and not _pair_alike(raw, released, found):
        raise DvpfError(f"Any of {listing(found)} could pair {raw.name} with its releases. Choose one with --key.")
    if not found:
        raise DvpfError(
            f"{raw.name} and {listing(table.name for table in released)} share no column that names each row. Give "
            "them one, such as 'id', and name it with --key."
        )
    return found[0]


def _rows_by_key(table: Table, key: str, start: int) -> dict[str, int]:
    keys = _keys(table, key)
    repeated, count = Counter(keys).most_common(1)[0]
    if count > 1:
        raise DvpfError(f"{table.name} has {count} rows with {key} {repeated!r}. Keep one release of each row.")
    return {text: start + row for row, text in enumerate(keys)}


def _positions(table: Table, key: str, rows_by_key: dict[str, int]) -> np.ndarray | None:
    if table.find(key) is None:
        return None
    keys = _keys(table, key)
    positions = np.array([rows_by_key.get(text, -1) for text in keys])
    absent = np.flatnonzero(positions < 0)
    if len(absent) == len(table):
        return None
    if len(absent):
        raise DvpfError(
            f"--released has no row with {key} {keys[absent[0]]!r} ({table.place(int(absent[0]))}), and lacks "
            f"{len(absent):,} of that table's rows in all. Release them too, or drop them from the raw rows."
        )
    return positions


def _refuse_shared_releases(table_positions: Iterable[tuple[Table, np.ndarray]], key: str) -> None:
    """Refuse two different rows with one release. The same row may be in several tables."""
    owners: dict[int, tuple[int, Table, int]] = {}
    for table, positions in table_positions:
        fingerprints = fingerprints_of(table)
        for row, (position, fingerprint) in enumerate(zip(positions.tolist(), fingerprints.tolist(), strict=True)):
            first, other, other_row = owners.setdefault(position, (fingerprint, table, row))
            if first != fingerprint:
                places = f"{other.place(other_row)} and {table.place(row)}"
                remedy = "Pair them by a column that names each row, with --key." if other is table else _IN_ORDER
                raise DvpfError(f"{places} differ but have one {key!r}. {remedy}")


def pair_rows(raw: Sequence[Table], released: Sequence[Table], key: str | None) -> list[np.ndarray | None]:
    """Return, for each raw table, where its rows are among all the released rows, or None if none of them is."""
    key = key or _shared_key(raw[0], released)
    raw[0].column(key)
    starts = np.cumsum([0, *map(len, released)]).tolist()
    indexes = [_rows_by_key(table, key, start) for table, start in zip(released, starts, strict=False)]
    pooled = {text: row for index in indexes for text, row in index.items()}
    if len(pooled) == starts[-1]:
        paired = [_positions(table, key, pooled) for table in raw]
    elif len(released) == len(raw):  # each file numbers its own rows
        paired = [_positions(table, key, index) for table, index in zip(raw, indexes, strict=True)]
    else:
        raise DvpfError(f"The --released files have values of {key!r} in common. {_IN_ORDER}")
    found = [(table, positions) for table, positions in zip(raw, paired, strict=True) if positions is not None]
    used = np.concatenate([np.empty(0, int), *(positions for _, positions in found)])
    for table, start in zip(released, starts, strict=False):
        if not ((used >= start) & (used < start + len(table))).any():
            raise DvpfError(
                f"No row of {table.name} pairs with a raw row: it has {key} {_keys(table, key)[0]!r}, and "
                f"{raw[0].name} has {_keys(raw[0], key)[0]!r}. Spell the keys alike, or leave that file out."
            )
    _refuse_shared_releases(found, key)
    return paired
