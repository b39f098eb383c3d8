"""Embeddings for the gallery's commands, from the files that can be read without `dvpf` and so without torch."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.funnel import Funnel, as_releases
from dvpf_gallery.identities import Identity, key_of

EMBEDDING = "embedding"
IDENTITY = "identity"
FILE = "file"
_NEWEST_STAMP = 2
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Rows:
    name: str
    chunks: Iterable[np.ndarray]
    identities: list | None = None
    files: list | None = None
    stamp: Mapping = field(default_factory=dict)  # which backbone or funnel made them

    def people(self, column: str) -> list[Identity]:
        if self.identities is None:
            raise GalleryError(
                f"{self.name} has no column {column!r}. Name the column with --identity or the person with --name, or "
                "pass --person-folders for photos."
            )
        for row, identity in enumerate(self.identities):
            try:
                key_of(identity)
            except GalleryError as error:
                raise GalleryError(f"{self.name}, row {row + 1}, column {column!r}: {error}") from error
        return self.identities

    def one_person(self, name: str) -> str:
        if len(others := set(map(repr, self.identities or ()))) > 1:
            raise GalleryError(f"It names {len(others):,} people, whom --name would pool into one. Leave that out.")
        return name

    def label(self, row: int) -> dict[str, object]:
        return {"row": row} | ({FILE: self.files[row]} if self.files else {})

    def releases(self, funnel: Funnel, released: bool) -> np.ndarray:
        parts: list[np.ndarray] = []
        for chunk in self.chunks:
            first_row = sum(map(len, parts))
            parts.append(as_releases(chunk, funnel.width, first_row) if released else funnel.release(chunk, first_row))
        return np.concatenate(parts)

    def are_released(self, funnel: Funnel) -> bool:
        """By their stamp. Rows of another funnel or backbone are refused."""
        if mark := self.stamp.get("funnel"):
            if mark["fingerprint"] != funnel.fingerprint:
                raise GalleryError(
                    f"{self.name} was released by funnel {mark['fingerprint']}, not by {funnel.fingerprint}. "
                    "Give the raw embeddings, or apply the gallery's funnel to them."
                )
            return True
        trained = funnel.backbone or {}
        given = self.stamp.get("backbone") or {}
        if len({trained.get("fingerprint"), given.get("fingerprint")} - {None}) > 1:
            raise GalleryError(
                f"{self.name} was embedded by {given['name']}, but the funnel was trained behind {trained['name']} and "
                "would hide nothing here. Embed with that backbone."
            )
        return False


def _is_matrix(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.ndim in (1, 2) and array.size > 0


def _read_numpy(path: Path, column: str, identity: str) -> Rows | None:
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return Rows(str(path), [np.atleast_2d(loaded)]) if _is_matrix(loaded) and column == EMBEDDING else None
    with loaded:
        if not _is_matrix(x := loaded.get(column)) or loaded.keys() - {column, identity, FILE}:
            return None
        identities, files = (np.ravel(loaded[key]).tolist() if key in loaded else None for key in (identity, FILE))
    return Rows(str(path), [np.atleast_2d(x)], identities, files)


def _read_parquet(path: Path, column: str, identity: str) -> Rows | None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path)
    schema = file.schema_arrow
    names = [name for name in schema.names if name.strip().casefold() in (identity.casefold(), FILE)]
    if column not in schema.names or set(names) - {identity, FILE} or not file.metadata.num_rows:
        return None
    kind = schema.field(column).type
    stamp = json.loads((schema.metadata or {}).get(b"dvpf", "{}"))
    (stamp,) = stamp if isinstance(stamp, list) else [stamp]
    holds_floats = kind.num_fields == 1 and pa.types.is_floating(kind.field(0).type) and not pa.types.is_struct(kind)
    if not holds_floats or stamp.get("format_version", 1) > _NEWEST_STAMP:
        return None

    def chunks() -> Iterator[np.ndarray]:
        for batch in file.iter_batches(_CHUNK_ROWS, columns=[column]):
            yield batch[0].to_numpy(zero_copy_only=False)

    columns = file.read(names).to_pydict()
    return Rows(str(path), chunks(), columns.get(identity), columns.get(FILE), stamp)


def read_plain(path: Path, column: str, identity: str) -> Rows | None:
    """None for any other file, even a damaged one: `dvpf` reads far more, and knows what to say about the rest."""
    if path.with_name(path.name + ".dvpf.json").exists():
        return None
    try:
        if path.suffix in (".npy", ".npz"):
            return _read_numpy(path, column, identity)
        if path.suffix == ".parquet" and find_spec("pyarrow"):
            return _read_parquet(path, column, identity)
    except (OSError, ValueError, EOFError, AttributeError, BadZipFile):
        return None
    return None
