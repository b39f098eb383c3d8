"""Open anything a user may call data as a `Table`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dvpf.data.atomic import restore
from dvpf.data.importers import arrays, arrow, hdf5_matlab, huggingface, json_tables, kaldi, sqlite, text_tables
from dvpf.data.importers.images import LABEL_FILES, PhotoFolder, count_by_reason, warn_of_left_out
from dvpf.data.importers.streams import from_torch
from dvpf.data.importers.text import HDF5, PICKLE, SQLITE, starts_with
from dvpf.data.importers.vectors import not_a_number
from dvpf.data.joins import join_labels
from dvpf.data.names import Choice, natural_order
from dvpf.data.stamps import read_sidecar
from dvpf.data.table import UNNAMED_LABEL, Source, Table, concatenate, with_spans
from dvpf.errors import DvpfError, listing, warn

Data = Any  # a path, a Hub id, an array, a mapping of columns, a DataFrame, a data set, a stream or a column

_READERS: dict[str, Callable[[Path, Choice], Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), text_tables.read_csv),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_tables.read_json_table),
    **dict.fromkeys((".parquet", ".pq"), arrow.read_parquet),
    **dict.fromkeys((".feather", ".ftr", ".ipc"), arrow.read_feather),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3"), sqlite.read_sqlite),
    **dict.fromkeys((".h5", ".hdf5"), hdf5_matlab.read_hdf5),
    ".arrow": huggingface.read_arrow_file,
    ".ark": kaldi.read_archive,
    ".mat": hdf5_matlab.read_matlab,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}
_KNOWN = {*_READERS, *_PICKLES}
_NOTES = re.compile(r"(?i)[._].*|readme.*|licen[cs]e.*|.*\.(md|crc|dvpf\.json)|dataset(_info)?\.json|skipped\.csv")
_FORMATS = "Parquet, Feather, CSV, TSV, JSON, .npy, .npz, safetensors, HDF5, MATLAB, SQLite or a Kaldi archive"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_shard(path: Path) -> bool:
    """Whether a file of this name is read as a part of its folder."""
    return _READERS.get(path.suffix.lower()) in (arrow.read_parquet, arrow.read_feather, huggingface.read_arrow_file)


def _format(path: Path) -> str:
    """Return a file's ending, or the usual ending of its content for the formats that go by many."""
    suffix = _suffix(path)
    if suffix in _KNOWN - {".txt"}:
        return suffix
    if starts_with(path, SQLITE):
        return ".db"
    if starts_with(path, HDF5):
        return ".h5"
    return ".ark" if kaldi.is_text_archive(path) else suffix


def _read_file(path: Path, choice: Choice) -> Table:
    suffix = _format(path)
    if suffix in _READERS:
        return _READERS[suffix](path, choice)
    if suffix == ".scp":
        raise DvpfError(f"{path} is a Kaldi script file, whose lines may be commands. Give the .ark that it points to.")
    if suffix in _PICKLES or starts_with(path, *PICKLE):
        raise DvpfError(f"{path} is a pickle, which could run code and is never loaded. Save it as {_FORMATS}.")
    raise DvpfError(f"{path} has a format that dvpf does not read ({suffix or 'no ending'}). Save it as {_FORMATS}.")


def _read_image_folder(folder: Path) -> Table:
    photos = PhotoFolder(folder)
    if not photos.files:
        remedy = "Give one of those, or a file."
        left_out = f" Left out: {count_by_reason(photos.left_out)}." if photos.left_out else ""
        raise DvpfError(f"{folder} holds no images, Parquet shards or saved data set. {remedy}{left_out}")
    warn_of_left_out(folder, photos.left_out)
    names = [file.relative_to(folder) for file in photos.files]
    columns = {"file": arrow.as_column([name.as_posix() for name in names])}
    if all(len(name.parts) > 1 for name in names):
        columns["label"] = arrow.as_column([name.parent.name for name in names])
    table = Table(str(folder), len(names), columns, images=lambda: iter(photos.files), left_out=photos.left_out)
    metadata = next((folder / name for name in LABEL_FILES if (folder / name).exists()), None)
    return join_labels(table, read_labels(metadata), partial=True) if metadata else table


def _is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").exists() or (folder / "dataset_dict.json").exists()


def _entries_and_shards(folder: Path) -> tuple[list[Path], list[Path]]:
    entries = [entry for entry in folder.iterdir() if not _NOTES.fullmatch(entry.name)]
    shards = [entry for entry in entries if is_shard(entry) and entry.is_file()]
    return entries, sorted(shards, key=lambda shard: natural_order(shard.name))


def _read_folder(folder: Path, choice: Choice) -> Table:
    if _is_saved_dataset(folder):
        return huggingface.read_saved_dataset(folder, choice)
    entries, shards = _entries_and_shards(folder)
    if not shards:
        return _read_image_folder(folder)
    splits = sorted({re.split(r"[-_.]", shard.name)[0] for shard in shards} & {"train", "validation", "test", "attack"})
    if len(splits) > 1:
        raise DvpfError(f"{folder} holds several splits ({listing(splits)}). Give one file, to keep them apart.")
    if others := sorted(entry.name for entry in entries if entry not in shards):
        names = listing(others, 5)
        warn(f"Only the {len(shards):,} Parquet and Arrow files in {folder} are read. It also holds {names}.")
    return concatenate([_read_file(shard, choice) for shard in shards], str(folder))


def _read_path(source: str, choice: Choice) -> Table:
    path = Path(source).expanduser()
    restore(path)
    if path.exists():
        if stamp := read_sidecar(path):
            choice = choice.keeping_all()
        table = _read_folder(path, choice) if path.is_dir() else _read_file(path, choice)
        return table if table.stamp else replace(table, stamp=stamp)
    if _suffix(path) in _KNOWN or (name := huggingface.hub_name(source)) is None:
        raise DvpfError(f"{source} does not exist. Check the path.")
    repo, _, subset = name.partition(":")
    config, _, split = subset.partition(":")
    dataset = huggingface.load_hub_dataset(repo, config or None, split or "train")
    return huggingface.from_dataset(source, dataset, choice)


def _read_label_file(path: Path, choice: Choice) -> Table:
    if not path.exists():
        raise DvpfError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return replace(reduce(join_labels, kaldi.read_maps_in(path)), name=str(path), joins=())
    suffix = _format(path)
    if kaldi.is_map(path) and (suffix == ".txt" or suffix not in _KNOWN):
        return kaldi.read_map(path)
    if suffix in ("", ".lst", ".list"):
        return text_tables.read_csv(path, choice)
    if suffix not in _READERS or suffix in (".ark", ".safetensors"):
        raise DvpfError(f"{path}: give labels as CSV, TSV, JSON, Parquet, Feather or a one-dimensional .npy.")
    return _READERS[suffix](path, choice)


def read_labels(labels: Data, name: str = "label", expected_rows: int | None = None) -> Table:
    """Read a table of labels alone. A bare list or array becomes the column `name`."""
    choice = Choice(label_name=name, expected_rows=expected_rows)
    if isinstance(labels, str | os.PathLike):
        return _read_label_file(Path(labels).expanduser(), choice)
    if (frame := arrow.frame_to_arrow(labels.to_frame(name) if isinstance(labels, pd.Series) else labels)) is not None:
        return arrow.from_arrow("the labels", frame, choice)
    if huggingface.is_dataset(labels):
        return huggingface.from_dataset("the labels", labels, choice)
    if huggingface.is_column(labels):
        return huggingface.from_column(labels, choice)
    columns = huggingface.with_class_names(labels) if isinstance(labels, Mapping) else {name: labels}
    if columns and not any(np.iterable(value) and not isinstance(value, str) for value in columns.values()):
        return read_labels(pd.Series(columns), name)  # from each row's key to its label
    return arrays.label_table("the labels", columns)


def _are_files(labels: Data) -> bool:
    """Whether these are several label files for the same rows, as utt2spk and spk2gender are, and not classes."""
    are_names = isinstance(labels, list | tuple) and all(isinstance(one, str | os.PathLike) for one in labels)
    return are_names and len(labels) > 0 and all(map(os.path.isfile, labels))  # Path.is_file fails on a long class


def _read_any(data: Data, choice: Choice) -> Table:
    if isinstance(data, str | os.PathLike):
        return _read_path(os.fspath(data), choice)
    if (frame := arrow.frame_to_arrow(data)) is not None:
        return arrow.from_arrow("the table", frame, choice)
    if huggingface.is_dataset(data):
        return huggingface.from_dataset("the data set", data, choice)
    if huggingface.is_column(data):
        return huggingface.from_column(data, choice)
    if arrays.is_torch(data, "utils.data.Dataset"):
        return from_torch("the torch data set", data, choice)
    if arrays.is_torch(data, "utils.data.DataLoader"):
        raise DvpfError("A DataLoader yields batches, and dvpf makes its own. Give its `dataset`.")
    if isinstance(data, Mapping):
        return arrays.from_arrays("the data", huggingface.with_class_names(data), choice)
    return arrays.from_array("the array", data)


def _read_checked(data: Data, column: str | None, are_releases: bool) -> Table:
    """Read the data, and refuse rows of NaN. Among releases they are rows that the funnel refused, read as zeros."""
    if isinstance(data, Table):
        return data
    table = _read_any(data, Choice.of(column))

    def vectors() -> Iterator[np.ndarray]:
        for span, chunk in with_spans(table.chunks()):
            is_nan = np.isnan(chunk[:, 0])
            if is_nan.any() and not (are_releases or "funnel" in table.stamp):
                raise not_a_number(table.place(span.start + int(is_nan.argmax())))
            yield np.nan_to_num(chunk) if is_nan.any() else chunk

    return replace(table, vectors=table.vectors and vectors)


def read_releases(data: Data, column: str | None) -> Table:
    """Read vectors that are known to be releases, even without a stamp."""
    return _read_checked(data, column, are_releases=True)


def read_table(data: Data, *, column: str | None = None, labels: Data = None, label_name: str = "label") -> Table:
    """Open a path, a Hub id or an object in memory, and join the `labels` to its rows."""
    table = _read_checked(data, column, are_releases=False)
    if labels is None:
        if table.has_unnamed_label and label_name != UNNAMED_LABEL:
            columns = {label_name if name == UNNAMED_LABEL else name: cells for name, cells in table.columns.items()}
            table = replace(table, columns=columns, has_unnamed_label=False)
        return table if table.sources else replace(table, sources=(Source(table),))
    label_files = labels if _are_files(labels) else [labels]
    label_tables = [read_labels(one, label_name, len(table)) for one in label_files]
    joined = reduce(join_labels, label_tables, table)
    return replace(joined, sources=(Source(table, tuple(label_tables)),), has_unnamed_label=False)


def as_sources(data: Data) -> list[Data]:
    """Return the data as a list of sources. A list of paths, tables or matrices is several; a list of rows is one.

    A model that is called on one photo at a time gives each row as a batch of one.
    """
    if isinstance(data, list | tuple) and data:
        first = data[0]
        are_rows = all(getattr(one, "ndim", 0) and len(one) == 1 and not hasattr(one, "columns") for one in data)
        if not (isinstance(first, list | tuple | int | float) or are_rows) and getattr(first, "ndim", 2) in (2, 4):
            return list(data)
    return [] if data is None or (isinstance(data, list | tuple) and not data) else [data]


def read_tables(data: Data, column: str | None, labels: Data = None, label_name: str = "label") -> list[Table]:
    """Read several sources. Label files go, in order, to those that have no columns of their own."""
    tables = [read_table(source, column=column) for source in as_sources(data)]
    is_file_list = isinstance(labels, list | tuple) and len(labels) <= len(tables)
    label_files = [] if labels is None else list(labels) if is_file_list else [labels]
    takers = [n for n, table in enumerate(tables) if len(label_files) == len(tables) or not table.columns]
    if label_files and len(label_files) != len(takers):
        raise DvpfError(f"There are {len(label_files)} label files for {len(tables)} sources. Give --labels for each.")
    for number, label_file in zip(takers, label_files, strict=False):
        tables[number] = read_table(tables[number], labels=label_file, label_name=label_name)
    return [read_table(table, label_name=label_name) for table in tables]


def read_joined(data: Data, column: str | None) -> Table | None:
    tables = read_tables(data, column)
    return concatenate(tables, ", ".join(table.name for table in tables)) if tables else None


def every_split(data: Data) -> list[Data]:
    """Return the sources, with each that holds several splits replaced by all of them."""
    found: list[Data] = []
    for source in as_sources(data):
        if isinstance(source, str | os.PathLike) and (folder := Path(source).expanduser()).is_dir():
            saved = sorted(state.parent for state in folder.glob("*/state.json"))
            found += (saved if _is_saved_dataset(folder) else _entries_and_shards(folder)[1]) or [source]
        else:
            found += source.values() if huggingface.has_splits(source) else [source]
    return found


def _train_split(data: Data) -> Data:
    if not huggingface.has_splits(data):
        return data
    if "train" in data:
        return data["train"]
    if len(data) != 1 or "test" in data:
        remedy = "Give the split to train on, as data[name]."
        raise DvpfError(f"The data set has no split 'train'; it has {listing(data)}. {remedy}")
    return next(iter(data.values()))


def training_splits(data: Data, validation: Data) -> tuple[Data, Data]:
    """Return the rows to train on and those to validate on. Anything but a `DatasetDict` is returned as it is.

    A `DatasetDict`, also streamed or in a list, gives its "train" split, and its "validation" split unless other rows
    are given for that. Its "test" split is never taken, so that it stays fit for an audit.
    """
    sources = as_sources(data)
    if not any(map(huggingface.has_splits, sources)):
        return data, validation
    train = [_train_split(source) for source in sources]
    own = [one["validation"] for one in sources if huggingface.has_splits(one) and {"train", "validation"} <= set(one)]
    if own and not as_sources(validation):
        validation = own if len(own) > 1 else own[0]
    return train if len(train) > 1 else train[0], validation
