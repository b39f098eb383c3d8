"""Where a gallery's tables lie in PostgreSQL, and how they are made."""

import re
from dataclasses import dataclass

import psycopg
from psycopg import sql

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.stores.header import Header, Space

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
