"""A gallery in PostgreSQL with pgvector. Each block of a template has a column, so that the server can score it."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import psycopg

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.scores import unit
from dvpf_gallery.stores.base import Header, Person, Records, Space, Store
from dvpf_gallery.stores.connections import Connections
from dvpf_gallery.stores.measurements import Measurements
from dvpf_gallery.stores.pages import PAGE_ROWS

_CREATION_LOCK = 0x64767066
_VECTOR_HEAD = struct.Struct(">HH")  # pgvector's binary form: the width, a zero, and the numbers
_FLOAT = np.dtype(">f4")
_WIDEST_IN_A_ROW = 1500  # wider templates do not fit a page beside the longest key
_INDEX = "dvpf_people_by_template"
_BREADTH = "index_breadth"
_BREADTHS = (40, 100, 200, 400, 1000)  # how many candidates the index follows; pgvector allows no more
_RECALL = 0.99
_RECALL_PROBES = 500
_RECALL_SCORE = 0.5  # a poor photo of an enrolled person; better ones are easier to find


def _parts(space: Space) -> list[str]:
    return [f"part_{number}" for number in range(space.blocks or 1)]


def _vectors(template: np.ndarray, space: Space) -> list[bytes]:
    parts = template.astype(_FLOAT).reshape(space.blocks or 1, -1)
    return [_VECTOR_HEAD.pack(len(part), 0) + part.tobytes() for part in parts]


def _template_sql(space: Space) -> str:
    return " || ".join(f"substr(vector_send({part}), {_VECTOR_HEAD.size + 1})" for part in _parts(space))


def _floats(numbers: bytes) -> np.ndarray:
    return np.frombuffer(numbers, _FLOAT).astype(np.float32)


class _Records(Records):
    def __init__(self, connection: psycopg.Connection) -> None:
        self.connection = connection

    def _people(self, condition: str, *values: object) -> list[Person]:
        columns = f"identity, {_template_sql(self.header.space)}, photos, weight, slot"
        rows = self.connection.execute(f"SELECT {columns} FROM dvpf_people {condition}", values, binary=True)
        return [Person(key, _floats(numbers), photos, weight, slot) for key, numbers, photos, weight, slot in rows]

    def find(self, keys: Sequence[bytes]) -> dict[bytes, Person]:
        return {person.key: person for person in self._people("WHERE identity = ANY(%b)", list(keys))}

    def at(self, slots: Sequence[int]) -> dict[int, Person]:
        found = self._people("WHERE slot = ANY(%s::bigint[])", list(slots)) if slots else []
        return {person.slot: person for person in found if person.slot is not None}

    def sample(self, count: int) -> list[Person]:
        return self._people(
            "JOIN (SELECT slot FROM dvpf_people ORDER BY hashint8(slot) LIMIT %s) s USING (slot)", count
        )

    def keys(self) -> list[bytes]:
        return [key for (key,) in self.connection.execute("SELECT identity FROM dvpf_people ORDER BY slot")]

    def put(self, people: Sequence[Person]) -> None:
        space = self.header.space
        if replaced := [person.key for person in people if person.slot is not None]:
            self.connection.execute("DELETE FROM dvpf_people WHERE identity = ANY(%b)", [replaced])
        columns = ", ".join(["identity", "photos", "weight", *_parts(space)])
        with self.connection.cursor().copy(f"COPY dvpf_people ({columns}) FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["bytea", "int8", "float8", *["bytea"] * len(_parts(space))])
            for person in people:
                copy.write_row([person.key, person.photos, person.weight, *_vectors(person.template, space)])

    def remove(self, person: Person) -> None:
        self.connection.execute("DELETE FROM dvpf_people WHERE identity = %b", [person.key])

    def read_header(self, lock: bool) -> str:
        rows = self.connection.execute(f"SELECT header FROM dvpf_gallery {'FOR UPDATE' if lock else ''}")
        return next((text for (text,) in rows), "")

    def write_header(self, text: str) -> None:
        self.connection.execute("UPDATE dvpf_gallery SET header = %s", [text])


def _exists(connection: psycopg.Connection, name: str) -> bool:
    """In the first schema of the search path, where a new table would go."""
    query = (
        "SELECT 1 FROM pg_class WHERE relname = %s AND relnamespace = to_regnamespace(quote_ident(current_schema()))"
    )
    return connection.execute(query, [name]).fetchone() is not None


class PostgresStore(Store):
    def __init__(self, url: str, space: Space | None) -> None:
        self._connections = Connections(url)
        self._measurements = Measurements(self)
        super().__init__(self._connections.name, space)

    def _prepare(self, space: Space | None) -> None:
        with self._connections.transaction() as connection:
            if _exists(connection, "dvpf_gallery"):
                return
        if space is None:
            raise self.missing()
        parts = _parts(space)
        with self._connections.transaction(write=True) as connection:
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
            if _exists(connection, "dvpf_gallery"):  # another process was quicker
                return
            connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
            connection.execute("CREATE TABLE dvpf_gallery (header text NOT NULL)")
            connection.execute("INSERT INTO dvpf_gallery VALUES (%s)", [Header(space).encode()])
            vectors = ", ".join(f"{part} vector({space.width // len(parts)}) NOT NULL" for part in parts)
            connection.execute(
                "CREATE TABLE dvpf_people (slot bigint GENERATED ALWAYS AS IDENTITY, photos bigint NOT NULL, "
                f"weight float8 NOT NULL, {vectors}, identity bytea PRIMARY KEY)"
            )
            for column in ("identity", *parts):
                # No sample of names or templates goes into the planner's statistics, which a deletion would miss.
                connection.execute(f"ALTER TABLE dvpf_people ALTER {column} SET STATISTICS 0")
                if space.width <= _WIDEST_IN_A_ROW:  # scored where it lies, without unpacking
                    connection.execute(f"ALTER TABLE dvpf_people ALTER {column} SET STORAGE PLAIN")

    @contextmanager
    def _begin(self, write: bool) -> Iterator[Records]:
        with self._connections.transaction(write) as connection:
            yield _Records(connection)

    def _search(self, queries: np.ndarray, count: int, breadth: int) -> list[list[tuple[bytes, float]]]:
        """Through the index, or with a `breadth` of 0 exactly."""
        parts = _parts(self.space)
        negated_products = [f"{part} <#> %({part})s::vector" for part in parts]
        score = " + ".join(f"{'abs' if self.space.blocks else '-'}({product})" for product in negated_products)
        order = negated_products[0] if breadth else "score DESC"
        statement = f"SELECT identity, {score} AS score FROM dvpf_people ORDER BY {order} LIMIT {count:d}"
        found = []
        with self.transaction() as records:
            assert isinstance(records, _Records)
            if breadth:
                records.connection.execute(
                    f"SET LOCAL hnsw.ef_search = {breadth:d}; SET LOCAL hnsw.iterative_scan = strict_order; "
                    "SET LOCAL enable_seqscan = off"
                )
            for query in queries:
                values = dict(zip(parts, map(str, query.reshape(len(parts), -1).tolist()), strict=True))
                found.append(records.connection.execute(statement, values, binary=True).fetchall())
        return found

    def _measure_breadth(self) -> tuple[float, int]:
        """The narrowest search of the index that finds poor photos of the enrolled, or 0 if none does."""
        with self.transaction() as records:
            templates = np.reshape([one.template for one in records.sample(_RECALL_PROBES)], (-1, self.space.width))
        noise = np.random.default_rng(0).standard_normal(templates.shape)
        noise = unit(noise - templates * (noise * templates).sum(1, keepdims=True))
        probes = _RECALL_SCORE * templates + np.sqrt(1 - _RECALL_SCORE**2) * noise
        for breadth in _BREADTHS:
            best = [hits[0][1] for hits in self._search(probes, 1, breadth) if hits]
            if best and sum(score > _RECALL_SCORE - 1e-4 for score in best) >= _RECALL * len(probes):
                return breadth, len(probes)
        return 0, len(probes)

    def _breadth(self) -> int:
        with self.transaction() as records:
            assert isinstance(records, _Records)
            if not _exists(records.connection, _INDEX):
                return 0
        return int(self._measurements.current(_BREADTH, records.header, self._measure_breadth).value)

    def search(self, queries: np.ndarray, count: int) -> list[list[tuple[bytes, float]]]:
        breadth = self._breadth() if count <= _BREADTHS[-1] else 0
        return self._search(queries, count, max(breadth, count) if breadth else 0)

    def is_indexed(self) -> bool:
        return self._breadth() > 0

    def build_index(self) -> bool:
        if self.space.blocks:
            raise GalleryError(
                "pgvector's indexes cannot rank by the blinded score, so this gallery is searched exactly."
            )
        with self._connections.transaction(write=True) as connection:
            connection.execute(f"CREATE INDEX IF NOT EXISTS {_INDEX} ON dvpf_people USING hnsw (part_0 vector_ip_ops)")
        if self._measurements.renew(_BREADTH, self.header(), self._measure_breadth).value:
            return True
        with self._connections.transaction(write=True) as connection:
            connection.execute(f"DROP INDEX IF EXISTS {_INDEX}")  # it would only slow enrolment down
        return False

    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with self._connections.transaction() as connection, connection.cursor("templates", binary=True) as cursor:
            cursor.execute(f"SELECT slot, {_template_sql(self.space)} FROM dvpf_people")
            while rows := cursor.fetchmany(PAGE_ROWS):
                slots, templates = zip(*rows, strict=True)
                yield np.array(slots), _floats(b"".join(templates)).reshape(len(rows), -1)

    def close(self) -> None:
        self._connections.close()
