"""Where a gallery keeps its people."""

import os
from pathlib import Path

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.stores.base import Space, Store
from dvpf_gallery.stores.sqlite import SqliteStore


def open_store(location: str | os.PathLike[str], space: Space | None) -> Store:
    """With a `space`, a store that does not exist is created, and that of another funnel is refused."""
    scheme, is_url, _ = os.fspath(location).partition("://")
    if not is_url:
        return SqliteStore(Path(location).expanduser(), space)
    if scheme not in ("postgresql", "postgres"):
        raise GalleryError(f"A gallery cannot be kept at {scheme}://. Give a file's path or a postgresql:// URL.")
    try:
        from dvpf_gallery.stores.postgres import PostgresStore
    except ImportError as error:
        raise GalleryError('A PostgreSQL gallery needs psycopg. Run: pip install "psycopg[binary]"') from error
    return PostgresStore(os.fspath(location), space)
