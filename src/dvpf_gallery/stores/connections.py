"""A bounded pool of connections to PostgreSQL, which outlive neither a fork nor a restart of the server unnoticed."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum

import psycopg
from psycopg.conninfo import conninfo_to_dict

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.forks import PerProcess
from dvpf_gallery.stores.base import WAIT_SECONDS

# Without these, a server that stops answering would be waited for for hours. The URL may set others.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}


class Work(Enum):
    """Each kind has so many connections of its own, so that a lookup waits neither for scans nor for writers."""

    WRITE = 2
    LOOKUP = 4
    SCAN = 8


def _close(idle: PerProcess[deque[psycopg.Connection]]) -> None:
    with suppress(IndexError):
        while True:
            idle.get().pop().close()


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
        self.search_path: str | None = None  # as SQL; until it is set, the URL's holds
        self._idle: PerProcess[deque[psycopg.Connection]] = PerProcess(deque)
        self._turns = PerProcess(lambda: {work: threading.Semaphore(work.value) for work in Work})
        weakref.finalize(self, _close, self._idle)

    def _begun(self, work: Work, wait: float) -> psycopg.Connection:
        settings = [f"lock_timeout = {round(1000 * wait)}", "jit = off"]
        if work is not Work.SCAN:  # names have no statistics, without which the planner would scan for many of them
            settings.append("enable_seqscan = off")
        if self.search_path:
            settings.append(f"search_path = {self.search_path}")
        begin = "; SET LOCAL ".join(["BEGIN ISOLATION LEVEL READ COMMITTED", *settings])
        with suppress(IndexError):
            while True:
                connection = self._idle.get().pop()
                with suppress(psycopg.OperationalError):  # it was lost while it lay idle
                    connection.execute(begin)
                    return connection
                connection.close()
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
        connection.execute(begin)
        return connection

    @contextmanager
    def _turn(self, work: Work, wait: float) -> Iterator[None]:
        turns = self._turns.get()[work]
        if not turns.acquire(timeout=wait):
            raise StoreError(f"All connections to {self.name} have been busy for {wait:g} seconds. Try again.")
        try:
            yield
        finally:
            turns.release()

    @contextmanager
    def transaction(self, work: Work, wait: float = WAIT_SECONDS) -> Iterator[psycopg.Connection]:
        write = work is Work.WRITE
        outcome = " Nothing was changed." if write else ""
        with self._turn(work, wait):
            try:
                connection = self._begun(work, wait)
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
                remedy = "Check that the server is running, has pgvector and free disk space, and lets this user in."
                if isinstance(error, psycopg.errors.LockNotAvailable):
                    remedy = f"Another client has held it for {wait:g} seconds. Try again when that has finished."
                raise StoreError(
                    f"{self.name} cannot be {'written' if write else 'read'}: {reason}.{outcome} {remedy}"
                ) from error
            self._idle.get().append(connection)

    def close(self) -> None:
        _close(self._idle)
