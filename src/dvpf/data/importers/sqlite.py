"""Tables from an SQLite database, which is opened for reading only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from dvpf.data.importers.arrow import from_scan, holds_vector
from dvpf.data.importers.text import check_size
from dvpf.data.importers.vectors import numbered_columns
from dvpf.data.names import Choice, column_key
from dvpf.data.table import CHUNK_ROWS, Table
from dvpf.errors import DvpfError, listing, warn

_TYPES = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string(), "BLOB": pa.large_binary()}


@dataclass(frozen=True)
class _Query:
    """A table, with the rows to which its foreign keys point, such as each face's person."""

    tables: list[str]
    source: str
    order: list[str]
    columns: dict[str, str]  # from each name to its SQL


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _folded(name: str) -> bytes:
    """Return the spelling by which SQLite matches a name: in any case of its ASCII letters."""
    return name.encode().lower()


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        uri = f"{path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            yield database
    except (sqlite3.Error, UnicodeError) as error:
        raise DvpfError(f"{path} cannot be read as an SQLite database ({error}). Copy or export it again.") from error


def _plain_tables(database: sqlite3.Connection) -> list[str]:
    """List the tables, without views and virtual tables, which are programs, or the storage behind those."""
    found = database.execute("SELECT name, rootpage FROM sqlite_master WHERE type = 'table'").fetchall()
    internal = ("sqlite_", *(f"{name}_" for name, page in found if not page))
    return [name for name, page in found if page and not _folded(name).startswith(tuple(map(_folded, internal)))]


def _names(database: sqlite3.Connection, table: str, condition: str = "1") -> list[str]:
    """List a table's columns, with the generated ones that table_info leaves out."""
    return [name for (name,) in database.execute(f"SELECT name FROM pragma_table_xinfo(?) WHERE {condition}", [table])]


def _query(database: sqlite3.Connection, table: str) -> _Query:
    tables = [table]
    source = f"{_quoted(table)} AS t"
    columns = {name: f"t.{_quoted(name)}" for name in _names(database, table)}
    plain = {_folded(name): name for name in _plain_tables(database)}
    links = database.execute('SELECT "table", "from", "to" FROM pragma_foreign_key_list(?)', [table]).fetchall()
    for number, (parent, mine, theirs) in enumerate(links):
        primary = _names(database, parent, "pk") if _folded(parent) in plain else []
        if len(primary) != 1 or _folded(theirs or primary[0]) != _folded(primary[0]):
            continue  # only a primary key is sure to give one row for each
        parent = plain[_folded(parent)]
        tables.append(parent)
        source += f" LEFT JOIN {_quoted(parent)} AS p{number} ON p{number}.{_quoted(primary[0])} = t.{_quoted(mine)}"
        for name in _names(database, parent, "NOT pk"):
            is_taken = _folded(name) in map(_folded, columns)
            columns[f"{parent}.{name}" if is_taken else name] = f"p{number}.{_quoted(name)}"
    # Without an order, an index may hand over the labels in another order than the vectors.
    try:
        database.execute(f"SELECT _rowid_ FROM {_quoted(table)} LIMIT 0")
        order = ["t._rowid_"]
    except sqlite3.OperationalError:
        order = [columns[name] for name in _names(database, table, "pk ORDER BY pk")]
    return _Query(tables, source, order, columns)


def _has_vectors(database: sqlite3.Connection, table: str, choice: Choice) -> bool:
    names = _names(database, table)
    first = database.execute(f"SELECT {', '.join(map(_quoted, names))} FROM {_quoted(table)}").fetchone()
    if first is None:
        return False
    families = numbered_columns(names)
    if choice.name:
        return bool(choice.among([f"{table}.{name}" for name in [*names, *families]]))
    has_numbered = any(len(family) > 4 for family in families.values())
    return has_numbered or "embedding" in map(column_key, names) or any(map(holds_vector, names, first))


def _choose_table(path: Path, database: sqlite3.Connection, choice: Choice) -> str:
    tables = _plain_tables(database)
    found = tables if len(tables) == 1 else [table for table in tables if _has_vectors(database, table, choice)]
    if len(found) != 1:
        raise DvpfError(
            f"{path} has {len(found) or 'no'} tables of vectors among its plain tables: {listing(found or tables)}. "
            "Name one with --column TABLE.COLUMN. Copy a view or a virtual table into a plain one first."
        )
    return found[0]


def _column_type(database: sqlite3.Connection, query: _Query, sql: str) -> str:
    """Return the widest type that the column holds, since any cell may have any type."""
    found = {kind.upper() for (kind,) in database.execute(f"SELECT DISTINCT typeof({sql}) FROM {query.source}")}
    return next((kind for kind in reversed(_TYPES) if kind in found), "TEXT")


def _census(database: sqlite3.Connection, query: _Query) -> tuple[int, float]:
    """Return the count and the sum of the row ids. Labels and vectors are read in passes that must agree."""
    return database.execute(f"SELECT count(*), total({query.order[0]}) FROM {query.source}").fetchone()


def _held_bytes(database: sqlite3.Connection, query: _Query, rows: int) -> float:
    """Return how much is in memory at once. The largest column counts by one chunk, since the vectors stream."""
    totals = ", ".join(f"total(length({sql}))" for sql in query.columns.values())
    *others, largest = sorted(database.execute(f"SELECT {totals} FROM {query.source}").fetchone())
    return sum(others) + largest * min(1, CHUNK_ROWS / max(rows, 1))


def read_sqlite(path: Path, choice: Choice) -> Table:
    with _opened(path) as database:
        query = _query(database, _choose_table(path, database, choice))
        if others := [table for table in _plain_tables(database) if table not in query.tables]:
            warn(f"Only {listing(query.tables)} is read from {path}. It also has the tables {listing(others, 5)}.")
        census = _census(database, query)
        rows = census[0]
        kinds = {name: _column_type(database, query, sql) for name, sql in query.columns.items()}
        check_size(path, _held_bytes(database, query, rows), "Drop the huge columns.")
    schema = pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})

    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        selected = ", ".join(f"CAST({query.columns[name]} AS {kinds[name]})" for name in columns)
        with _opened(path) as database:
            database.execute("BEGIN")
            if _census(database, query) != census:
                raise DvpfError(f"{path} gained or lost rows while it was read. Give a copy that nothing writes to.")
            cursor = database.execute(f"SELECT {selected} FROM {query.source} ORDER BY {', '.join(query.order)}")
            while records := cursor.fetchmany(size):
                cells = dict(zip(columns, zip(*records, strict=True), strict=True))
                yield pa.table(cells, pa.schema([schema.field(name) for name in columns]))

    return from_scan(str(path), schema, rows, scan, choice)
