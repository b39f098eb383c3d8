"""A gallery in PostgreSQL with pgvector, which the server searches."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum

import numpy as np
import psycopg
from psycopg.conninfo import conninfo_to_dict

from dvpf_gallery.errors import GalleryError, StoreError, warn
from dvpf_gallery.forks import PerProcess
from dvpf_gallery.scores import TopK, unit
from dvpf_gallery.stores.base import WAIT_SECONDS, Store, no_gallery
from dvpf_gallery.stores.postgres_partitions import partition
from dvpf_gallery.stores.postgres_records import PostgresRecords, first_schema, parts_of
from dvpf_gallery.stores.records import Header, Person, Space
from dvpf_gallery.thresholds import Finding

# Without these, a server that stops answering would be waited for for hours. The URL may set others.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
_INDEX = "dvpf_people_by_template"
_WIDEST_TO_INDEX = 2000
_OLDEST_PGVECTOR_TO_INDEX = (0, 8, 4)  # before it, building or vacuuming an HNSW index could overflow or corrupt it
_BREADTH = "index_breadth"
_BREADTHS = (40, 100, 200, 400, 1000)  # how many candidates the index follows; pgvector allows no more
_RECALL = 0.99
_RECALL_PROBES = 500
_RECALL_SCORE = 0.5  # a poor photo of an enrolled person; better ones are easier to find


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
    """A bounded pool of connections, which outlive neither a fork nor a restart of the server unnoticed."""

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
        """Return a connection, idle or new, on which a transaction has begun."""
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
    def transaction(self, work: Work, wait: float = WAIT_SECONDS) -> Iterator[psycopg.Connection]:
        write = work is Work.WRITE
        outcome = " Nothing was changed." if write else ""
        turns = self._turns.get()[work]
        if not turns.acquire(timeout=wait):
            raise StoreError(f"All connections to {self.name} have been busy for {wait:g} seconds. Try again.")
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
            self._idle.get().append(connection)
        except psycopg.Error as error:
            reason = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".?")
            remedy = "Check that the server is running, has pgvector and free disk space, and lets this user in."
            if isinstance(error, psycopg.errors.LockNotAvailable):
                remedy = f"Another client has held it for {wait:g} seconds. Try again when that has finished."
            verb = "written" if write else "read"
            raise StoreError(f"{self.name} cannot be {verb}: {reason}.{outcome} {remedy}") from error
        finally:
            turns.release()

    def close(self) -> None:
        _close(self._idle)


class PostgresStore(Store[PostgresRecords]):
    schema: str

    def __init__(self, url: str, space: Space | None) -> None:
        self._connections = Connections(url)
        self.name = self._connections.name
        with self._connections.transaction(Work.LOOKUP) as connection:
            self.schema = first_schema(connection, self.name)
            exists = PostgresRecords(self.name, connection, self.schema).exists("dvpf_gallery")
        if not exists:
            if space is None:
                raise no_gallery(self.name)
            with self._begin(write=True) as records:
                records.create_tables(space)
        with self._begin(write=False) as records:
            self._connections.search_path = records.search_path()
        super().__init__(self.name, space)

    @contextmanager
    def _begin(self, write: bool, wait: float = WAIT_SECONDS) -> Iterator[PostgresRecords]:
        with self._connections.transaction(Work.WRITE if write else Work.LOOKUP, wait) as connection:
            yield PostgresRecords(self.name, connection, self.schema)

    @contextmanager
    def _scanning(self) -> Iterator[PostgresRecords]:
        with self._connections.transaction(Work.SCAN) as connection:
            records = PostgresRecords(self.name, connection, self.schema)
            self._read_header(records)
            yield records

    def _check_whole(self) -> None:
        with self.transaction() as records:
            records.check_whole()

    def keys(self) -> list[bytes]:
        with self._scanning() as records:
            records.check_whole()
            return records.keys()

    def sample(self, count: int) -> list[Person]:
        with self._scanning() as records:
            return records.sample(count)

    def nearest(self, queries: np.ndarray, count: int, header: Header) -> tuple[np.ndarray, np.ndarray]:
        best = TopK(queries, count, self.space.blocks)
        with self._scanning() as records:
            records.check_whole()
            for slots, templates in records.templates():
                best.update(templates, positions=slots)
        return best.scores, best.positions

    def _search(self, queries: np.ndarray, count: int, breadth: int) -> list[list[tuple[bytes, float]]]:
        """Search through the index or, with a `breadth` of 0, exactly."""
        parts = parts_of(self.space)
        negated_products = [f"{part} <#> %({part})s::vector" for part in parts]
        score = " + ".join(f"{'abs' if self.space.blocks else '-'}({product})" for product in negated_products)
        order = negated_products[0] if breadth else "score DESC"
        statement = f"SELECT identity, {score} AS score FROM @dvpf_people ORDER BY {order} LIMIT {count:d}"
        found = []
        with self._scanning() as records:
            if breadth:
                records.connection.execute(
                    f"SET LOCAL hnsw.ef_search = {breadth:d}; SET LOCAL hnsw.iterative_scan = strict_order; "
                    "SET LOCAL enable_seqscan = off"
                )
            for query in queries:
                values = dict(zip(parts, map(str, query.reshape(len(parts), -1).tolist()), strict=True))
                found.append(records.connection.execute(records.sql(statement), values, binary=True).fetchall())
            records.connection.execute("SET LOCAL enable_seqscan = off")
            records.filed_under({key for hits in found for key, _ in hits})  # reading them checks them for damage
        return found

    def _measure_breadth(self) -> Finding:
        """Find the narrowest search of the index that finds poor photos of the enrolled, or 0 if none does."""
        templates = np.reshape([one.template for one in self.sample(_RECALL_PROBES)], (-1, self.space.width))
        noise = np.random.default_rng(0).standard_normal(templates.shape)
        noise = unit(noise - templates * (noise * templates).sum(1, keepdims=True))
        probes = _RECALL_SCORE * templates + np.sqrt(1 - _RECALL_SCORE**2) * noise
        for breadth in _BREADTHS:
            best = [hits[0][1] for hits in self._search(probes, 1, breadth) if hits]
            if best and sum(score > _RECALL_SCORE - 1e-4 for score in best) >= _RECALL * len(probes):
                return Finding(value=breadth, trials=len(probes))
        return Finding(value=0, trials=len(probes))

    def _breadth(self) -> int:
        with self.transaction() as records:
            if not records.exists(_INDEX):
                return 0
        return int(self.measurement(_BREADTH, records.header, self._measure_breadth).value)

    def search(self, queries: np.ndarray, count: int, header: Header) -> list[list[tuple[bytes, float]]]:
        self.check_whole()
        breadth = self._breadth() if count <= _BREADTHS[-1] else 0
        return self._search(queries, count, max(breadth, count) if breadth else 0)

    def is_indexed(self) -> bool:
        return self._breadth() > 0

    def _check_indexable(self, records: PostgresRecords) -> None:
        if self.space.blocks:
            raise GalleryError(
                "pgvector's indexes cannot rank by the blinded score, so this gallery is searched exactly."
            )
        if self.space.width > _WIDEST_TO_INDEX:
            raise GalleryError(
                f"pgvector indexes at most {_WIDEST_TO_INDEX:,} numbers and these templates have {self.space.width:,}, "
                "so this gallery is searched exactly. For an index, train the funnel with a smaller --latent-dim."
            )
        (version,) = records.run("SELECT extversion FROM pg_extension WHERE extname = 'vector'").fetchall()[0]
        if tuple(map(int, version.split("."))) < _OLDEST_PGVECTOR_TO_INDEX:
            raise GalleryError(
                f"The index of pgvector {version} can become corrupt, so this gallery is searched exactly. Install "
                f"{'.'.join(map(str, _OLDEST_PGVECTOR_TO_INDEX))} or later, and run ALTER EXTENSION vector UPDATE."
            )

    def build_index(self) -> bool:
        with self.transaction() as records:
            self._check_indexable(records)
        with self._begin(write=True) as records:
            records.run(f"CREATE INDEX IF NOT EXISTS {_INDEX} ON @dvpf_people USING hnsw (part_0 vector_ip_ops)")
        if self.keep(_BREADTH, self.header(), self._measure_breadth()).value:
            return True
        with self._begin(write=True) as records:
            records.run(f"DROP INDEX IF EXISTS @{_INDEX}")  # it would only slow enrolment down
        return False

    def partition(self, count: int) -> None:
        with self.transaction(write=True) as records:
            had_index = records.exists(_INDEX)
            if had_index:
                self._check_indexable(records)  # now, since the index goes with the old table
            try:
                partition(records, count)
            except psycopg.errors.InsufficientPrivilege as error:
                raise GalleryError(
                    f"Only the owner of its tables can partition {self.name}, with the right to create tables in its "
                    "schema. Nothing was changed. Run this as that user."
                ) from error
            except psycopg.errors.DependentObjectsStillExist as error:
                raise GalleryError(
                    f"{self.name} cannot be partitioned: {error.diag.message_detail}. Nothing was changed. Drop that "
                    "while you partition, and then create it again."
                ) from error
        if had_index and not self.build_index():
            warn("On the partitions the index finds too little, so it is dropped, and searches read every row.")

    def close(self) -> None:
        self._connections.close()
