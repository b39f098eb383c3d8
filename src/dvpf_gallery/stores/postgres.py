"""A gallery in PostgreSQL with pgvector, which the server searches."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.evidence import Evidence, Finding
from dvpf_gallery.scores import unit
from dvpf_gallery.stores.base import Store
from dvpf_gallery.stores.connections import Connections, Work
from dvpf_gallery.stores.header import Space
from dvpf_gallery.stores.measurements import Measurements
from dvpf_gallery.stores.person import Person
from dvpf_gallery.stores.postgres_records import PostgresRecords
from dvpf_gallery.stores.postgres_tables import Tables, extension_schema, parts_of

_INDEX = "dvpf_people_by_template"
_WIDEST_TO_INDEX = 2000
_OLDEST_PGVECTOR_TO_INDEX = (0, 8, 4)  # before it, building or vacuuming an HNSW index could overflow or corrupt it
_BREADTH = "index_breadth"
_BREADTHS = (40, 100, 200, 400, 1000)  # how many candidates the index follows; pgvector allows no more
_RECALL = 0.99
_RECALL_PROBES = 500
_RECALL_SCORE = 0.5  # a poor photo of an enrolled person; better ones are easier to find


class PostgresStore(Store):
    def __init__(self, url: str, space: Space | None) -> None:
        self._connections = Connections(url)
        self._measurements = Measurements(self, Evidence())
        super().__init__(self._connections.name, space)

    def _prepare(self, space: Space | None) -> None:
        with self._connections.transaction(Work.LOOKUP) as connection:
            self._tables = Tables.first_on_search_path(connection, self.name)
            exists = self._tables.exists(connection, "dvpf_gallery")
        self.schema = self._tables.schema
        if not exists:
            if space is None:
                raise self.missing()
            with self._connections.transaction(Work.WRITE) as connection:
                self._tables.create(connection, space)
        with self._connections.transaction(Work.LOOKUP) as connection:
            self._connections.search_path = self._tables.search_path(extension_schema(connection))

    @contextmanager
    def _begin(self, write: bool, wait: float) -> Iterator[PostgresRecords]:
        with self._connections.transaction(Work.WRITE if write else Work.LOOKUP, wait) as connection:
            yield PostgresRecords(self.name, connection, self._tables)

    @contextmanager
    def _reading(self, work: Work) -> Iterator[PostgresRecords]:
        with self._connections.transaction(work) as connection:
            records = PostgresRecords(self.name, connection, self._tables)
            self._read_header(records)
            yield records

    def _check_whole(self) -> None:
        with self._reading(Work.LOOKUP) as records:
            records.check_whole()

    def prepare_to_delete(self) -> None:
        """The server decides when the bytes go."""

    def keys(self) -> list[bytes]:
        with self._reading(Work.SCAN) as records:
            records.check_whole()
            return records.keys()

    def sample(self, count: int) -> list[Person]:
        with self._reading(Work.SCAN) as records:
            return records.sample(count)

    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with self._reading(Work.SCAN) as records:
            records.check_whole()
            yield from records.templates()

    def _search(self, queries: np.ndarray, count: int, breadth: int) -> list[list[tuple[bytes, float]]]:
        """Through the index, or with a `breadth` of 0 exactly."""
        parts = parts_of(self.space)
        negated_products = [f"{part} <#> %({part})s::vector" for part in parts]
        score = " + ".join(f"{'abs' if self.space.blocks else '-'}({product})" for product in negated_products)
        order = negated_products[0] if breadth else "score DESC"
        statement = self._tables.sql(
            f"SELECT identity, {score} AS score FROM @dvpf_people ORDER BY {order} LIMIT {count:d}"
        )
        found = []
        with self._reading(Work.SCAN) as records:
            if breadth:
                records.connection.execute(
                    f"SET LOCAL hnsw.ef_search = {breadth:d}; SET LOCAL hnsw.iterative_scan = strict_order; "
                    "SET LOCAL enable_seqscan = off"
                )
            for query in queries:
                values = dict(zip(parts, map(str, query.reshape(len(parts), -1).tolist()), strict=True))
                found.append(records.connection.execute(statement, values, binary=True).fetchall())
            records.connection.execute("SET LOCAL enable_seqscan = off")
            records.filed_under({key for hits in found for key, _ in hits})  # reading them checks them for damage
        return found

    def _measure_breadth(self) -> Finding:
        """The narrowest search of the index that finds poor photos of the enrolled, or 0 if none does."""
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
        with self._reading(Work.LOOKUP) as records:
            if not self._tables.exists(records.connection, _INDEX):
                return 0
        return int(self._measurements.current(_BREADTH, records.header, self._measure_breadth).value)

    def search(self, queries: np.ndarray, count: int) -> list[list[tuple[bytes, float]]]:
        self.check_whole()
        breadth = self._breadth() if count <= _BREADTHS[-1] else 0
        return self._search(queries, count, max(breadth, count) if breadth else 0)

    def is_indexed(self) -> bool:
        return self._breadth() > 0

    def _check_indexable(self) -> None:
        if self.space.blocks:
            raise GalleryError(
                "pgvector's indexes cannot rank by the blinded score, so this gallery is searched exactly."
            )
        if self.space.width > _WIDEST_TO_INDEX:
            raise GalleryError(
                f"pgvector indexes at most {_WIDEST_TO_INDEX:,} numbers and these templates have {self.space.width:,}, "
                "so this gallery is searched exactly. For an index, train the funnel with a smaller --latent-dim."
            )
        with self._reading(Work.LOOKUP) as records:
            (version,) = records.run("SELECT extversion FROM pg_extension WHERE extname = 'vector'").fetchall()[0]
        if tuple(map(int, version.split("."))) < _OLDEST_PGVECTOR_TO_INDEX:
            raise GalleryError(
                f"The index of pgvector {version} can become corrupt, so this gallery is searched exactly. Install "
                f"{'.'.join(map(str, _OLDEST_PGVECTOR_TO_INDEX))} or later, and run ALTER EXTENSION vector UPDATE."
            )

    def build_index(self) -> bool:
        self._check_indexable()
        with self._connections.transaction(Work.WRITE) as connection:
            create = f"CREATE INDEX IF NOT EXISTS {_INDEX} ON @dvpf_people USING hnsw (part_0 vector_ip_ops)"
            self._tables.run(connection, create)
        if self._measurements.renew(_BREADTH, self.header(), self._measure_breadth).value:
            return True
        with self._connections.transaction(Work.WRITE) as connection:
            self._tables.run(connection, f"DROP INDEX IF EXISTS @{_INDEX}")  # it would only slow enrolment down
        return False

    def close(self) -> None:
        self._connections.close()
