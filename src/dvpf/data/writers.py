"""Write vectors or images, with a few columns beside them, and plain tables."""

import csv
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from dvpf.data.atomic import atomic_path, scratch_in
from dvpf.data.importers.arrays import TEXT_COLUMNS_KEY
from dvpf.data.importers.images import encode_png
from dvpf.data.importers.text import escape_formula
from dvpf.data.stamps import METADATA_KEY, Stamp, encode_stamp, stamped_path
from dvpf.data.table import with_spans
from dvpf.errors import DvpfError

Columns = dict[str, pa.ChunkedArray]


@dataclass(frozen=True)
class Vectors:
    chunks: Iterable[np.ndarray]
    shape: tuple[int, int]
    columns: Columns
    stamp: Stamp

    def tables(self) -> Iterator[pa.Table]:
        return _with_columns(map(vector_column, self.chunks), "embedding", self.columns)

    def schema(self) -> pa.Schema:
        fields = [(name, column.type) for name, column in self.columns.items()]
        return pa.schema([*fields, ("embedding", pa.list_(pa.float32(), self.shape[1]))])


def vector_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel(), pa.float32()), matrix.shape[1])


def _with_columns(chunks: Iterable[Any], name: str, columns: Columns) -> Iterator[pa.Table]:
    """Yield each chunk as the column `name`, beside its rows of the other columns."""
    for span, chunk in with_spans(chunks):
        yield pa.table({other: column[span] for other, column in columns.items()} | {name: chunk})


def _as_text(cell: object) -> str:
    return "" if cell is None else escape_formula(str(cell))


def _write_rows(path: Path, header: list[str], rows: Iterable[Iterable[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(map(_as_text, header))
        writer.writerows(rows)


def _parquet(path: Path, vectors: Vectors) -> None:
    write_parquet(path, vectors.tables(), vectors.schema(), vectors.stamp)


def _csv(path: Path, vectors: Vectors) -> None:
    # One column per number: a spreadsheet would cut a long list in one cell short.
    numbered = [f"embedding_{n}" for n in range(vectors.shape[1])] if vectors.shape[1] > 1 else ["embedding"]
    records = (row.values() for table in vectors.tables() for row in table.to_pylist())
    rows = ([*map(_as_text, cells), *(f"{number:.9g}" for number in vector)] for *cells, vector in records)
    _write_rows(path, [*vectors.columns, *numbered], rows)


def _json_lines(path: Path, vectors: Vectors) -> None:
    with path.open("w", encoding="utf-8") as file:
        for table in vectors.tables():
            file.writelines(json.dumps(row, default=str) + "\n" for row in table.to_pylist())


def _npy(path: Path, vectors: Vectors) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": vectors.shape})
        for chunk in vectors.chunks:
            file.write(np.ascontiguousarray(chunk, "<f4").data)


def _npz(path: Path, vectors: Vectors) -> None:
    arrays = {name: column.to_numpy() for name, column in vectors.columns.items()}
    arrays["embedding"] = np.concatenate(list(vectors.chunks))
    # Not np.savez: its own argument is called `file`, like the commonest column.
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            plain = np.array(["" if v is None else str(v) for v in values]) if values.dtype == object else values
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, plain, allow_pickle=False)


def _safetensors(path: Path, vectors: Vectors) -> None:
    arrays = {name: column.to_numpy() for name, column in vectors.columns.items()}
    numbers = {name: values for name, values in arrays.items() if values.dtype.kind in "fiub"}
    texts = {name: column.to_pylist() for name, column in vectors.columns.items() if name not in numbers}
    metadata = {METADATA_KEY: encode_stamp(vectors.stamp), TEXT_COLUMNS_KEY: json.dumps(texts, default=str)}
    save_file({**numbers, "embedding": np.concatenate(list(vectors.chunks))}, path, metadata)


def _saved_dataset(path: Path, vectors: Vectors) -> None:
    import datasets

    with scratch_in(path.parent, path) as scratch:
        with pa.ipc.new_stream(str(scratch / "rows.arrow"), vectors.schema()) as writer:
            for table in vectors.tables():
                writer.write_table(table)
        datasets.Dataset.from_file(str(scratch / "rows.arrow")).save_to_disk(str(path))


_WRITERS: dict[str, Callable[[Path, Vectors], None]] = {
    ".parquet": _parquet,
    ".csv": _csv,
    ".tsv": _csv,
    ".jsonl": _json_lines,
    ".npy": _npy,
    ".npz": _npz,
    ".safetensors": _safetensors,
    "": _saved_dataset,
}


def check_format(path: Path, columns: Iterable[str]) -> None:
    if path.suffix.lower() not in _WRITERS:
        known = ", ".join(suffix for suffix in _WRITERS if suffix)
        raise DvpfError(f"{path}: end the output's name in one of {known}, or in nothing for a `datasets` folder.")
    if path.suffix.lower() == ".npy" and list(columns):
        raise DvpfError(f"{path}: a .npy holds vectors only. Write .parquet or .npz to keep columns with them.")


def write_vectors(path: Path, vectors: Vectors) -> None:
    check_format(path, vectors.columns)
    write = _WRITERS[path.suffix.lower()]
    holds_its_stamp = write in (_parquet, _safetensors)
    with atomic_path(path) if holds_its_stamp else stamped_path(path, vectors.stamp) as staged:
        write(staged, vectors)


def write_list(path: Path, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV for people to open, in which text stays text in a spreadsheet."""
    with atomic_path(path) as staged:
        _write_rows(staged, header, (map(_as_text, row) for row in rows))


def write_parquet(path: Path, tables: Iterable[pa.Table], schema: pa.Schema, stamp: Stamp) -> None:
    schema = schema.with_metadata({**(schema.metadata or {}), METADATA_KEY: encode_stamp(stamp)})
    labels = [field.name for field in schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=labels) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def check_frame_format(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv", ".tsv", ".jsonl"):
        raise DvpfError(f"{path}: end the output's name in .parquet, .csv, .tsv or .jsonl.")


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        write_list(path, list(frame.columns), frame.astype(object).where(frame.notna(), None).itertuples(index=False))
        return
    with atomic_path(path) as staged:
        if suffix == ".parquet":
            frame.to_parquet(staged, index=False)
        else:
            frame.to_json(staged, orient="records", lines=True)


def image_column(images: np.ndarray) -> list[dict[str, bytes | None]]:
    """Encode uint8 [n, 3, height, width] as PNG, so that what is read back is what was audited."""
    return [{"bytes": encode_png(image), "path": None} for image in images]


def write_images(path: Path, chunks: Iterable[np.ndarray], columns: Columns, stamp: Stamp) -> None:
    import datasets

    if path.suffix.lower() != ".parquet":
        raise DvpfError(f"{path}: released images are written as Parquet. End the output's name in .parquet.")
    features = datasets.Features.from_arrow_schema(pa.schema([(name, column.type) for name, column in columns.items()]))
    features["image"] = datasets.Image()
    with atomic_path(path) as staged:
        write_parquet(staged, _with_columns(map(image_column, chunks), "image", columns), features.arrow_schema, stamp)
