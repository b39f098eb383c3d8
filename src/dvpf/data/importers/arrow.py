"""Parquet, Feather and data frames, and the scan of Arrow chunks by which every table of columns is read."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import feather

from dvpf.data.importers import vectors
from dvpf.data.importers.images import ImageRef
from dvpf.data.importers.packed import Unpacker, is_packed, is_packed_vector
from dvpf.data.importers.text import check_size, is_number
from dvpf.data.names import IMAGE_SUFFIXES, Choice, column_key, is_file_name, names_vectors
from dvpf.data.stamps import METADATA_KEY, decode_stamp
from dvpf.data.table import CHUNK_ROWS, Table, place_in, with_spans
from dvpf.errors import DvpfError, listing, refusing
from dvpf_gallery.files import class_names

Scan = Callable[[list[str], int], Iterator[pa.Table]]  # (columns, rows per chunk) -> chunks
Lines = Sequence[int] | None  # where each row starts in a text file
_IMAGES_PER_SCAN = 256
_ROWS_TO_PROBE = 8
_SHORTEST_PACKED = 32  # characters; longer runs of digits may be hexadecimal
_TEXT_AND_BYTES = ("string", "large_string", "binary", "large_binary", "binary_view", "fixed_size_binary")
_BARE_NUMBERS = re.compile(r"([-+\d.eE]+[,; ]+){3,}[-+\d.eE]+")


def _plain(column: pa.ChunkedArray, classes: list[str] | None) -> pa.ChunkedArray:
    """Return the column with class names for codes, and without Arrow's dictionaries and views."""
    if classes is not None and pa.types.is_integer(column.type):
        return pc.take(pa.array(classes), pc.if_else(pc.less(column, 0), None, column))
    column = column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _on_disk(folder: Path, name: str) -> Path:
    """Return the path as the disk spells it. Each part may have its accents composed or decomposed."""
    if name.isascii():
        return folder / name
    for part in Path(name).parts:
        forms = [folder / form for form in (part, *(unicodedata.normalize(kind, part) for kind in ("NFC", "NFD")))]
        folder = next(filter(os.path.exists, forms), forms[0])
    return folder


def _image_ref(cell: Any, folder: Path) -> ImageRef:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    return _on_disk(folder, cell.replace("\\", "/")) if isinstance(cell, str) else cell


def holds_vector(name: str, cell: object) -> bool:
    """Whether a cell of text or bytes holds a vector. Under a name for vectors, less evidence will do."""
    if isinstance(cell, str) and len(cell) < _SHORTEST_PACKED and is_number(cell):  # as nearly all of a wide CSV's are
        return False
    if (isinstance(cell, str) and vectors.is_printed_vector(cell)) or is_packed_vector(cell):
        return True
    if isinstance(cell, str) and _BARE_NUMBERS.fullmatch(cell):
        return names_vectors(name) or _width(cell) >= vectors.WIDE
    return names_vectors(name) and is_packed(cell)


def _image_column(schema: pa.Schema, choice: Choice, scan: Scan) -> str | None:
    keys = {column_key(name): name for name in schema.names}
    name = keys.get(column_key(choice.name or "image"))
    if name is None or choice.number_type or (choice.name is None and "embedding" in keys):
        return None
    cell = next(scan([name], 1))[0][0].as_py()
    is_path = isinstance(cell, str) and Path(cell).suffix.lower() in IMAGE_SUFFIXES
    if is_path and choice.name is None and vectors.find_vector_columns(schema, choice, "The table", {}):
        return None  # file names beside numbered columns
    return name if is_path or (isinstance(cell, dict | bytes) and not holds_vector(name, cell)) else None


def _vector_columns(schema: pa.Schema, choice: Choice, source: str, scan: Scan) -> list[str]:
    texts = [field.name for field in schema if str(field.type).partition("[")[0] in _TEXT_AND_BYTES]
    lists = [field.name for field in schema if vectors.is_list(field.type)]
    probed = [*texts, *(lists if not choice.among(schema.names) else [])]
    first = next(scan(probed, _ROWS_TO_PROBE)).to_pydict() if probed else {}
    head = {name: [cell for cell in cells if cell] for name, cells in first.items()}
    textual = [name for name in texts if any(holds_vector(name, cell) for cell in head[name])]
    widths = {name: max(map(_width, head.get(name, [])), default=0) for name in [*lists, *textual]}
    names = vectors.find_vector_columns(schema, choice, source, widths)
    # pandas numbers a name or a class along with the coordinates beside it.
    words = {name for name, cells in head.items() if len(cells) > 1 and all(map(_is_word, cells))}
    for end in (0, -1):
        while len(names) > 2 and names[end] in words:
            del names[end]
    return names


def _width(cell: Any) -> int:
    """Return roughly how many numbers a cell holds."""
    if isinstance(cell, list):
        return _width(cell[0]) if cell and isinstance(cell[0], list) else len(cell)
    return len(cell) // 4 if is_packed(cell) else len(re.split(r"[\s,;]+", cell or ""))


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and not is_number(cell) and cell.lower().lstrip("-") not in ("nan", "inf")


def _with_keys_named(columns: dict[str, pa.ChunkedArray]) -> tuple[dict[str, pa.ChunkedArray], np.ndarray | None]:
    """Return the columns and the index. An unnamed column is a key: the index if whole, or else given a name."""
    named = {name: column for name, column in columns.items() if not vectors.UNNAMED.fullmatch(name)}
    index = None
    for column in (column for name, column in columns.items() if name not in named and not column.null_count):
        try:
            index = column.cast(pa.int64()).to_numpy()  # the last one wins: pandas adds the older ones to the right
        except pa.ArrowException:
            wished = "file" if is_file_name(column[0].as_py()) else "key"
            named[wished if wished not in named else f"{wished} {len(named) + 1}"] = column
    return named, index


def _pandas_range(schema: pa.Schema, rows: int) -> np.ndarray | None:
    """Return an evenly counting index, which pandas stores as metadata alone."""
    for entry in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(entry, dict) and len(index := np.arange(entry["start"], entry["stop"], entry["step"])) == rows:
            return index
    return None


def _matrices(name: str, scan: Scan, columns: list[str], choice: Choice, lines: Lines) -> Iterator[np.ndarray]:
    unpack = Unpacker(choice)
    width = None
    for span, chunk in with_spans(scan(columns, CHUNK_ROWS)):
        place = place_in(name, lines, span.start)
        matrix = vectors.to_matrix(unpack(chunk.select(columns), place), place, width)
        width = matrix.shape[1]
        yield matrix


def from_scan(name: str, schema: pa.Schema, rows: int, scan: Scan, choice: Choice, lines: Lines = None) -> Table:
    """Return a table that streams its vectors or images from `scan`, and holds the other columns in memory."""
    if not rows:
        raise DvpfError(f"{name} has no rows. Give a table with one row per record.")
    image = None
    x_columns = []
    if not choice.label_name:
        image = _image_column(schema, choice, scan)
        x_columns = [image] if image else _vector_columns(schema, choice, name, scan)
    if len(x_columns) > 1 and choice.sets_ids_aside:
        ids = vectors.find_id_columns(_matrices(name, scan, x_columns, choice, lines))
        x_columns = np.delete(x_columns, ids).tolist()
    taken = set(x_columns)
    others = [other for other in schema.names if other not in taken]
    small = pa.concat_tables(scan(others, 2**16)) if others else pa.table({})
    classes = class_names(schema)
    columns, index = _with_keys_named({other: _plain(small[other], classes.get(other)) for other in others})
    stamp = decode_stamp((schema.metadata or {}).get(METADATA_KEY.encode(), b"{}"), name)
    index = _pandas_range(schema, rows) if index is None else index
    table = Table(name, rows, columns, stamp=stamp, lines=lines, index=index)

    def matrices() -> Iterator[np.ndarray]:
        found = _matrices(name, scan, x_columns, choice, lines)
        return vectors.refusing_id_columns(found, name, x_columns, choice) if len(x_columns) > 1 else found

    def images() -> Iterator[ImageRef]:
        for chunk in scan(x_columns, _IMAGES_PER_SCAN):
            yield from (_image_ref(cell, Path(name).parent) for cell in chunk.column(0).to_pylist())

    return replace(table, images=images) if image else replace(table, vectors=matrices if x_columns else None)


def from_arrow(name: str, table: pa.Table, choice: Choice, lines: Lines = None) -> Table:
    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        return (table.select(columns).slice(start, size) for start in range(0, len(table), size))

    return from_scan(name, table.schema, len(table), scan, choice, lines)


def _refusing_damage(path: Path, kind: str) -> AbstractContextManager[None]:
    causes = pa.ArrowException, OSError, UnicodeDecodeError
    return refusing(f"{path} is damaged or is not {kind}", "Copy or export it again.", *causes)


def read_parquet(path: Path, choice: Choice) -> Table:
    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        # Small buffers keep a file with one huge row group from being read whole.
        with _refusing_damage(path, "Parquet"), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(size, columns=columns, use_threads=False):
                yield pa.Table.from_batches([batch])

    with _refusing_damage(path, "Parquet"):
        schema = pq.read_schema(path)
        metadata = pq.read_metadata(path)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        smallest_scan = group.total_byte_size * min(1, _IMAGES_PER_SCAN / max(group.num_rows, 1))
        check_size(f"{path}: a chunk of a few rows", smallest_scan, "Drop the huge columns.")
    return from_scan(str(path), schema, metadata.num_rows, scan, choice)


def read_feather(path: Path, choice: Choice) -> Table:
    with _refusing_damage(path, "Feather"):
        table = feather.read_table(path, memory_map=True)
    return from_arrow(str(path), table, choice)


def frame_to_arrow(frame: Any) -> pa.Table | None:
    """Convert a pandas, polars or Arrow table, with its index. Anything else gives None."""
    if type(frame).__module__.startswith("polars.") and hasattr(frame, "lazy"):
        return frame.lazy().collect().to_arrow()
    if not isinstance(frame, pd.DataFrame):
        return frame if isinstance(frame, pa.Table) else None
    if len(doubled := frame.columns[frame.columns.duplicated()]):
        raise DvpfError(f"The table has more than one column called {listing(doubled)}. Rename them.")
    index = {}
    for level, name in enumerate(frame.index.names):
        is_named = name is not None and name not in frame.columns
        index[str(name) if is_named else f"__index_level_{level}__"] = as_column(frame.index.get_level_values(level))
    return pa.table(index | {str(name): as_column(frame[name]) for name in frame.columns})


def unwrap_vector(value: Any) -> Any:
    """Return the numbers of one of pgvector's objects, which gives them only when asked, or else the value itself."""
    is_wrapped = type(value).__module__.startswith("pgvector.") and hasattr(value, "to_numpy")
    return value.to_numpy() if is_wrapped else value


def as_column(values: Any) -> pa.ChunkedArray:
    """Convert Python or NumPy values to a column. A mixture of types becomes text."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.chunked_array([pa.array(values, from_pandas=True)])
    if any(unwrap_vector(value) is not value for value in values):
        return as_column(list(map(unwrap_vector, values)))
    values = [v.tolist() if hasattr(v, "tolist") else v for v in values]  # str() of a tensor would round it
    return pa.chunked_array([pa.array([None if v is None else str(v) for v in values], pa.string())])
