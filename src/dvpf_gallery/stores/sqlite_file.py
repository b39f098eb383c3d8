"""The SQLite file of a gallery: its tables, how it is created, opened and compacted, and what its failures mean.

When SQLite moves rows between pages it can leave stale copies behind, even with `secure_delete`. So a person's name and
template lie in a table whose rows never move: they are only appended, and overwritten in place. The table that changes,
and its indexes, hold a short hash of the name, a checksum, and nothing else of the person.
"""

import hashlib
import json
import os
import sqlite3
import struct
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.forks import holding_forks_back
from dvpf_gallery.identities import filed_under
from dvpf_gallery.scores import NOWHERE
from dvpf_gallery.stores.base import ROWS_PER_READ
from dvpf_gallery.stores.records import FLOAT, Header, People, Person, Records, damaged

_SCHEMA = (
    "CREATE TABLE dvpf_gallery (header TEXT NOT NULL)",
    "CREATE TABLE records (slot INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE slots "
    "(slot INTEGER PRIMARY KEY, tag INTEGER, size INTEGER NOT NULL, changed INTEGER NOT NULL, checksum INTEGER)",
    "CREATE INDEX slots_by_tag ON slots (tag, size)",  # a free slot has no tag and no checksum
    "CREATE INDEX slots_by_change ON slots (changed)",
)
_PEOPLE = "slots LEFT JOIN records USING (slot)"  # so that a lost record shows as damage
_TAG_BYTES = 3
_FREE = -1  # in place of a checksum
_ROWS_PER_INSERT = 128  # every SQLite takes 999 values
DIGEST_RANGE = 2**64


def _tag(place: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(place, digest_size=_TAG_BYTES).digest())


def digest_of(slots: np.ndarray, checksums: np.ndarray) -> int:
    """Sum the checksums, weighted by slot. A sum can follow each change; an empty slot has the checksum 0."""
    return int(((2 * slots + 1).astype(np.uint64) * checksums.astype(np.uint64)).sum())


class Changes(NamedTuple):
    """Slots as they now are, for `Pages.write`."""

    slots: np.ndarray
    is_filled: np.ndarray
    checksums: np.ndarray
    templates: np.ndarray
    latest: int  # of those changes


class SqliteRecords(Records):
    def __init__(self, store: str, connection: sqlite3.Connection) -> None:
        self.store = store
        self._connection = connection

    @property
    def _checksum(self) -> str:
        return "0" if self.header.is_outdated else "checksum"

    def _rows(self, condition: str, *values: object) -> list[tuple[int, int | None, int | None, bytes]]:
        query = f"SELECT slot, tag, {self._checksum}, record FROM {_PEOPLE} WHERE {condition}"
        return self._connection.execute(query, values).fetchall()

    def _checked(self, slot: int, tag: int | None, checksum: int | None, record: bytes) -> Person:
        try:
            person = Person.unpack(record, self.header.space.width, slot)
        except (struct.error, TypeError, ValueError):
            raise self.damaged_person() from None
        if self.header.is_outdated:
            is_intact = person.is_intact(None) and tag == _tag(person.key)
        else:
            is_intact = zlib.crc32(record) == checksum
        if not is_intact:
            raise self.damaged_person()
        return person

    def _people(self, condition: str, *values: object) -> list[Person]:
        return [self._checked(*row) for row in self._rows(f"tag IS NOT NULL AND {condition}", *values)]

    def filed_under(self, places: Collection[bytes]) -> list[Person]:
        return self._people("tag IN (SELECT value FROM json_each(?))", json.dumps(list(map(_tag, places))))

    def at(self, slots: Sequence[int]) -> list[Person]:
        rows = self._rows("slot IN (SELECT value FROM json_each(?))", json.dumps(slots))
        if len(rows) != len(set(slots)):  # a slot is emptied, but never removed
            raise damaged(self.store, "a person's record is missing")
        return [self._checked(*row) for row in rows if row[1] is not None]

    def after(self, slot: int) -> list[Person]:
        """Return the next people, in the order of their slots."""
        return self._people("slot > ? ORDER BY slot LIMIT ?", slot, ROWS_PER_READ)

    def sampled_slots(self, count: int) -> list[int]:
        query = "SELECT slot FROM slots WHERE tag IS NOT NULL ORDER BY tag LIMIT ?"
        return [slot for (slot,) in self._connection.execute(query, (count,))]

    def sample(self, count: int) -> list[Person]:
        return self.at(self.sampled_slots(count))

    def findable_after(self, slot: int) -> list[int]:
        """Return the next slots whose people the index of names leads to."""
        query = (
            "SELECT slot FROM slots AS own NOT INDEXED WHERE slot > ? AND EXISTS "
            "(SELECT 1 FROM slots INDEXED BY slots_by_tag WHERE tag = own.tag AND +slot = own.slot) "
            "ORDER BY slot LIMIT ?"
        )
        return [found for (found,) in self._connection.execute(query, (slot, ROWS_PER_READ))]

    def last_slot(self) -> int:
        query = "SELECT ifnull(min((SELECT max(slot) FROM slots), (SELECT max(slot) FROM records)), 0)"
        return self._connection.execute(query).fetchone()[0]

    def changes_in(self, slots: range) -> Changes | None:
        return self._changes("slot >= ? AND slot < ?", slots.start, slots.stop)

    def changes_after(self, last: tuple[int, int]) -> Changes | None:
        """Return the next slots in the order of their changes, given a change and the slot that it changed."""
        changes = self._changes("(changed, slot) > (?, ?) ORDER BY changed, slot LIMIT ?", *last, ROWS_PER_READ)
        if changes and not (isinstance(changes.latest, int) and (changes.latest, changes.slots[-1]) > last):
            raise damaged(self.store, "its list of changes is out of order")
        return changes

    def _changes(self, condition: str, *values: object) -> Changes | None:
        """Have SQLite join the rows, which is faster than fetching each and lets other threads run."""
        changed = (
            f"SELECT slot, changed, CASE WHEN tag IS NULL THEN {_FREE} ELSE {self._checksum} END AS checksum, record "
            f"FROM {_PEOPLE} WHERE {condition}"
        )
        lists = ", ".join(f"json_group_array({column})" for column in ("slot", "checksum", "length(record)"))
        query = f"SELECT max(changed), CAST(group_concat(record, '') AS BLOB), {lists} FROM ({changed})"
        latest, joined, *columns = self._connection.execute(query, values).fetchone()
        try:
            slots, checksums, sizes = (np.array(json.loads(column), np.int64) for column in columns)
        except (TypeError, ValueError, OverflowError):
            raise self.damaged_person() from None
        if not len(slots):
            return None
        if len(joined) != sizes.sum():  # before version 3.37, SQLite stops joining at a zero byte
            query = f"SELECT CAST(record AS BLOB) FROM ({changed})"
            joined = b"".join(record for (record,) in self._connection.execute(query, values))
        is_filled = checksums != _FREE
        templates = self._checked_templates(joined, sizes, checksums)
        templates[~is_filled] = 0
        if self.header.is_outdated:
            self.at(slots.tolist())  # which checks them without checksums
        return Changes(slots, is_filled, checksums * is_filled, templates, latest)

    def _checked_templates(self, joined: bytes, sizes: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        size = self.header.space.width * FLOAT.itemsize
        ends = sizes.cumsum()
        records = map(BytesIO(joined).read, sizes.tolist())
        is_intact = (np.fromiter(map(zlib.crc32, records), np.int64) == checksums) | (checksums == _FREE)
        if ends[-1] != len(joined) or sizes.min() < size or not (self.header.is_outdated or is_intact.all()):
            raise self.damaged_person()
        return sliding_window_view(np.frombuffer(joined, np.uint8), size)[ends - sizes].view(FLOAT)

    def _count_in_digest(self, slot: int, change: int) -> None:
        self.header.digest = (self.header.digest + (2 * slot + 1) * change) % DIGEST_RANGE  # as `digest_of` sums

    def _overwrite(self, slot: int, record: bytes, tag: int | None, is_free: bool) -> None:
        query = "SELECT checksum FROM slots NOT INDEXED WHERE slot = ? AND (tag IS NULL) = ?"
        if (before := self._connection.execute(query, (slot, is_free)).fetchone()) is None:
            raise damaged(self.store, "its index of free slots is wrong")
        with self._connection.blobopen("records", "record", slot) as blob:
            blob.write(record)
        checksum = None if tag is None else zlib.crc32(record)
        update = "UPDATE slots SET tag = ?, changed = ?, checksum = ? WHERE slot = ?"
        self._connection.execute(update, (tag, self.header.changes, checksum, slot))
        self._count_in_digest(slot, (checksum or 0) - (before[0] or 0))

    def _insert(self, table: str, *columns: Sequence[object]) -> None:
        """Insert many rows with each statement, which is several times as fast as one."""
        values = list(chain.from_iterable(zip(*columns, strict=True)))
        step = len(columns) * _ROWS_PER_INSERT
        for some in (values[start : start + step] for start in range(0, len(values), step)):
            rows = ", ".join([f"({', '.join('?' * len(columns))})"] * (len(some) // len(columns)))
            self._connection.execute(f"INSERT OR FAIL INTO {table} VALUES {rows}", some)

    def _append(self, records: list[bytes], tags: list[int]) -> None:
        (first,) = self._connection.execute("SELECT ifnull(max(slot), 0) + 1 FROM records").fetchone()
        slots, checksums = range(first, first + len(records)), list(map(zlib.crc32, records))
        self._insert("records", slots, records)
        self._insert("slots", slots, tags, list(map(len, records)), [self.header.changes] * len(slots), checksums)
        self.header.digest = (self.header.digest + digest_of(np.array(slots), np.array(checksums))) % DIGEST_RANGE

    def put(self, people: People) -> None:
        records = people.pack(self.header.keeps_history)
        tags = list(map(_tag, map(filed_under, people.keys)))
        sizes = np.fromiter(map(len, records), int)
        slots = people.slots.copy()
        for size in np.unique(sizes).tolist():
            homeless = np.flatnonzero((sizes == size) & (slots == NOWHERE))
            query = "SELECT slot FROM slots WHERE tag IS NULL AND size = ? LIMIT ?"
            free = [slot for (slot,) in self._connection.execute(query, (size, len(homeless)))]
            slots[homeless[: len(free)]] = free
        for at in np.flatnonzero(slots != NOWHERE).tolist():
            self._overwrite(int(slots[at]), records[at], tags[at], is_free=bool(people.slots[at] == NOWHERE))
        is_appended = (slots == NOWHERE).tolist()
        self._append(list(compress(records, is_appended)), list(compress(tags, is_appended)))

    def remove(self, people: Sequence[Person]) -> None:
        for person in people:
            self._overwrite(person.slot, bytes(len(person.pack())), None, is_free=False)

    def read_header(self, lock: bool) -> str:
        return next((text for (text,) in self._connection.execute("SELECT header FROM dvpf_gallery")), "")

    def write_header(self, text: str) -> None:
        self._connection.execute("UPDATE dvpf_gallery SET header = ?", (text,))

    def lock_for_upgrade(self) -> None:
        """A write holds the whole file already."""

    def upgrade(self) -> None:
        self._connection.execute("ALTER TABLE slots ADD COLUMN checksum INTEGER")
        count = last = 0
        while people := self.after(last):
            for person in people:
                entry = (_tag(filed_under(person.key)), person.checksum, person.slot)
                self._connection.execute("UPDATE slots SET tag = ?, checksum = ? WHERE slot = ?", entry)
                self._count_in_digest(person.slot, person.checksum)
            last = people[-1].slot
            count += len(people)
        self.check_count(count)


_SETTINGS = (
    "PRAGMA secure_delete = ON",
    "PRAGMA synchronous = EXTRA",  # a confirmed write survives a power cut
    "PRAGMA fullfsync = ON",  # on macOS too
    "PRAGMA trusted_schema = OFF",
    "PRAGMA cell_size_check = ON",
)
_PAGE_BYTES = 16384  # SQLite's usual page holds only four or five records, and wastes the rest
_CACHE_OF_A_WRITE = "PRAGMA cache_size = -65536"  # KiB; readers must wait once a write outgrows it
_REMEDIES = {
    sqlite3.SQLITE_FULL: "Free some disk space and try again.",
    sqlite3.SQLITE_IOERR: "Check the disk, its free space and your quota.",
    sqlite3.SQLITE_NOTADB: "It is not a gallery, or it is damaged. Check the path, or restore a backup.",
    sqlite3.SQLITE_CANTOPEN: "Check the path, and that you may use the file and its folder.",
    sqlite3.SQLITE_READONLY: "Check that you may write to the file and its folder.",
}


def _pragma(connection: sqlite3.Connection, name: str) -> int | str:
    return connection.execute(f"PRAGMA {name}").fetchone()[0]


class SqliteFile:
    """Opens a connection for each transaction, which costs little and suits threads and forks.

    `user_version` records the `schema_version` at which the file last held no stale copy of a row. A `VACUUM` raises
    the second, and a dump loses the first.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.absolute()

    @contextmanager
    def _connect(self, write: bool, wait: float) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.as_uri()}?mode=rw"
        try:
            with holding_forks_back(), closing(sqlite3.connect(uri, wait, isolation_level=None, uri=True)) as opened:
                for setting in (_CACHE_OF_A_WRITE, *_SETTINGS) if write else _SETTINGS:
                    opened.execute(setting)
                if write:
                    self._leave_write_ahead_log(opened)
                yield opened
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's message may quote damaged bytes
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            remedy = _REMEDIES.get(primary_code, "It is damaged. Restore a backup.")
            if primary_code == sqlite3.SQLITE_BUSY:
                remedy = f"Another process has held it for {wait:g} seconds. Try again when that has finished."
            outcome = " Nothing was changed." if write else ""
            verb = "written" if write else "read"
            raise StoreError(f"{self.name} cannot be {verb}: {error}.{outcome} {remedy}") from error

    def _leave_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        if _pragma(connection, "journal_mode") != "wal":
            return
        with suppress(sqlite3.OperationalError):  # it takes the only connection
            connection.execute("PRAGMA journal_mode = DELETE")
        if _pragma(connection, "journal_mode") == "wal":
            raise StoreError(
                f"{self.name} cannot be written: another program has it open with a write-ahead log (WAL), which would "
                "keep deleted people. Nothing was changed. Close that program, and try again."
            )

    @contextmanager
    def transaction(self, write: bool, wait: float) -> Iterator[sqlite3.Connection]:
        with self._connect(write, wait) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _pragma(connection, "schema_version")  # takes the lock, under which the file's size holds still
            size = self.path.stat().st_size
            if not size:
                raise StoreError(
                    f"{self.name} is empty. To start a gallery there, remove it. If it held one, restore a backup."
                )
            if size % int(_pragma(connection, "page_size")):  # SQLite would read the rest as zeros
                raise damaged(self.name, f"it ends after {size:,} bytes")
            yield connection
            connection.execute("COMMIT")

    def create(self, header: Header) -> None:
        """Create the file whole or not at all, closed to other users. Another process's file stays if it was first."""
        target = self.path.resolve()
        for side_file in (Path(f"{target}-journal"), Path(f"{target}-wal")):
            if side_file.exists() and not target.exists():  # SQLite would play it back into the new file
                raise GalleryError(f"{side_file} is left from a database that is gone. Remove it, and try again.")
        try:
            with tempfile.TemporaryDirectory(prefix=".dvpf-", dir=target.parent) as folder:
                staged = Path(folder, "gallery")
                staged.touch(0o600)
                with holding_forks_back(), closing(sqlite3.connect(staged)) as connection, connection:
                    connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                    connection.execute("BEGIN")
                    for statement in _SCHEMA:
                        connection.execute(statement)
                    connection.execute("INSERT INTO dvpf_gallery VALUES (?)", (header.encode(),))
                    connection.execute(f"PRAGMA user_version = {_pragma(connection, 'schema_version')}")
                with suppress(OSError):  # unlike renaming, it cannot replace a file that has just appeared
                    os.link(staged, target)
                if not target.exists():  # the file system has no hard links
                    staged.rename(target)
        except (OSError, sqlite3.DatabaseError) as error:
            raise StoreError(
                f"{self.name} cannot be created: {getattr(error, 'strerror', error)}. Check that its folder exists on "
                "a local disk with free space, and that you may write to it."
            ) from error

    def drop_stale_copies(self, wait: float) -> None:
        """Rewrite the file if another program has. Without `secure_delete` that leaves copies of people behind."""
        with self._connect(True, wait) as connection:
            version = int(_pragma(connection, "schema_version"))
            if version != _pragma(connection, "user_version"):
                connection.execute("PRAGMA temp_store = MEMORY")  # or everyone would be copied to another disk
                connection.execute("VACUUM")
                connection.execute(f"PRAGMA user_version = {version + 1}")
