"""Connections to PostgreSQL, which outlive neither a fork nor a restart of the server unnoticed."""

import os
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.stores.base import WAIT_SECONDS

# Without these, a server that stops answering would be waited for for hours. The URL may set others.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
_BEGIN = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; SET LOCAL jit = off"


def _close(idle: dict[int, deque[psycopg.Connection]]) -> None:
    for connection in idle.pop(os.getpid(), ()):
        connection.close()


class Connections:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            given = None
        # An unescaped @ or / moves part of the password into these, and messages quote them.
        if given is None or any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
            raise GalleryError(
                "The URL cannot be read. Write it as postgresql://user:password@host:5432/database, with special "
                "characters in the password percent-encoded."
            )
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._settings: dict = _DEFAULTS | given
        self._idle: dict[int, deque[psycopg.Connection]] = defaultdict(deque)  # by process
        weakref.finalize(self, _close, self._idle)

    def _begun(self) -> psycopg.Connection:
        with suppress(IndexError):
            while True:
                connection = self._idle[os.getpid()].pop()
                with suppress(psycopg.OperationalError):  # it was lost while it lay idle
                    connection.execute(_BEGIN)
                    return connection
                connection.close()
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
        connection.execute(_BEGIN)
        return connection

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[psycopg.Connection]:
        outcome = " Nothing was changed." if write else ""
        try:
            connection = self._begun()
            try:
                yield connection
                if write:
                    outcome = " The change may or may not have been stored, so check before you repeat it."
                connection.execute("COMMIT")
            except BaseException:
                connection.close()  # which rolls back
                raise
        except psycopg.Error as error:
            reason = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".?")
            raise StoreError(
                f"{self.name} cannot be {'written' if write else 'read'}: {reason}.{outcome} Check that the server "
                "is running, has pgvector and free disk space, and lets this user in."
            ) from error
        self._idle[os.getpid()].append(connection)

    def close(self) -> None:
        _close(self._idle)
