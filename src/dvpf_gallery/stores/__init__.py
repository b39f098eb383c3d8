"""Where a gallery keeps its people."""

import os
import re
from pathlib import Path

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.stores.base import Store
from dvpf_gallery.stores.records import Space
from dvpf_gallery.stores.sqlite import SqliteStore

_POSTGRES = ("postgresql://", "postgres://")
# What other programs take for a connection or a database in memory. As a file's name it could show a password.
_NO_PATH = re.compile(
    r"://|^:memory:|^\s*(file|sqlite|jdbc|postgres\w*)[:+]|(^|[\s;])(host|hostaddr|port|dbname|user|password|service)\s*=",
    re.IGNORECASE,
)


def open_store(location: str | os.PathLike[str], space: Space | None) -> Store:
    """Open a store. With a `space`, one that does not exist is created, and that of another funnel is refused."""
    if not isinstance(location, str | os.PathLike):
        raise GalleryError(f"A gallery's store is a file's path or a postgresql:// URL, not {type(location).__name__}.")
    location = os.fspath(location)
    if not location.startswith(_POSTGRES):
        if _NO_PATH.search(location):
            raise GalleryError(
                "A gallery cannot be kept at this address, connection string or SQLite URI. Give a file's plain path, "
                "or as text a URL such as postgresql://user@host/database."
            )
        return SqliteStore(Path(location).expanduser(), space)
    try:
        from dvpf_gallery.stores.postgres import PostgresStore
    except ImportError as error:
        raise GalleryError('A PostgreSQL gallery needs psycopg. Run: pip install "psycopg[binary]"') from error
    return PostgresStore(location, space)
