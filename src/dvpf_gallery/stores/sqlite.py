"""A gallery in one SQLite file.

When SQLite moves rows between pages it can leave stale copies behind, even with `secure_delete`. So a person's name and
template lie in a table whose rows never move: they are only appended, and overwritten in place. The table that changes,
and its indexes, hold a short hash of the name and nothing else of the person.
"""

import hashlib
import json
import sqlite3
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.scores import paired_scores
from dvpf_gallery.stores.base import WAIT_SECONDS, Header, Person, Records, Space, Store
from dvpf_gallery.stores.pages import PAGE_ROWS, Pages
from dvpf_gallery.top_k import NOWHERE, TopK

_SETTINGS = (
    "PRAGMA secure_delete = ON",
    "PRAGMA synchronous = EXTRA",  # a confirmed write survives a power cut
    "PRAGMA trusted_schema = OFF",
    "PRAGMA cache_size = -65536",  # KiB; readers must wait once a write outgrows it
)
_SCHEMA = (
    "CREATE TABLE dvpf_gallery (header TEXT NOT NULL)",
    "CREATE TABLE records (slot INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE slots (slot INTEGER PRIMARY KEY, tag INTEGER, size INTEGER NOT NULL, changed INTEGER NOT NULL)",
    "CREATE INDEX slots_by_tag ON slots (tag, size)",  # a free slot has no tag
    "CREATE INDEX slots_by_change ON slots (changed)",
)
_PEOPLE = "SELECT slot, record FROM slots JOIN records USING (slot) WHERE tag IS NOT NULL"
_COUNTS = struct.Struct("<qdH")  # after the template: photos, weight, and the length of the key that follows
_KEY_ROOM = 64  # keys are padded to multiples of this, so that most people fit any free slot
_TAG_BYTES = 3
_FLOAT = np.dtype("<f4")
_REMEDIES = {
    sqlite3.SQLITE_BUSY: f"Another process has held it for {WAIT_SECONDS} seconds. Try again when that has finished.",
    sqlite3.SQLITE_FULL: "Free some disk space and try again.",
    sqlite3.SQLITE_IOERR: "Check the disk, its free space and your quota.",
    sqlite3.SQLITE_NOTADB: "It is not a gallery. Check the path.",
    sqlite3.SQLITE_CORRUPT: "Restore a backup.",
}


def _tag(key: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(key, digest_size=_TAG_BYTES).digest())


def _pack(person: Person) -> bytes:
    key = person.key + bytes(-len(person.key) % _KEY_ROOM)
    counts = _COUNTS.pack(person.photos, person.weight, len(person.key))
    return person.template.astype(_FLOAT).tobytes() + counts + key


class _Records(Records):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _people(self, condition: str, *values: object) -> Iterator[Person]:
        width = self.header.space.width
        key_start = width * _FLOAT.itemsize + _COUNTS.size
        for slot, record in self._connection.execute(f"{_PEOPLE} {condition}", values):
            photos, weight, length = _COUNTS.unpack_from(record, width * _FLOAT.itemsize)
            yield Person(
                record[key_start : key_start + length], np.frombuffer(record, _FLOAT, width), photos, weight, slot
            )

    def find(self, keys: Sequence[bytes]) -> dict[bytes, Person]:
        wanted = set(keys)
        tagged = self._people("AND tag IN (SELECT value FROM json_each(?))", json.dumps(list(map(_tag, keys))))
        return {person.key: person for person in tagged if person.key in wanted}

    def at(self, slots: Sequence[int]) -> dict[int, Person]:
        found = self._people("AND slot IN (SELECT value FROM json_each(?))", json.dumps(slots))
        return {person.slot: person for person in found if person.slot is not None}

    def sample(self, count: int) -> list[Person]:
        return list(self._people("ORDER BY tag LIMIT ?", count))

    def keys(self) -> list[bytes]:
        return [person.key for person in self._people("ORDER BY slot")]

    def _overwrite(self, slot: int, record: bytes, tag: int | None) -> None:
        with self._connection.blobopen("records", "record", slot) as blob:
            blob.write(record)
        self._connection.execute(
            "UPDATE slots SET tag = ?, changed = ? WHERE slot = ?", (tag, self.header.changes, slot)
        )

    def _free_slot(self, size: int) -> int | None:
        found = self._connection.execute("SELECT slot FROM slots WHERE tag IS NULL AND size = ? LIMIT 1", (size,))
        return next((slot for (slot,) in found), None)

    def put(self, people: Sequence[Person]) -> None:
        for person in people:
            record = _pack(person)
            slot = self._free_slot(len(record)) if person.slot is None else person.slot
            if slot is None:
                slot = self._connection.execute("INSERT INTO records (record) VALUES (?)", (record,)).lastrowid
                entry = (slot, _tag(person.key), len(record), self.header.changes)
                self._connection.execute("INSERT INTO slots VALUES (?, ?, ?, ?)", entry)
            else:
                self._overwrite(slot, record, _tag(person.key))

    def remove(self, person: Person) -> None:
        assert person.slot is not None
        self._overwrite(person.slot, bytes(len(_pack(person))), None)

    def read_header(self, lock: bool) -> str:
        return next((text for (text,) in self._connection.execute("SELECT header FROM dvpf_gallery")), "")

    def write_header(self, text: str) -> None:
        self._connection.execute("UPDATE dvpf_gallery SET header = ?", (text,))

    def bring_up_to_date(self, pages: Pages) -> None:
        width = self.header.space.width
        changed = self._connection.execute(
            "SELECT slot, substr(record, 1, ?) FROM slots JOIN records USING (slot) WHERE changed > ?",
            (width * _FLOAT.itemsize, pages.changes),
        )
        while rows := changed.fetchmany(PAGE_ROWS):
            slots, templates = zip(*rows, strict=True)
            pages.write(np.array(slots), np.frombuffer(b"".join(templates), _FLOAT).reshape(-1, width))
        pages.changes = self.header.changes


class SqliteStore(Store):
    """Each transaction has a connection of its own, which costs little and suits threads and forks."""

    def __init__(self, path: Path, space: Space | None) -> None:
        self._path = path.absolute()
        self._pages: Pages | None = None
        self._pages_lock = threading.Lock()
        super().__init__(str(path), space)

    @contextmanager
    def _connect(self, write: bool, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        address = f"{self._path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, WAIT_SECONDS, isolation_level=None, uri=True)) as connection:
                for setting in _SETTINGS:
                    connection.execute(setting)
                if write:  # a write-ahead log, which someone may have turned on, would keep deleted people
                    connection.execute("PRAGMA journal_mode = DELETE")
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            remedy = _REMEDIES.get(primary_code, "Check the path, and that you may write to the file and its folder.")
            outcome = " Nothing was changed." if write else ""
            raise StoreError(
                f"{self.name} cannot be {'written' if write else 'read'}: {error}.{outcome} {remedy}"
            ) from error

    def _exists(self, connection: sqlite3.Connection) -> bool:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if tables and "dvpf_gallery" not in tables:
            raise GalleryError(f"{self.name} is a database, but not a gallery. Give the gallery a file of its own.")
        return bool(tables)

    def _prepare(self, space: Space | None) -> None:
        if self._path.exists():
            with self._connect(write=False) as connection:
                if self._exists(connection):
                    return
        if space is None:
            raise self.missing()
        with self._connect(write=True, mode="rwc") as connection:
            if not self._exists(connection):  # another process may have been quicker
                for statement in _SCHEMA:
                    connection.execute(statement)
                connection.execute("INSERT INTO dvpf_gallery VALUES (?)", (Header(space).encode(),))

    @contextmanager
    def _begin(self, write: bool) -> Iterator[Records]:
        with self._connect(write) as connection:
            yield _Records(connection)

    def _current_pages(self) -> Pages:
        with self._pages_lock, self.transaction() as records:
            assert isinstance(records, _Records)
            header = records.header
            if self._pages is None or self._pages.serial != header.serial or self._pages.changes > header.changes:
                self._pages = Pages(header.serial, header.space.width)
            records.bring_up_to_date(self._pages)
            return self._pages

    def search(self, queries: np.ndarray, count: int) -> list[list[tuple[bytes, float]]]:
        best = TopK(queries, count, self.space.blocks)
        for slots, templates in self._current_pages():
            best.update(templates, positions=slots)
        # The search holds up no writer, so by now a slot may be empty or someone else's. Each is scored again.
        with self.transaction() as records:
            people = records.at(np.unique(best.positions).tolist())
        found = []
        for query, slots in zip(queries, best.positions.tolist(), strict=True):
            candidates = [people[slot] for slot in slots if slot in people]
            templates = np.reshape([person.template for person in candidates], (-1, self.space.width))
            scores = paired_scores(query, templates, blocks=self.space.blocks)
            found.append([(candidates[at].key, float(scores[at])) for at in np.argsort(-scores, kind="stable")])
        return found

    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for slots, templates in self._current_pages():
            yield slots[slots != NOWHERE], templates[slots != NOWHERE]

    def close(self) -> None:
        with self._pages_lock:
            self._pages = None
