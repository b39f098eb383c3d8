"""People in PostgreSQL's tables."""

import re
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import psycopg
from psycopg import sql

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.identities import filed_under
from dvpf_gallery.stores.base import ROWS_PER_READ, Records
from dvpf_gallery.stores.records import Header, Person, Space, have_unit_length

_CREATION_LOCK = 0x64767066
_WIDEST_IN_A_ROW = 1500  # wider templates do not fit a page beside the longest key
_PATH_ENTRY = re.compile(r'"((?:[^"]|"")*)"|([^,\s]+)')
_OWN_SCHEMA = "$user"


def parts_of(space: Space) -> list[str]:
    """Each block of a template has a column, so that the server can score it."""
    return [f"part_{number}" for number in range(space.blocks or 1)]


def _quoted(name: str) -> str:
    return sql.Identifier(name).as_string()


def extension_schema(connection: psycopg.Connection) -> str | None:
    query = (
        "SELECT nspname, has_schema_privilege(n.oid, 'USAGE') FROM pg_extension "
        "JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'vector'"
    )
    name, is_usable = connection.execute(query).fetchone() or (None, True)
    if not is_usable:
        raise GalleryError(f"pgvector lies in the schema {name!r}, which this user may not use. Grant USAGE on it.")
    return name


@dataclass(frozen=True)
class Tables:
    schema: str

    @classmethod
    def first_on_search_path(cls, connection: psycopg.Connection, store: str) -> "Tables":
        """The server silently skips a schema that it cannot use, and would open the gallery of the next."""
        query = "SELECT current_setting('search_path'), current_schema(), current_user::text"
        path, usable, user = connection.execute(query).fetchall()[0]
        names = [quoted.replace('""', '"') or bare.lower() for quoted, bare in _PATH_ENTRY.findall(path)]
        names = [user if name == _OWN_SCHEMA else name for name in names if name != _OWN_SCHEMA or usable == user]
        if not names or names[0] != usable:
            raise GalleryError(
                f"{store}: the first schema of the search path ({path}) does not exist, or this user may not use it. "
                "Check its spelling, put a name with capitals in double quotes, or create it and grant USAGE."
            )
        return cls(usable)

    def search_path(self, extension: str | None) -> str:
        return ", ".join(map(_quoted, filter(None, (self.schema, extension))))

    def sql(self, statement: str) -> str:
        """With the schema before each name that is written as @name. It is escaped, as psycopg would misread a %."""
        escaped = _quoted(self.schema).replace("\\", "\\\\").replace("%", r"\0025")
        return statement.replace("@", f"U&{escaped}.")

    def run(self, connection: psycopg.Connection, statement: str, *values: object) -> psycopg.Cursor:
        return connection.execute(self.sql(statement), values, binary=True)

    def exists(self, connection: psycopg.Connection, name: str) -> bool:
        query = "SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = %s AND nspname = %s"
        return connection.execute(query, [name, self.schema]).fetchone() is not None

    def create(self, connection: psycopg.Connection, space: Space) -> None:
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
        if self.exists(connection, "dvpf_gallery"):  # another process was quicker
            return
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        connection.execute(f"SET LOCAL search_path = {self.search_path(extension_schema(connection))}")
        parts = parts_of(space)
        vectors = ", ".join(f"{part} vector({space.width // len(parts)}) NOT NULL" for part in parts)
        self.run(connection, "CREATE TABLE @dvpf_gallery (header text NOT NULL)")
        self.run(connection, "INSERT INTO @dvpf_gallery VALUES (%s)", Header(space).encode())
        self.run(
            connection,
            "CREATE TABLE @dvpf_people (slot bigint GENERATED ALWAYS AS IDENTITY, photos bigint NOT NULL, "
            f"weight float8 NOT NULL, {vectors}, identity bytea PRIMARY KEY)",
        )
        for column in ("identity", *parts):
            # No sample of names or templates goes into the planner's statistics, which a deletion would miss.
            self.run(connection, f"ALTER TABLE @dvpf_people ALTER {column} SET STATISTICS 0")
            if space.width <= _WIDEST_IN_A_ROW:  # scored where it lies, without unpacking
                self.run(connection, f"ALTER TABLE @dvpf_people ALTER {column} SET STORAGE PLAIN")
        self.add_format_2(connection)
        self._revoke_default_grants(connection)

    def add_format_2(self, connection: psycopg.Connection) -> None:
        for statement in (
            "ALTER TABLE @dvpf_gallery REPLICA IDENTITY FULL",  # or it could not be updated once it is published
            "ALTER TABLE @dvpf_people ADD checksum bigint, ADD spelling bytea",  # the second only for an untidy name
            "ALTER TABLE @dvpf_people ALTER checksum SET STATISTICS 0, ALTER spelling SET STATISTICS 0",
            "CREATE INDEX dvpf_people_by_spelling ON @dvpf_people (spelling) WHERE spelling IS NOT NULL",
        ):
            self.run(connection, statement)

    def _revoke_default_grants(self, connection: psycopg.Connection) -> None:
        """Some hosts give every new table to the anonymous role of a web API."""
        query = (
            "SELECT DISTINCT relname::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
            "FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace, aclexplode(relacl) "
            "WHERE nspname = %s AND relname = ANY(%s) AND grantee <> relowner"
        )
        ours = ["dvpf_gallery", "dvpf_people", "dvpf_people_slot_seq"]
        for table, role in connection.execute(query, [self.schema, ours]).fetchall():
            connection.execute(f"REVOKE ALL ON {_quoted(self.schema)}.{table} FROM {role}")


_VECTOR_HEAD = struct.Struct(">HH")  # pgvector's binary form: the width, a zero, and the numbers
_FLOAT = np.dtype(">f4")


def _floats(numbers: bytes) -> np.ndarray:
    return np.frombuffer(numbers, _FLOAT).astype(np.float32)


def _spelling(key: bytes) -> bytes | None:
    return place if (place := filed_under(key)) != key else None


class PostgresRecords(Records):
    def __init__(self, store: str, connection: psycopg.Connection, tables: Tables) -> None:
        super().__init__(store)
        self.connection = connection
        self._tables = tables

    def run(self, statement: str, *values: object) -> psycopg.Cursor:
        return self._tables.run(self.connection, statement, *values)

    @property
    def _template(self) -> str:
        parts = parts_of(self.header.space)
        return " || ".join(f"substr(vector_send({part}), {_VECTOR_HEAD.size + 1})" for part in parts)

    def _people(self, condition: str, *values: object) -> list[Person]:
        columns = (
            f"identity, {self._template}, photos, weight, slot, {'NULL' if self.header.is_outdated else 'checksum'}"
        )
        people = []
        for key, numbers, *counts, checksum in self.run(f"SELECT {columns} FROM @dvpf_people {condition}", *values):
            people.append(Person(key, _floats(numbers), *counts))
            if not people[-1].is_intact(checksum):
                raise self.damaged_person()
        return people

    def filed_under(self, places: Collection[bytes]) -> list[Person]:
        if self.header.is_outdated:
            return self._people("WHERE identity = ANY(%b)", list(places))
        return self._people("WHERE identity = ANY(%b) OR spelling = ANY(%b)", list(places), list(places))

    def at(self, slots: Sequence[int]) -> list[Person]:
        return self._people("WHERE slot = ANY(%s::bigint[])", list(slots))

    def sample(self, count: int) -> list[Person]:
        drawn = "SELECT identity FROM @dvpf_people ORDER BY hashint8(slot) LIMIT %s"
        return sorted(self._people(f"JOIN ({drawn}) s USING (identity)", count), key=lambda person: person.slot or 0)

    def keys(self) -> list[bytes]:
        return [key for (key,) in self.run("SELECT identity FROM @dvpf_people ORDER BY slot")]

    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with self.connection.cursor("templates", binary=True) as cursor:
            cursor.execute(self._tables.sql(f"SELECT slot, {self._template} FROM @dvpf_people"))
            while rows := cursor.fetchmany(ROWS_PER_READ):
                slots, numbers = zip(*rows, strict=True)
                templates = _floats(b"".join(numbers)).reshape(len(rows), -1)
                if not have_unit_length(templates).all():
                    raise self.damaged_person()
                yield np.array(slots), templates

    def check_whole(self) -> None:
        """In one statement, so that no write comes between the header and the count."""
        text, people = self.run("SELECT header, (SELECT count(*) FROM @dvpf_people) FROM @dvpf_gallery").fetchall()[0]
        self.header = Header.decode(text, self.store)
        self.check_count(people)

    def put(self, people: Sequence[Person]) -> None:
        self.remove([person for person in people if person.slot is not None])
        parts = parts_of(self.header.space)
        table = f"@dvpf_people (identity, spelling, checksum, photos, weight, {', '.join(parts)})"
        rows = [
            (
                [person.key, _spelling(person.key), person.checksum, person.photos, person.weight],
                person.template.astype(_FLOAT).reshape(len(parts), -1),
            )
            for person in people
        ]
        cursor = self.connection.cursor()
        if self._has_row_security():  # which rules COPY out
            insert = f"INSERT INTO {table} VALUES (%s, %s, %s, %s, %s{', %s::vector' * len(parts)})"
            cursor.executemany(self._tables.sql(insert), [[*row, *map(str, blocks.tolist())] for row, blocks in rows])
            return
        with cursor.copy(self._tables.sql(f"COPY {table} FROM STDIN (FORMAT BINARY)")) as copy:
            copy.set_types(["bytea", "bytea", "int8", "int8", "float8", *["bytea"] * len(parts)])
            for row, blocks in rows:
                copy.write_row([*row, *(_VECTOR_HEAD.pack(len(block), 0) + block.tobytes() for block in blocks)])

    def _has_row_security(self) -> bool:
        query = "SELECT 1 WHERE row_security_active(format('%%I.dvpf_people', %s::text))"
        return self.run(query, self._tables.schema).fetchone() is not None

    def remove(self, people: Sequence[Person]) -> None:
        keys = [person.key for person in people]
        if keys and self.run("DELETE FROM @dvpf_people WHERE identity = ANY(%b)", keys).rowcount != len(keys):
            raise GalleryError(
                f"{self.store} did not let this user delete. Nothing was changed. Check its row policies."
            )

    def read_header(self, lock: bool) -> str:
        return next((text for (text,) in self.run(f"SELECT header FROM @dvpf_gallery {'FOR UPDATE' * lock}")), "")

    def write_header(self, text: str) -> None:
        self.run("UPDATE @dvpf_gallery SET header = %s", text)

    def lock_for_upgrade(self) -> None:
        self.run("LOCK TABLE @dvpf_gallery, @dvpf_people")

    def upgrade(self) -> None:
        """Rewriting every row would take hours under an index, so people get a checksum with their next photo."""
        try:
            self._tables.add_format_2(self.connection)
        except psycopg.errors.InsufficientPrivilege as error:
            raise GalleryError(
                f"{self.store} has an earlier format, and only the owner of its tables can upgrade it. Nothing was "
                "changed. Run `dvpf gallery calibrate --funnel FILE` once as that user."
            ) from error
        untidy = [(spelling, key) for key in self.keys() if (spelling := _spelling(key))]
        update = self._tables.sql("UPDATE @dvpf_people SET spelling = %s WHERE identity = %s")
        self.connection.cursor().executemany(update, untidy)
