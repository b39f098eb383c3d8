"""A gallery's tables in PostgreSQL: where they lie, how they are made, and the people in them."""

import re
import struct
import zlib
from collections.abc import Collection, Iterator, Sequence
from itertools import compress

import numpy as np
import psycopg
from psycopg import sql

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.identities import filed_under
from dvpf_gallery.scores import NOWHERE, in_blocks
from dvpf_gallery.stores.base import ROWS_PER_READ
from dvpf_gallery.stores.records import Header, History, People, Person, Records, Space, have_unit_length

_CREATION_LOCK = 0x64767066
_WIDEST_IN_A_ROW = 1500  # wider templates do not fit a page beside the longest key
_PATH_ENTRY = re.compile(r'"((?:[^"]|"")*)"|([^,\s]+)')
_NUMBERS = ("slot", "photos", "weight", "fitted_photos")  # the columns that tell nobody's name or face
_OWN_SCHEMA = "$user"
_VECTOR_HEAD = struct.Struct(">HH")  # pgvector's binary form: the width, a zero, and the numbers
_FLOAT = np.dtype(">f4")


def parts_of(space: Space) -> list[str]:
    """Return the columns of a template. Each block has its own, so that the server can score it."""
    return [f"part_{number}" for number in range(space.blocks or 1)]


def _quoted(name: str) -> str:
    return sql.Identifier(name).as_string()


def first_schema(connection: psycopg.Connection, store: str) -> str:
    """Return the search path's first schema. The server skips one that it cannot use, and would open the next."""
    query = "SELECT current_setting('search_path'), current_schema(), current_user::text"
    path, usable, user = connection.execute(query).fetchall()[0]
    names = [quoted.replace('""', '"') or bare.lower() for quoted, bare in _PATH_ENTRY.findall(path)]
    names = [user if name == _OWN_SCHEMA else name for name in names if name != _OWN_SCHEMA or usable == user]
    if not names or names[0] != usable:
        raise GalleryError(
            f"{store}: the first schema of the search path ({path}) does not exist, or this user may not use it. "
            "Check its spelling, put a name with capitals in double quotes, or create it and grant USAGE."
        )
    return usable


def _floats(numbers: bytes) -> np.ndarray:
    return np.frombuffer(numbers, _FLOAT).astype(np.float32)


def _vectors(rows: np.ndarray) -> list[bytes]:
    head = _VECTOR_HEAD.pack(rows.shape[1], 0)
    numbers = rows.astype(_FLOAT, order="C")
    return [head + row for row in numbers.view(f"V{rows.shape[1] * _FLOAT.itemsize}")[:, 0].tolist()]


def _spelling(key: bytes) -> bytes | None:
    return place if (place := filed_under(key)) != key else None


class PostgresRecords(Records):
    def __init__(self, store: str, connection: psycopg.Connection, schema: str) -> None:
        self.store = store
        self.connection = connection
        self._schema = schema

    def sql(self, statement: str) -> str:
        """Put the schema before each name that is written as @name. It is escaped, as psycopg would misread a %."""
        escaped = _quoted(self._schema).replace("\\", "\\\\").replace("%", r"\0025")
        return statement.replace("@", f"U&{escaped}.")

    def run(self, statement: str, *values: object) -> psycopg.Cursor:
        return self.connection.execute(self.sql(statement), values, binary=True)

    def exists(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = %s AND nspname = %s"
        return self.run(query, name, self._schema).fetchone() is not None

    def search_path(self) -> str:
        """Return the gallery's schema and pgvector's, as SQL."""
        query = (
            "SELECT nspname, has_schema_privilege(n.oid, 'USAGE') FROM pg_extension "
            "JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'vector'"
        )
        name, is_usable = self.run(query).fetchone() or (None, True)
        if not is_usable:
            raise GalleryError(f"pgvector lies in the schema {name!r}, which this user may not use. Grant USAGE on it.")
        return ", ".join(map(_quoted, filter(None, (self._schema, name))))

    def create_tables(self, space: Space) -> None:
        self.run("SELECT pg_advisory_xact_lock(%s)", _CREATION_LOCK)
        if self.exists("dvpf_gallery"):  # another process was quicker
            return
        self.run("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        self.connection.execute(f"SET LOCAL search_path = {self.search_path()}")
        parts = parts_of(space)
        vectors = ", ".join(f"{part} vector({space.width // len(parts)}) NOT NULL" for part in parts)
        history = ", ".join(f"{column} bigint NOT NULL" for column in History._fields)
        self.run("CREATE TABLE @dvpf_gallery (header text NOT NULL)")
        self.run("INSERT INTO @dvpf_gallery VALUES (%s)", Header(space).encode())
        self.run(
            "CREATE TABLE @dvpf_people (slot bigint GENERATED ALWAYS AS IDENTITY, photos bigint NOT NULL, "
            f"weight float8 NOT NULL, {history}, {vectors}, identity bytea PRIMARY KEY)"
        )
        if space.width <= _WIDEST_IN_A_ROW:  # scored where it lies, without unpacking
            for column in ("identity", *parts):
                self.run(f"ALTER TABLE @dvpf_people ALTER {column} SET STORAGE PLAIN")
        self._add_format_2()
        self.revoke_default_grants("dvpf_gallery", "dvpf_people", "dvpf_people_slot_seq")

    def keep_out_of_statistics(self, table: str) -> None:
        """Let no sample of names or templates into the planner's statistics, which a deletion would miss."""
        every_column = self.run(f"SELECT * FROM @{table} LIMIT 0").description or ()
        columns = [_quoted(column.name) for column in every_column if column.name not in _NUMBERS]
        self.run(f"ALTER TABLE @{table} {', '.join(f'ALTER {column} SET STATISTICS 0' for column in columns)}")

    def _add_format_2(self) -> None:
        self.run("ALTER TABLE @dvpf_gallery REPLICA IDENTITY FULL")  # or it could not be updated once it is published
        self.run("ALTER TABLE @dvpf_people ADD checksum bigint, ADD spelling bytea")  # only untidy names get a spelling
        self.keep_out_of_statistics("dvpf_people")
        self.run("CREATE INDEX dvpf_people_by_spelling ON @dvpf_people (spelling) WHERE spelling IS NOT NULL")

    def revoke_default_grants(self, *ours: str) -> None:
        """Close the new tables to other roles. Some hosts give every new table to the anonymous role of a web API."""
        query = (
            "SELECT DISTINCT relname::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
            "FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace, aclexplode(relacl) "
            "WHERE nspname = %s AND relname = ANY(%s) AND grantee <> relowner"
        )
        for table, role in self.connection.execute(query, [self._schema, list(ours)]).fetchall():
            self.connection.execute(f"REVOKE ALL ON {_quoted(self._schema)}.{table} FROM {role}")

    @property
    def _template(self) -> str:
        parts = parts_of(self.header.space)
        return " || ".join(f"substr(vector_send({part}), {_VECTOR_HEAD.size + 1})" for part in parts)

    @property
    def _history(self) -> tuple[str, ...]:
        return History._fields if self.header.keeps_history else ()

    def _people(self, condition: str, *values: object) -> list[Person]:
        checksums = "NULL" if self.header.is_outdated else "checksum"
        columns = ", ".join(["identity", self._template, "photos, weight, slot", checksums, *self._history])
        rows = self.run(f"SELECT {columns} FROM @dvpf_people {condition}", *values)
        people = []
        for key, numbers, photos, weight, slot, checksum, *history in rows:
            people.append(Person(key, _floats(numbers), photos, weight, slot, History(*history) if history else None))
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
        return sorted(self._people(f"JOIN ({drawn}) s USING (identity)", count), key=lambda person: person.slot)

    def keys(self) -> list[bytes]:
        return [key for (key,) in self.run("SELECT identity FROM @dvpf_people ORDER BY slot")]

    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with self.connection.cursor("templates", binary=True) as cursor:
            cursor.execute(self.sql(f"SELECT slot, {self._template} FROM @dvpf_people"))
            while rows := cursor.fetchmany(ROWS_PER_READ):
                slots, numbers = zip(*rows, strict=True)
                templates = _floats(b"".join(numbers)).reshape(len(rows), -1)
                if not have_unit_length(templates).all():
                    raise self.damaged_person()
                yield np.array(slots), templates

    def check_whole(self) -> None:
        """Compare the people's count with the header's, in one statement so that no write comes between them."""
        text, people = self.run("SELECT header, (SELECT count(*) FROM @dvpf_people) FROM @dvpf_gallery").fetchall()[0]
        self.header = Header.decode(text, self.store)
        self.check_count(people)

    def put(self, people: People) -> None:
        self._delete(list(compress(people.keys, people.slots != NOWHERE)))
        parts = parts_of(self.header.space)
        table = f"@dvpf_people (identity, spelling, checksum, photos, weight, {', '.join([*self._history, *parts])})"
        types = ["bytea", "bytea", "int8", "int8", "float8", *["int8"] * len(self._history)]
        checksums = map(zlib.crc32, people.pack(self.header.keeps_history))
        numbers = (people.photos, people.weights, *people.histories.T[: len(self._history)])
        rows = zip(people.keys, map(_spelling, people.keys), checksums, *(one.tolist() for one in numbers), strict=True)
        blocks = in_blocks(people.templates, len(parts)).swapaxes(0, 1)
        cursor = self.connection.cursor()
        row_security = "SELECT 1 WHERE row_security_active(format('%%I.dvpf_people', %s::text))"
        if self.run(row_security, self._schema).fetchone():  # which rules COPY out
            insert = f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(types))}{', %s::vector' * len(parts)})"
            texts = zip(rows, *(map(str, block.tolist()) for block in blocks), strict=True)
            cursor.executemany(self.sql(insert), [[*row, *vectors] for row, *vectors in texts])
            return
        with cursor.copy(self.sql(f"COPY {table} FROM STDIN (FORMAT BINARY)")) as copy:
            copy.set_types([*types, *["bytea"] * len(parts)])
            for row, *vectors in zip(rows, *map(_vectors, blocks), strict=True):
                copy.write_row([*row, *vectors])

    def remove(self, people: Sequence[Person]) -> None:
        self._delete([person.key for person in people])

    def _delete(self, keys: list[bytes]) -> None:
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
        """Add the columns. People get a checksum with their next photo: rewriting an indexed table takes hours."""
        try:
            self._add_format_2()
        except psycopg.errors.InsufficientPrivilege as error:
            raise GalleryError(
                f"{self.store} has an earlier format, and only the owner of its tables can upgrade it. Nothing was "
                "changed. Run `dvpf gallery calibrate --funnel FILE` once as that user."
            ) from error
        untidy = [(spelling, key) for key in self.keys() if (spelling := _spelling(key))]
        update = self.sql("UPDATE @dvpf_people SET spelling = %s WHERE identity = %s")
        self.connection.cursor().executemany(update, untidy)
