"""From the arguments of `dvpf gallery` to rows and identities."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dvpf_gallery import Gallery, GalleryError, StoreError
from dvpf_gallery.files import EMBEDDING, IDENTITY, Rows, read_plain
from dvpf_gallery.funnel import Funnel
from dvpf_gallery.identities import Identity


def read(source: str, funnel: Funnel, column: str | None, identity: str | None, **others: Any) -> Rows:
    path = Path(source).expanduser()
    if not any(others.values()) and (rows := read_plain(path, column or EMBEDDING, identity or IDENTITY)):
        return rows
    if find_spec("dvpf") is None:
        reason = "is not an .npy or .npz of floats, or these options need more" if path.exists() else "does not exist"
        raise GalleryError(
            f"{source} {reason}. The gallery alone reads .npy, .npz and, with pyarrow, Parquet. Photos, other tables "
            "and files with a .dvpf.json beside them need all of dvpf."
        )
    from dvpf.commands.gallery_rows import Reading, read_rows

    return read_rows(source, funnel, Reading(column, identity, **others))


@contextmanager
def naming(rows: Rows) -> Iterator[None]:
    """The gallery says which row it refuses, but does not know the file."""
    try:
        yield
    except (StoreError, LookupError):
        raise
    except GalleryError as error:
        raise GalleryError(f"{rows.name}: {error}") from error


def identity_meant(gallery: Gallery, name: str) -> Identity:
    """A command line has only text. A store that began in format 1 may know the number 7, and not the text."""
    is_number = re.fullmatch(r"0|-?[1-9][0-9]{0,99}", name)
    return int(name) if is_number and name not in gallery and int(name) in gallery else name
