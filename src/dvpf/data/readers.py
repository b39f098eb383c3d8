"""Open anything a user may call data as a `Table`."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dvpf.data.atomic import restore
from dvpf.data.importers import arrays, arrow, kaldi
from dvpf.data.importers.arrays import from_named, labels_in
from dvpf.data.importers.hdf5 import hdf5_arrays
from dvpf.data.importers.huggingface import from_dataset, hub_name, is_dataset, load_hub_dataset, read_saved_dataset
from dvpf.data.importers.images import LABEL_FILES, Photos, count_by_reason, find_photos, warn_of_left_out
from dvpf.data.importers.json_tables import read_json_table
from dvpf.data.importers.matlab import matlab_arrays
from dvpf.data.importers.sqlite import read_sqlite
from dvpf.data.importers.text import HDF5, SQLITE, is_pickle, starts_with
from dvpf.data.importers.text_tables import read_csv
from dvpf.data.importers.vectors import not_a_number, with_every_number
from dvpf.data.joins import join_labels
from dvpf.data.names import natural_order
from dvpf.data.stamps import read_sidecar
from dvpf.data.table import Source, Table, concatenate
from dvpf.errors import DvpfError, listing, warn

Data = Any  # a path, a Hub id, an array, a mapping of columns, a DataFrame or a Dataset

_DELIMITED = {".csv", ".tsv", ".txt"}
_JSON = {".jsonl", ".ndjson", ".json"}
_COLUMNAR = {
    ".parquet": arrow.read_parquet,
    ".pq": arrow.read_parquet,
    ".feather": arrow.read_feather,
    ".ftr": arrow.read_feather,
    ".ipc": arrow.read_feather,
}
_NAMED_ARRAYS = {
    ".npz": arrays.npz_arrays,
    ".mat": matlab_arrays,
    ".h5": hdf5_arrays,
    ".hdf5": hdf5_arrays,
}
_DATABASES = {".db", ".sqlite", ".sqlite3"}
_SHARDS = {*_COLUMNAR, ".arrow"}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}
_KNOWN = {*_DELIMITED, *_JSON, *_SHARDS, *_PICKLES, *_NAMED_ARRAYS, *_DATABASES, ".npy", ".safetensors", ".ark"}
_NOTES = re.compile(
    r"[._].*|readme.*|licen[cs]e.*|.*\.(md|crc|dvpf\.json)|dataset(_info)?\.json|skipped\.csv", re.IGNORECASE
)
_FORMATS = "Parquet, Feather, CSV, TSV, JSON, .npy, .npz, safetensors, HDF5, MATLAB, SQLite or a Kaldi archive"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_shard(path: Path) -> bool:
    """Whether a file of this name is read as a part of its folder."""
    return path.suffix.lower() in _SHARDS


def _format(path: Path) -> str:
    """A file's ending, or the usual ending of its content for the formats that go by many."""
    suffix = _suffix(path)
    if suffix in _KNOWN - {".txt"}:
        return suffix
    if starts_with(path, SQLITE):
        return ".db"
    if starts_with(path, HDF5):
        return ".h5"
    return ".ark" if kaldi.is_text_archive(path) else suffix


def _read_file(path: Path, column: str | None) -> Table:
    suffix = _format(path)
    if suffix in _DELIMITED:
        return read_csv(path, column)
    if suffix in _JSON:
        return read_json_table(path, column)
    if suffix in _COLUMNAR:
        return _COLUMNAR[suffix](path, column)
    if suffix == ".npy":
        return arrays.read_npy(path, column)
    if suffix in _NAMED_ARRAYS:
        return from_named(str(path), _NAMED_ARRAYS[suffix](path), column, from_matlab=suffix == ".mat")
    if suffix in _DATABASES:
        return read_sqlite(path, column)
    if suffix == ".ark":
        return kaldi.read_archive(path)
    if suffix == ".scp":
        raise DvpfError(f"{path} is a Kaldi script file, whose lines may be commands. Give the .ark that it points to.")
    if suffix == ".safetensors":
        return arrays.read_safetensors(path, column)
    if suffix == ".arrow":
        # `datasets` writes Arrow's stream format, and pandas and polars its file format, under this one ending.
        return arrow.read_feather(path, column) if starts_with(path, b"ARROW1") else read_saved_dataset(path, column)
    reason = f"has a format that dvpf does not read ({suffix or 'no ending'})"
    if suffix in _PICKLES or is_pickle(path):
        reason = "is a pickle, which could run code and is never loaded"
    raise DvpfError(f"{path} {reason}. Save it as {_FORMATS}.")


def _read_image_folder(folder: Path, photos: Photos) -> Table:
    warn_of_left_out(folder, photos.left_out)
    files = photos.files
    names = [file.relative_to(folder) for file in files]
    columns = {"file": arrow.as_column([name.as_posix() for name in names])}
    if all(len(name.parts) > 1 for name in names):
        columns["label"] = arrow.as_column([name.parent.name for name in names])
    table = Table(str(folder), len(files), columns, images=lambda: iter(files), left_out=photos.left_out)
    for metadata in (folder / name for name in LABEL_FILES):
        if metadata.exists():
            return join_labels(table, read_labels(metadata), partial=True)
    return table


def _read_folder(folder: Path, column: str | None) -> Table:
    if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
        return read_saved_dataset(folder, column)
    entries = [entry for entry in folder.iterdir() if not _NOTES.fullmatch(entry.name)]
    shards = [entry for entry in entries if is_shard(entry) and entry.is_file()]
    shards.sort(key=lambda shard: natural_order(shard.name))
    splits = {re.split(r"[-_.]", shard.name)[0] for shard in shards} & {"train", "validation", "test", "attack"}
    if len(splits) > 1:
        raise DvpfError(
            f"{folder} holds several splits ({listing(sorted(splits))}). Give one file, to keep them apart."
        )
    if shards:
        if others := sorted(entry.name for entry in entries if entry not in shards):
            warn(
                f"Only the {len(shards):,} Parquet and Arrow files in {folder} are read. It also holds "
                f"{listing(others, 5)}."
            )
        return concatenate([_read_file(shard, column) for shard in shards], str(folder))
    photos = find_photos(folder)
    if photos.files:
        return _read_image_folder(folder, photos)
    left_out = f" Left out: {count_by_reason(photos.left_out)}." if photos.left_out else ""
    raise DvpfError(
        f"{folder} holds no images, Parquet shards or saved data set. Give one of those, or a file.{left_out}"
    )


def _read_path(source: str, column: str | None) -> Table:
    path = Path(source).expanduser()
    restore(path)
    if path.exists():
        if stamp := read_sidecar(path):
            column = with_every_number(column)
        table = _read_folder(path, column) if path.is_dir() else _read_file(path, column)
        return table if table.stamp else replace(table, stamp=stamp)
    if _suffix(path) in _KNOWN or (name := hub_name(source)) is None:
        raise DvpfError(f"{source} does not exist. Check the path.")
    repo, _, subset = name.partition(":")
    config, _, split = subset.partition(":")
    return from_dataset(source, load_hub_dataset(repo, config or None, split or "train"), column)


def _read_kaldi_folder(folder: Path) -> Table:
    maps = [kaldi.read_map(path) for path in kaldi.maps_in(folder)]
    if not maps:
        raise DvpfError(f"{folder} is a folder, and has no utt2spk or spk2gender. Give the label file itself.")
    return replace(reduce(join_labels, maps), name=str(folder), joins=())


def _read_label_file(path: Path, name: str, expected_rows: int | None) -> Table:
    if not path.exists():
        raise DvpfError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return _read_kaldi_folder(path)
    suffix = _format(path)
    if kaldi.is_map(path) and (suffix == ".txt" or suffix not in _KNOWN):
        return kaldi.read_map(path)
    if suffix in (*_DELIMITED, "", ".lst", ".list"):
        return read_csv(path, None, name, expected_rows)
    if suffix in _JSON:
        return read_json_table(path, None, name)
    if suffix in _SHARDS:
        return _COLUMNAR.get(suffix, arrow.read_feather)(path, None, labels_only=True)
    if suffix in _DATABASES:
        return read_sqlite(path, None, labels_only=True)
    if suffix in _NAMED_ARRAYS:
        columns = labels_in(str(path), _NAMED_ARRAYS[suffix](path))
        return replace(read_labels(columns), name=str(path))
    if suffix != ".npy":
        raise DvpfError(f"{path}: give labels as CSV, TSV, JSON, Parquet, Feather or a one-dimensional .npy.")
    return replace(read_labels(np.atleast_1d(arrays.map_npy(path).squeeze()), name), name=str(path))


def read_labels(labels: Data, name: str = "label", expected_rows: int | None = None) -> Table:
    """A table of labels alone. A bare list or array becomes the column `name`."""
    if isinstance(labels, str | os.PathLike):
        return _read_label_file(Path(labels).expanduser(), name, expected_rows)
    if (frame := arrow.frame_to_arrow(labels.to_frame(name) if isinstance(labels, pd.Series) else labels)) is not None:
        return arrow.from_arrow("the labels", frame, None, labels_only=True)
    if is_dataset(labels):
        return from_dataset("the labels", labels, None, labels_only=True)
    columns = labels if isinstance(labels, Mapping) else {name: labels}
    if columns and not any(np.iterable(value) and not isinstance(value, str) for value in columns.values()):
        return read_labels(pd.Series(columns), name)  # from each row's key to its label
    if not columns or any(getattr(values, "ndim", 1) != 1 for values in columns.values()):
        raise DvpfError("Labels must be one-dimensional: one class per row, not one-hot.")
    return arrays.with_columns(Table("the labels", len(next(iter(columns.values()))), {}), columns)


def _are_files(labels: Data) -> bool:
    """Several label files for the same rows, such as utt2spk and spk2gender, and not a list of classes."""
    if not isinstance(labels, list | tuple) or not labels:
        return False
    with suppress(OSError):  # a class may be too long for a file's name
        return all(isinstance(one, str | os.PathLike) and Path(one).is_file() for one in labels)
    return False


def _read_any(data: Data, column: str | None) -> Table:
    if isinstance(data, str | os.PathLike):
        return _read_path(os.fspath(data), column)
    if (frame := arrow.frame_to_arrow(data)) is not None:
        return arrow.from_arrow("the table", frame, column)
    if is_dataset(data):
        return from_dataset("the data set", data, column)
    if isinstance(data, Mapping):
        return arrays.from_arrays("the data", data, column)
    return arrays.from_array("the array", data)


def _without_nan_rows(table: Table, are_releases: bool) -> Table:
    """Among releases, a row of NaN is one that the funnel refused. It is read as zeros, like a failed embedding."""
    as_zeros = are_releases or "funnel" in table.stamp

    def vectors() -> Iterator[np.ndarray]:
        start = 0
        for chunk in table.chunks():
            is_nan = np.isnan(chunk[:, 0])
            if is_nan.any() and not as_zeros:
                raise not_a_number(table.place(start + int(is_nan.argmax())))
            yield np.nan_to_num(chunk) if is_nan.any() else chunk
            start += len(chunk)

    return replace(table, vectors=table.vectors and vectors)


def read_releases(data: Data, column: str | None) -> Table:
    """For vectors that are known to be releases, even without a stamp."""
    return data if isinstance(data, Table) else _without_nan_rows(_read_any(data, column), are_releases=True)


def read_table(data: Data, *, column: str | None = None, labels: Data = None, label_name: str = "label") -> Table:
    table = data if isinstance(data, Table) else _without_nan_rows(_read_any(data, column), are_releases=False)
    if labels is None:
        return table if table.sources else replace(table, sources=(Source(table),))
    label_files = labels if _are_files(labels) else [labels]
    label_tables = [read_labels(one, label_name, len(table)) for one in label_files]
    return replace(reduce(join_labels, label_tables, table), sources=(Source(table, tuple(label_tables)),))


def as_sources(data: Data) -> list[Data]:
    """A list of paths, tables or matrices is several sources; a list of rows is one."""
    if isinstance(data, list | tuple) and data:
        first = data[0]
        if not isinstance(first, list | tuple | int | float) and getattr(first, "ndim", 2) in (2, 4):
            return list(data)
    return [] if data is None or (isinstance(data, list | tuple) and not data) else [data]


def read_tables(data: Data, column: str | None, labels: Data = None, label_name: str = "label") -> list[Table]:
    """Several sources. Label files go, in order, to those that have no columns of their own."""
    tables = [read_table(source, column=column) for source in as_sources(data)]
    is_file_list = isinstance(labels, list | tuple) and len(labels) <= len(tables)
    label_files = [] if labels is None else list(labels) if is_file_list else [labels]
    takers = [n for n, table in enumerate(tables) if len(label_files) == len(tables) or not table.columns]
    if label_files and len(label_files) != len(takers):
        raise DvpfError(f"There are {len(label_files)} label files for {len(tables)} sources. Give --labels for each.")
    for number, label_file in zip(takers, label_files, strict=False):
        tables[number] = read_table(tables[number], labels=label_file, label_name=label_name)
    return tables


def read_joined(data: Data, column: str | None) -> Table | None:
    """Any number of sources as one table."""
    tables = read_tables(data, column)
    return concatenate(tables, ", ".join(table.name for table in tables)) if tables else None
