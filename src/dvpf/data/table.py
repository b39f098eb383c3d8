"""Rows from any source: small columns in memory, vectors or images read in chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, compress
from typing import Any

import numpy as np
import pyarrow as pa

from dvpf.data.importers.images import ImageRef, LeftOut, image_chunks
from dvpf.data.names import FILE_COLUMNS, best_match, column_key, is_file_name
from dvpf.data.stamps import Stamp, is_same_backbone
from dvpf.errors import DvpfError, listing, warn
from dvpf_gallery.fitted import row_fingerprints

CHUNK_ROWS = 4096
IN_MEMORY_BYTES = 384 * 2**20
_FEW_VECTOR_BYTES = 128 * 2**20
UNNAMED_LABEL = "label"


@dataclass(frozen=True)
class Source:
    """One input as it was read, with the labels that were given for it."""

    rows: "Table"
    labels: tuple["Table", ...] = ()


@dataclass(frozen=True)
class Table:
    """Rows with their small columns. X is float32 [n, d] for vectors, and uint8 [n, 3, height, width] for images."""

    name: str
    rows: int
    columns: dict[str, pa.ChunkedArray]
    vectors: Callable[[], Iterator[np.ndarray]] | None = None
    images: Callable[[], Iterator[ImageRef]] | None = None
    image_size: tuple[int, int] | None = None  # images are resized to this; without it they must all agree
    stamp: Stamp = field(default_factory=Stamp)  # the backbone or funnel that made the vectors
    lines: Sequence[int] | None = None
    index: np.ndarray | None = None  # unnamed row numbers, as pandas writes them; they may be a key
    joins: tuple[str, ...] = ()  # how labels from elsewhere were matched to these rows
    sources: tuple[Source, ...] = ()  # the inputs whose rows these are, in order
    left_out: Sequence[LeftOut] = ()  # the files of a photo folder that are not among the rows
    has_unnamed_label: bool = False  # the column UNNAMED_LABEL came without a name, and takes the one that is asked for

    def __len__(self) -> int:
        return self.rows

    def place(self, row: int) -> str:
        """Name a row for a message."""
        return place_in(self.name, self.lines)(row)

    def find(self, name: str) -> str | None:
        """Return the table's own spelling of a column's name, or None if it has no such column."""
        if name in self.columns:
            return name
        found = [present for present in self.columns if column_key(present) == column_key(name)]
        if not found and "." in name:  # a field of JSON by its whole path, such as payload.gender
            found = [present for present in self.columns if column_key(name).endswith(f".{column_key(present)}")]
        if len(found) > 1:
            raise DvpfError(f"{self.name}: {name!r} could mean {listing(found)}. Spell it as one of them.")
        return found[0] if found else None

    def column(self, name: str) -> pa.ChunkedArray:
        if (found := self.find(name)) is None:
            remedy = f"Its columns are {listing(self.columns)}." if self.columns else "Give its labels with --labels."
            raise DvpfError(f"{self.name} has no column {name!r}. {remedy}")
        return self.columns[found]

    @cached_property
    def file_column(self) -> str | None:
        """A column with one of the usual names, or else the first that holds names of photos or recordings."""
        usual = next(filter(None, map(self.find, FILE_COLUMNS)), None)
        return usual or next((name for name, cells in self.columns.items() if is_file_name(cells[0].as_py())), None)

    def texts(self, name: str) -> list[str]:
        return [str(cell) for cell in self.column(name).to_pylist()]

    def files(self) -> list[str]:
        return self.texts(self.file_column or "file")

    def names_like(self, wanted: Sequence[str]) -> list[str]:
        """Return the file names or, where there are none, the column of text that holds most of the wanted names."""
        names = [name for name, column in self.columns.items() if column.type in (pa.string(), pa.large_string())]
        return self.files() if self.file_column or not names else best_match(wanted, map(self.texts, names))

    def chunks(self) -> Iterator[np.ndarray]:
        if self.images is not None:
            return image_chunks(self.images(), self.image_size, self.place)
        if self.vectors is None:
            raise DvpfError(
                f"{self.name} has no 'embedding' or 'image' column. Its columns are {listing(self.columns)}. "
                "Name the one that holds the vectors with --column."
            )
        return self.vectors()

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of X."""
        return tuple(next(self.chunks()).shape[1:])

    @property
    def row_bytes(self) -> int:
        """The memory that one row of X takes, as float32 numbers or as pixels."""
        return int(np.prod(self.shape)) * (4 if self.images is None else 1)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return X at the given rows, holding no more than those in memory."""
        order = np.argsort(rows, kind="stable")
        wanted = rows[order]
        taken = np.empty((len(rows), *self.shape), np.float32 if self.images is None else np.uint8)
        for span, chunk in with_spans(self.chunks()):
            first, last = np.searchsorted(wanted, [span.start, span.stop])
            taken[order[first:last]] = chunk[wanted[first:last] - span.start]
            if last == len(wanted):
                break
        return taken

    def load(self) -> np.ndarray:
        return np.concatenate(list(self.chunks()))

    def select(self, mask: np.ndarray) -> "Table":
        if mask.all():
            return self

        def vectors() -> Iterator[np.ndarray]:
            return (chunk[mask[span]] for span, chunk in with_spans(self.chunks()) if mask[span].any())

        images = self.images
        return replace(
            self,
            rows=int(mask.sum()),
            columns={name: column.filter(pa.array(mask)) for name, column in self.columns.items()},
            vectors=self.vectors and vectors,
            images=images and (lambda: compress(images(), mask)),
            index=None if self.index is None else self.index[mask],
            lines=self.lines and list(compress(self.lines, mask)),
            sources=(),
        )

    def decoded(self) -> "Table":
        """Return the table with X decoded once and for all, if it is small. Vectors are cheap to read again."""
        if self.rows * self.row_bytes > (_FEW_VECTOR_BYTES if self.images is None else IN_MEMORY_BYTES):
            return self
        if self.images is None:
            chunks = list(self.chunks())
            return replace(self, vectors=lambda: iter(chunks))
        pixels = self.load().transpose(0, 2, 3, 1)
        return replace(self, images=lambda: iter(pixels))


def regrouped(chunks: Iterable[np.ndarray], least_rows: int) -> Iterator[np.ndarray]:
    """Join chunks until they have at least so many rows."""
    held: list[np.ndarray] = []
    for chunk in chunks:
        held.append(chunk)
        if sum(map(len, held)) >= least_rows:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


def with_spans(chunks: Iterable[Any]) -> Iterator[tuple[slice, Any]]:
    """Yield each chunk after the slice of rows that it holds."""
    start = 0
    for chunk in chunks:
        yield slice(start, start + len(chunk)), chunk
        start += len(chunk)


def place_in(name: str, lines: Sequence[int] | None = None, start: int = 0) -> Callable[[int], str]:
    """Return a function that names, for a message, a row of the chunk that begins at `start`."""
    if lines is not None:
        return lambda row: f"{name}, row {start + row + 1} (line {lines[start + row]})"
    return lambda row: f"{name}, row {start + row + 1} (index {start + row})"


def _different_makers(tables: Sequence[Table], maker: str, first: object, second: object) -> DvpfError:
    return DvpfError(
        f"{listing(table.name for table in tables)} come from different {maker}s ({first} and {second}), so their "
        f"vectors cannot be compared. Make them all with one {maker}."
    )


def common_stamp(tables: Sequence[Table]) -> Stamp:
    """Return the stamp that the tables share. Vectors of different funnels or backbones are refused."""
    funnels = [table.stamp["funnel"] for table in tables if table.stamp.get("funnel")]
    backbones = [table.stamp["backbone"] for table in tables if table.stamp.get("backbone")]
    fingerprints = list(dict.fromkeys(funnel["fingerprint"] for funnel in funnels if funnel["fingerprint"]))
    if len(fingerprints) > 1:
        raise _different_makers(tables, "funnel", *fingerprints[:2])
    for first, second in combinations({backbone["fingerprint"]: backbone for backbone in backbones}.values(), 2):
        if not is_same_backbone(first, second):
            raise _different_makers(tables, "backbone", first["fingerprint"], second["fingerprint"])
    stamp = Stamp(funnel=funnels[-1]) if funnels else Stamp()
    if evidence := [table.stamp["evidence"] for table in tables if "evidence" in table.stamp]:
        stamp["evidence"] = evidence[-1]
    if backbones:
        stamp["backbone"] = backbones[-1]
    return stamp


def check_alike(tables: Sequence[Table]) -> None:
    first, *others = tables
    for table in others:
        if table.shape != first.shape:
            raise DvpfError(
                f"{table.name} has rows of shape {table.shape}, but {first.name} has {first.shape}. "
                "Make all the data with the same backbone and size."
            )


def check_comparable(tables: Sequence[Table]) -> None:
    """Refuse tables whose vectors cannot be scored against each other."""
    common_stamp(tables)
    check_alike(tables)
    if any(table.images is not None for table in tables):
        names = listing(table.name for table in tables)
        raise DvpfError(f"{names} must hold vectors. Run `dvpf embed` on images first.")
    if len({"funnel" in table.stamp for table in tables}) > 1:
        warn("Only one side says which funnel released it. The scores mean nothing unless the same funnel made both.")


def _chain(readers: Iterable[Callable[[], Iterator[Any]] | None]) -> Callable[[], Iterator[Any]] | None:
    present = [reader for reader in readers if reader is not None]
    return (lambda: (item for reader in present for item in reader())) if present else None


def concatenate(tables: Sequence[Table], name: str) -> Table:
    """Return one table after another. A column that some lack is missing there."""
    if len(tables) == 1:
        return tables[0]
    if any(table.vectors for table in tables):
        check_alike(tables)
    columns = {}
    for column in {column_key(column): column for table in reversed(tables) for column in table.columns}.values():
        parts = [t.column(column) if t.find(column) else pa.chunked_array([pa.nulls(len(t))]) for t in tables]
        kinds = {part.type for part in parts} - {pa.null()}
        if len(kinds) > 1 and any(map(pa.types.is_nested, kinds)):
            continue  # lists cannot become text, and are never labels
        kind = kinds.pop() if len(kinds) == 1 else pa.string()
        columns[column] = pa.chunked_array([chunk for part in parts for chunk in part.cast(kind).chunks], kind)
    return replace(
        tables[0],
        name=name,
        rows=sum(map(len, tables)),
        columns=columns,
        vectors=_chain(table.vectors for table in tables),
        images=_chain(table.images for table in tables),
        stamp=common_stamp(tables),
        lines=None,
        index=None,
        joins=tuple(join for table in tables for join in table.joins),
        sources=tuple(source for table in tables for source in table.sources or (Source(table),)),
    )


def fingerprints_of(*tables: Table) -> np.ndarray:
    """Return a hash of each row of the tables, in order."""
    return np.concatenate([row_fingerprints(x) for table in tables for x in table.chunks()])
