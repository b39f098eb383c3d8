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
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.forks import holding_forks_back
from dvpf_gallery.identities import filed_under
from dvpf_gallery.scores import NOWHERE
from dvpf_gallery.stores.base import ROWS_PER_READ
from dvpf_gallery.stores.records import FLOAT, Header, Person, Records, damaged

_SCHEMA = (
    "CREATE TABLE dvpf_gallery (header TEXT NOT NULL)",
    "CREATE TABLE records (slot INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE slots "
    "(slot INTEGER PRIMARY KEY, tag INTEGER, size INTEGER NOT NULL, changed INTEGER NOT NULL, checksum INTEGER)",
    "CREATE INDEX slots_by_tag ON slots (tag, size)",  # a free slot has no tag and no checksum
    "CREATE INDEX slots_by_change ON slots (changed)",
)
_TAG_BYTES = 3
DIGEST_RANGE = 2**64


def _tag(place: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(place, digest_size=_TAG_BYTES).digest())


class Changes(NamedTuple):
    """Slots that have changed, as `Pages.write` takes them."""

    slots: np.ndarray
    checksums: np.ndarray
    templates: np.ndarray
    last: tuple[int, int]  # the change, and the slot that it changed


class SqliteRecords(Records):
    def __init__(self, store: str, connection: sqlite3.Connection) -> None:
        self.store = store
        self._connection = connection

    def _rows(self, condition: str, *values: object) -> list[tuple[int, int | None, int | None, bytes, int]]:
        checksum = "NULL" if self.header.is_outdated else "checksum"
        tables = "slots LEFT JOIN records USING (slot)"  # so that a lost record shows as damage
        query = f"SELECT slot, tag, {checksum}, record, changed FROM {tables} WHERE {condition}"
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
        return [self._checked(*row[:4]) for row in self._rows(f"tag IS NOT NULL AND {condition}", *values)]

    def filed_under(self, places: Collection[bytes]) -> list[Person]:
        return self._people("tag IN (SELECT value FROM json_each(?))", json.dumps(list(map(_tag, places))))

    def at(self, slots: Sequence[int]) -> list[Person]:
        rows = self._rows("slot IN (SELECT value FROM json_each(?))", json.dumps(slots))
        if len(rows) != len(set(slots)):  # a slot is emptied, but never removed
            raise damaged(self.store, "a person's record is missing")
        return [self._checked(*row[:4]) for row in rows if row[1] is not None]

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

    def changes_after(self, last: tuple[int, int]) -> Changes | None:
        """Return the next slots that have changed, in the order of their changes."""
        rows = self._rows("(changed, slot) > (?, ?) ORDER BY changed, slot LIMIT ?", *last, ROWS_PER_READ)
        if not rows:
            return None
        size = self.header.space.width * FLOAT.itemsize
        templates = []
        for slot, tag, checksum, record, _ in rows:
            if tag is not None and (not isinstance(record, bytes) or zlib.crc32(record) != checksum):
                self._checked(slot, tag, checksum, record)  # it passes only in format 1, which has no checksums
            templates.append(bytes(size) if tag is None else record[:size])
        reached = (rows[-1][-1], rows[-1][0])
        if not isinstance(reached[0], int) or reached <= last:
            raise damaged(self.store, "its list of changes is out of order")
        return Changes(
            np.array([row[0] for row in rows]),
            np.array([0 if tag is None else checksum or 0 for _, tag, checksum, _, _ in rows], np.uint32),
            np.frombuffer(b"".join(templates), FLOAT).reshape(len(rows), -1),
            reached,
        )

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

    def _add(self, record: bytes, tag: int) -> None:
        query = "SELECT slot FROM slots WHERE tag IS NULL AND size = ? LIMIT 1"
        if free := self._connection.execute(query, (len(record),)).fetchone():
            self._overwrite(free[0], record, tag, is_free=True)
            return
        slot = self._connection.execute("INSERT INTO records (record) VALUES (?)", (record,)).lastrowid or 0
        checksum = zlib.crc32(record)
        entry = (slot, tag, len(record), self.header.changes, checksum)
        self._connection.execute("INSERT INTO slots VALUES (?, ?, ?, ?, ?)", entry)
        self._count_in_digest(slot, checksum)

    def put(self, people: Sequence[Person]) -> None:
        for person in people:
            tag = _tag(filed_under(person.key))
            if person.slot == NOWHERE:
                self._add(person.pack(), tag)
            else:
                self._overwrite(person.slot, person.pack(), tag, is_free=False)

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
    "PRAGMA cache_size = -65536",  # KiB; readers must wait once a write outgrows it
)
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
                for setting in _SETTINGS:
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
