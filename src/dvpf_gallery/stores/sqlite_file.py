"""The SQLite file of a gallery: how it is created, opened and compacted, and what its failures mean."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.forks import holding_forks_back
from dvpf_gallery.stores.header import damaged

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
    """Each transaction has a connection of its own, which costs little and suits threads and forks.

    `user_version` records the `schema_version` at which the file last held no stale copy of a row. A `VACUUM` raises
    the second, and a dump loses the first.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.absolute()

    @contextmanager
    def _connect(self, write: bool, wait: float) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.as_uri()}?mode=rw"
        try:
            with (
                holding_forks_back(),
                closing(sqlite3.connect(address, wait, isolation_level=None, uri=True)) as opened,
            ):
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
            raise StoreError(
                f"{self.name} cannot be {'written' if write else 'read'}: {error}.{outcome} {remedy}"
            ) from error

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

    def create(self, statements: Sequence[str], header: str) -> None:
        """Closed to other users, and whole or not at all. If another process was quicker, its file stays."""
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
                    for statement in statements:
                        connection.execute(statement)
                    connection.execute("INSERT INTO dvpf_gallery VALUES (?)", (header,))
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
