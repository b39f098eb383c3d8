"""Find a data set's files, and read its own label codes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.file_names import file_names, locate
from dvpf.data.importers.photo_folders import find_photos
from dvpf.data.labels import class_key, read_classes
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing


def find_file(folder: Path, *patterns: str) -> Path | None:
    """In the folder or one below it, whatever the letter case."""
    entries = sorted(folder.iterdir())
    below = [
        inner
        for entry in entries
        if entry.is_dir()
        for inner in entry.iterdir()
        if inner.suffix.lower() in (".txt", ".csv", ".gz", "")
    ]
    return next(
        (
            p
            for pattern in patterns
            for p in (*entries, *sorted(below))
            if p.is_file() and Path(p.name.lower()).match(pattern)
        ),
        None,
    )


def require_file(folder: Path, *patterns: str) -> Path:
    if (path := find_file(folder, *patterns)) is None:
        raise DvpfError(f"{folder} has no {patterns[0]}. Give the data set's own folder as --source.")
    return path


def with_images(table: Table, folder: Path) -> Table:
    """Find each row's file anywhere under `folder`. One that is absent is skipped later, with its reason."""
    files = find_photos(folder).files
    rows = locate(
        file_names(table, required=True) or [], [file.relative_to(folder).as_posix() for file in files], str(folder)
    )
    return replace(table, images=lambda: (files[row] if row >= 0 else None for row in rows))


def recoded(table: Table, name: str, meanings: dict[str, str | None]) -> pa.ChunkedArray:
    """A column with each value replaced by its meaning. Any other value is an error; a blank stays blank."""
    lookup = {
        "": None,
        **{class_key(v): v for v in meanings.values() if v},
        **{class_key(k): v for k, v in meanings.items()},
    }
    labels = read_classes([table], name)
    for code, label in enumerate(labels.classes):
        if class_key(label) not in lookup:
            where = table.place(int(np.argmax(labels.codes == code)))
            raise DvpfError(f"{where}: {label!r} is not a known {name}. Use one of {listing(meanings)}.")
    names = np.array([*(lookup[class_key(label)] for label in labels.classes), None], dtype=object)
    return pa.chunked_array([pa.array(names[labels.codes], pa.string())])
