"""Tables from everything that Arrow can hold: Parquet, Feather, `datasets` and data frames."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import feather

from dvpf.data.formats.images import IMAGE_SUFFIXES, ImageRef, is_image_name
from dvpf.data.formats.vectors import UNNAMED, column_key, find_vector_columns, is_printed_vector, to_matrix
from dvpf.data.limits import MAX_UNPACKED_BYTES
from dvpf.data.stamps import METADATA_KEY, decode_stamp
from dvpf.data.table import CHUNK_ROWS, Table, place_in
from dvpf.errors import DvpfError, listing

Scan = Callable[[list[str], int], Iterator[pa.Table]]  # (columns, rows per chunk) -> chunks
_IMAGES_PER_SCAN = 256


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    record = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = record.get("info", {}).get("features", {})
    return {name: f["names"] for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"}


def _plain(column: pa.ChunkedArray, class_names: list[str] | None) -> pa.ChunkedArray:
    if class_names is not None and pa.types.is_integer(column.type):
        return pc.take(pa.array(class_names), pc.if_else(pc.less(column, 0), None, column))
    column = column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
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
    printed = [name for name, cell in first.items() if is_printed_vector(cell or "")]
    return find_vector_columns(schema, column, source, printed)


def _with_keys_named(columns: dict[str, pa.ChunkedArray]) -> tuple[dict[str, pa.ChunkedArray], np.ndarray | None]:
    """An unnamed column is a key. Whole numbers become the index, and anything else gets a name."""
    named = {name: column for name, column in columns.items() if not UNNAMED.fullmatch(name)}
    index = None
    for column in (column for name, column in columns.items() if name not in named and not column.null_count):
        try:
            index = column.cast(pa.int64()).to_numpy()  # the last one wins: pandas adds the older ones to the right
        except pa.ArrowException:
            wished = "file" if is_image_name(column[0].as_py()) else "key"
            named[wished if wished not in named else f"{wished} {len(named) + 1}"] = column
    return named, index


def _pandas_range(schema: pa.Schema, rows: int) -> np.ndarray | None:
    """pandas stores an evenly counting index as metadata alone."""
    for entry in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(entry, dict) and len(index := np.arange(entry["start"], entry["stop"], entry["step"])) == rows:
            return index
    return None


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
    others = [n for n in schema.names if n not in set(x_columns)]
    small = pa.concat_tables(scan(others, 2**16)) if others else pa.table({})
    class_names = _class_names(schema)
    columns, index = _with_keys_named({other: _plain(small[other], class_names.get(other)) for other in others})

    def vectors() -> Iterator[np.ndarray]:
        start = 0
        width = None
        for chunk in scan(x_columns, CHUNK_ROWS):
            matrix = to_matrix(chunk.select(x_columns), place_in(name, lines, start), width)
            start = start + len(matrix)
            width = matrix.shape[1]
            yield matrix

    def images() -> Iterator[ImageRef]:
        for chunk in scan(x_columns, _IMAGES_PER_SCAN):
            yield from (_image_ref(cell, Path(name).parent) for cell in chunk.column(0).to_pylist())

    return Table(
        name,
        rows,
        columns,
        vectors=vectors if x_columns and not image else None,
        images=images if image else None,
        stamp=decode_stamp((schema.metadata or {}).get(METADATA_KEY.encode(), b"{}"), name),
        lines=lines,
        index=_pandas_range(schema, rows) if index is None else index,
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
        schema = pq.read_schema(path)
        metadata = pq.read_metadata(path)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(error) from error
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size / max(group.num_rows, 1) * min(group.num_rows, _IMAGES_PER_SCAN) > MAX_UNPACKED_BYTES:
            raise DvpfError(f"{path}: a few rows unpack to over {MAX_UNPACKED_BYTES:,} bytes. Drop the huge columns.")
    return from_scan(str(path), schema, metadata.num_rows, scan, column, **options)


def read_feather(path: Path, column: str | None, **options: Any) -> Table:
    try:
        table = feather.read_table(path, memory_map=True)
    except (pa.ArrowException, OSError) as error:
        raise DvpfError(f"{path} is damaged or is not Feather ({error}). Copy or export it again.") from error
    return from_arrow(str(path), table, column, **options)


def frame_to_arrow(frame: Any) -> pa.Table | None:
    """A pandas, polars or Arrow table, with its index; None for anything else."""
    if type(frame).__module__.startswith("polars.") and hasattr(frame, "lazy"):
        return frame.lazy().collect().to_arrow()
    if not isinstance(frame, pd.DataFrame):
        return frame if isinstance(frame, pa.Table) else None
    names = [
        name if name is not None and name not in frame.columns else f"__index_level_{n}__"
        for n, name in enumerate(frame.index.names)
    ]
    index = {str(name): as_column(frame.index.get_level_values(n)) for n, name in enumerate(names)}
    if frame.columns.has_duplicates:
        raise DvpfError(
            f"The table has more than one column called {listing(frame.columns[frame.columns.duplicated()])}. "
            "Rename them."
        )
    return pa.table({**index, **{str(name): as_column(frame[name]) for name in frame.columns}})


def as_column(values: Any) -> pa.ChunkedArray:
    """Python or NumPy values as a column; a mixture of types becomes text."""
    try:
        return pa.chunked_array([pa.array(values, from_pandas=True)])
    except (pa.ArrowException, OverflowError, TypeError):
        values = [v.tolist() if hasattr(v, "tolist") else v for v in values]  # str() of a tensor would round it
        return pa.chunked_array([pa.array([None if v is None else str(v) for v in values], pa.string())])
