"""Tables from everything that Arrow can hold: Parquet, `datasets`, CSV and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dvpf.data.formats.grid import read_grid
from dvpf.data.formats.images import IMAGE_SUFFIXES, ImageRef
from dvpf.data.formats.text import read_text
from dvpf.data.formats.vectors import column_key, find_vector_columns, to_matrix
from dvpf.data.limits import MAX_UNPACKED_BYTES
from dvpf.data.stamps import METADATA_KEY
from dvpf.data.table import CHUNK_ROWS, Table, place_in
from dvpf.errors import DvpfError, listing

Scan = Callable[[list[str], int], Iterator[pa.Table]]  # (columns, rows per chunk) -> chunks
_INDEX_COLUMN = re.compile(r"(Unnamed: \d+|__index_level_\d+__|)")
_PRINTED_LIST = re.compile(r"\[\s*[-+.\d]")
_IMAGES_PER_SCAN = 256


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    record = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = record.get("info", {}).get("features", {})
    return {name: f["names"] for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"}


def _plain(column: pa.ChunkedArray, class_names: list[str] | None) -> pa.ChunkedArray:
    if class_names is not None and pa.types.is_integer(column.type):
        return pc.take(pa.array(class_names), pc.if_else(pc.less(column, 0), None, column))
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _image_ref(cell: Any, folder: Path) -> ImageRef:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    return folder / cell.replace("\\", "/") if isinstance(cell, str) else cell


def _image_column(schema: pa.Schema, column: str | None, first_cell: Callable[[str], Any]) -> str | None:
    keys = {column_key(name): name for name in schema.names}
    name = keys.get(column_key(column or "image"))
    if name is None or (column is None and "embedding" in keys):
        return None
    cell = first_cell(name)
    is_path = isinstance(cell, str) and Path(cell).suffix.lower() in IMAGE_SUFFIXES
    if is_path and column is None and find_vector_columns(schema, None, "The table"):
        return None  # file names beside numbered columns
    return name if is_path or isinstance(cell, dict | bytes) else None


def _vector_columns(schema: pa.Schema, column: str | None, source: str, scan: Scan) -> list[str]:
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    first = next(scan(texts, 1)).to_pylist()[0] if texts else {}
    printed = [name for name, cell in first.items() if _PRINTED_LIST.match(cell or "")]
    return find_vector_columns(schema, column, source, printed)


def from_scan(
    name: str,
    schema: pa.Schema,
    rows: int,
    scan: Scan,
    column: str | None,
    *,
    labels_only: bool = False,
    lines: Sequence[int] | None = None,
) -> Table:
    if not rows:
        raise DvpfError(f"{name} has no rows. Give a table with one row per record.")
    image = None if labels_only else _image_column(schema, column, lambda n: next(scan([n], 1))[0][0].as_py())
    x_columns = [] if labels_only else [image] if image else _vector_columns(schema, column, name, scan)
    others = [n for n in schema.names if n not in set(x_columns) and not _INDEX_COLUMN.fullmatch(n)]
    small = pa.concat_tables(scan(others, 2**16)) if others else pa.table({})
    class_names = _class_names(schema)

    def vectors() -> Iterator[np.ndarray]:
        start, width = 0, None
        for chunk in scan(x_columns, CHUNK_ROWS):
            matrix = to_matrix(chunk.select(x_columns), place_in(name, lines, start), width)
            start, width = start + len(matrix), matrix.shape[1]
            yield matrix

    def images() -> Iterator[ImageRef]:
        for chunk in scan(x_columns, _IMAGES_PER_SCAN):
            yield from (_image_ref(cell, Path(name).parent) for cell in chunk.column(0).to_pylist())

    return Table(
        name,
        rows,
        {other: _plain(small[other], class_names.get(other)) for other in others},
        vectors=vectors if x_columns and not image else None,
        images=images if image else None,
        stamp=json.loads((schema.metadata or {}).get(METADATA_KEY.encode(), b"{}")),
        lines=lines,
    )


def from_arrow(name: str, table: pa.Table, column: str | None, **options: Any) -> Table:
    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        return (table.select(columns).slice(start, size) for start in range(0, len(table), size))

    return from_scan(name, table.schema, len(table), scan, column, **options)


def from_dataset(name: str, dataset: Any, column: str | None, **options: Any) -> Table:
    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        # Through the format, since `dataset.data` ignores select() and shuffle().
        yield from dataset.select_columns(columns).with_format("arrow").iter(size)

    return from_scan(name, dataset.features.arrow_schema, len(dataset), scan, column, **options)


def read_parquet(path: Path, column: str | None, **options: Any) -> Table:
    def damaged(error: Exception) -> DvpfError:
        return DvpfError(f"{path} is damaged or is not Parquet ({error}). Copy or export it again.")

    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        try:
            # Small buffers keep a file with one huge row group from being read whole.
            with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(size, columns=columns, use_threads=False):
                    yield pa.Table.from_batches([batch])
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    try:
        schema, metadata = pq.read_schema(path), pq.read_metadata(path)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(error) from error
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size / max(group.num_rows, 1) * min(group.num_rows, _IMAGES_PER_SCAN) > MAX_UNPACKED_BYTES:
            raise DvpfError(f"{path}: a few rows unpack to over {MAX_UNPACKED_BYTES:,} bytes. Drop the huge columns.")
    return from_scan(str(path), schema, metadata.num_rows, scan, column, **options)


def read_csv(path: Path, column: str | None, **options: Any) -> Table:
    grid = read_grid(path)
    header = grid.header or [f"embedding_{index}" for index in range(len(grid.rows[0]))]
    if doubled := [name for name, count in Counter(header).items() if count > 1 and name]:
        raise DvpfError(f"{path} has more than one column called {listing(doubled)}. Give each its own name.")
    cells = zip(*grid.rows, strict=True) if grid.rows else ([] for _ in header)
    columns = {
        name: pa.array([c or None for c in values], pa.string()) for name, values in zip(header, cells, strict=True)
    }
    return from_arrow(str(path), pa.table(columns), column, lines=grid.lines, **options)


def as_column(values: Any) -> pa.ChunkedArray:
    """Python or NumPy values as a column; a mixture of types becomes text."""
    try:
        return pa.chunked_array([pa.array(values, from_pandas=True)])
    except (pa.ArrowException, OverflowError, TypeError):
        values = [v.tolist() if hasattr(v, "tolist") else v for v in values]  # str() of a tensor would round it
        return pa.chunked_array([pa.array([None if v is None else str(v) for v in values], pa.string())])


def read_json_lines(path: Path, column: str | None, **options: Any) -> Table:
    text = read_text(path)
    is_array = text.lstrip().startswith("[")
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#", "/")]
    pieces = [(1, text)] if is_array else lines
    records: list[Any] = []
    for number, piece in pieces:
        try:
            parsed = json.loads(piece)
        except (ValueError, RecursionError) as error:
            raise DvpfError(f"{path}, line {number}: not valid JSON ({error}). Write one object per line.") from error
        parsed = parsed if is_array else [parsed]
        if not all(isinstance(record, dict) for record in parsed):
            raise DvpfError(f'{path}, line {number}: write each row as an object, like {{"embedding": [0.1, 0.2]}}.')
        records += parsed
    names = dict.fromkeys(name for record in records for name in record)
    try:
        table = pa.table({name: as_column([record.get(name) for record in records]) for name in names})
    except UnicodeError as error:
        raise DvpfError(f"{path} holds broken Unicode escapes ({error}). Export it again as UTF-8.") from error
    return from_arrow(str(path), table, column, lines=None if is_array else [n for n, _ in pieces], **options)
