"""Read embeddings for the gallery's commands, from the files that need neither `dvpf` nor torch.

The limits on a file's size hold for `dvpf`'s readers too.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.funnel import EMBEDDING, Funnel
from dvpf_gallery.identities import Identity, key_of, names_of_codes, spelling_of

MAX_WIDTH = 16_384
# Of whatever is read whole: text, .npz and MATLAB files, and the columns beside vectors that stream.
MAX_UNPACKED_BYTES = 4 * 2**30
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
    embed: Callable[[np.ndarray], Iterator[np.ndarray]] | None = None  # for photos: those of a mask, NaN if one fails

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Put the file's name before a refusal, in which the gallery names only the row."""
        try:
            yield
        except (StoreError, LookupError):
            raise
        except GalleryError as error:
            raise GalleryError(f"{self.name}: {error}") from error

    def people(self, column: str) -> list[Identity]:
        if self.identities is None:
            raise GalleryError(
                f"{self.name} has no column {column!r}. Name the column with --identity, pass --person-folders for "
                "photos, or enrol one person with --name."
            )
        for row, identity in enumerate(self.identities):
            try:
                key_of(identity)
            except GalleryError as error:
                raise GalleryError(f"{self.name}, row {row + 1}, column {column!r}: {error}") from error
        return self.identities

    def one_person(self, name: str) -> str:
        named = (str(identity) for identity in self.identities or ())
        if len(others := {spelling_of(key_of(text)) for text in named if text.strip()}) > 1:
            raise GalleryError(f"It names {len(others):,} people, whom --name would pool into one. Leave that out.")
        return name

    def label(self, row: int) -> dict[str, object]:
        return {"row": row} | ({FILE: self.files[row]} if self.files else {})

    def are_released(self, funnel: Funnel) -> bool:
        """Say by their stamp whether the rows are releases. Rows of another funnel or backbone are refused."""
        if mark := self.stamp.get("funnel"):
            if mark["fingerprint"] != funnel.space.fingerprint:
                raise GalleryError(
                    f"{self.name} was released by funnel {mark['fingerprint']}, not by {funnel.space.fingerprint}. "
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


def class_names(schema: Any) -> dict[str, list[str]]:
    """Return the classes of each column that `datasets` wrote as a `ClassLabel`, whose cells are only codes."""
    record = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = record.get("info", {}).get("features", {})
    return {name: f["names"] for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"}


def _check_size(path: Path, unpacked: int, remedy: str) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise GalleryError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. {remedy}")


def _check_width(path: Path, width: int) -> None:
    if width > MAX_WIDTH:
        raise GalleryError(f"{path}: vectors are {width:,} wide; give vectors of 1 to {MAX_WIDTH:,} numbers.")


def _read_numpy(path: Path, column: str, identity: str) -> Rows | None:
    loaded = np.load(path, mmap_mode="r")
    identities = files = None
    if isinstance(loaded, np.ndarray):
        x = loaded if column == EMBEDDING else None
    else:
        with loaded, ZipFile(path) as archive:
            _check_size(path, sum(entry.file_size for entry in archive.infolist()), "Use .npy or Parquet.")
            x = None if loaded.keys() - {column, identity, FILE} else loaded.get(column)
            identities, files = (np.ravel(loaded[key]).tolist() if key in loaded else None for key in (identity, FILE))
    if x is None or not _is_matrix(x):
        return None
    _check_width(path, x.shape[-1])
    return Rows(str(path), [np.atleast_2d(x)], identities, files)


def _check_parquet_limits(path: Path, metadata: Any, column: str, whole_columns: list[str]) -> None:
    unpacked = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for part in map(group.column, range(group.num_columns)):
            if part.path_in_schema in whole_columns:
                unpacked += max(part.total_uncompressed_size, 8 * part.num_values)  # repeats take no room in the file
            elif part.path_in_schema.startswith(f"{column}."):
                _check_width(path, part.num_values // max(group.num_rows, 1))
    _check_size(path, unpacked, "Split it into several files.")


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
    _check_parquet_limits(path, file.metadata, column, names)

    def chunks() -> Iterator[np.ndarray]:
        try:
            for batch in file.iter_batches(_CHUNK_ROWS, columns=[column]):
                yield batch[0].to_numpy(zero_copy_only=False)
        except (OSError, pa.ArrowException) as error:
            raise GalleryError(f"It is damaged or cut short ({error}). Copy or export it again.") from error

    columns = file.read(names).to_pydict()
    for name, classes in class_names(schema).items():
        if name in columns and pa.types.is_integer(schema.field(name).type):
            columns[name] = names_of_codes(columns[name], classes)
    return Rows(str(path), chunks(), columns.get(identity), columns.get(FILE), stamp)


def read_plain(path: Path, column: str, identity: str) -> Rows | None:
    """Read a .npy, .npz or Parquet file. Any other, or a damaged one, gives None and is left to `dvpf`."""
    if path.with_name(path.name + ".dvpf.json").exists():
        return None
    try:
        if path.suffix in (".npy", ".npz"):
            return _read_numpy(path, column, identity)
        if path.suffix == ".parquet" and find_spec("pyarrow"):
            return _read_parquet(path, column, identity)
    except GalleryError:
        raise
    except (OSError, ValueError, EOFError, AttributeError, MemoryError, BadZipFile, zlib.error):
        return None
    return None
