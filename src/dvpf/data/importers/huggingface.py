"""The Hugging Face libraries: names and downloads on the Hub, and the objects and folders of `datasets`."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dvpf.data.importers.arrow import as_column, from_arrow, from_scan, read_feather
from dvpf.data.importers.streams import spool
from dvpf.data.importers.text import starts_with
from dvpf.data.names import Choice
from dvpf.data.stamps import stamps_in
from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError, listing, refusing, warn
from dvpf_gallery.identities import names_of_codes

HUB_PREFIX = "hf://"
_PREFIXED = re.compile(r"hf:/(?:(?:datasets|models)/(?=.*/))?(.*)")  # as a Path spells it, with one slash
_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/[\w.-]+)([:@][\w.:-]*)?", re.ASCII)
# The manual writes its outputs into these, and anyone may own an account of such a name.
_LOCAL_FOLDERS = ("runs", "audits", "data", "synthetic", "red")


def hub_name(source: str | os.PathLike[str]) -> str | None:
    """Return `owner/name`, with any `:config:split` or `@revision`, or None if `source` is a path.

    Call it just before the request: it warns when a name without the prefix is taken for the Hub's.
    """
    if prefixed := _PREFIXED.fullmatch(Path(source).as_posix()):
        if not (name := _NAME.fullmatch(prefixed[1])):
            raise DvpfError(f"{source} is not the name of a repository. Write it as {HUB_PREFIX}owner/name.")
        if (local := Path(name["repository"]).absolute()).exists():  # the Hub's libraries would read that in its place
            remedy = "Give that path, or work in another folder to reach the Hub."
            raise DvpfError(f"{source} is hidden by {local}. {remedy}")
        return name[0]
    name = _NAME.fullmatch(source if isinstance(source, str) else Path(source).as_posix())
    if not name or name["owner"].lower() in _LOCAL_FOLDERS or Path(name["owner"]).is_dir():
        return None
    warn(
        f"{name[0]} is not in the folder {Path.cwd()}, so the Hugging Face Hub is asked for it. If you mean the Hub, "
        f"write {HUB_PREFIX}{name[0]}."
    )
    return name[0]


def is_dataset(data: object) -> bool:
    """Whether it is an object of `datasets`, which is too slow to import just to ask."""
    return hasattr(type(data), "with_format")


def has_splits(data: object) -> bool:
    """Whether it is a `DatasetDict` or an `IterableDatasetDict`."""
    return is_dataset(data) and isinstance(data, Mapping)


def is_column(data: object) -> bool:
    """Whether it is what `dataset["name"]` gives."""
    return type(data).__module__.startswith("datasets.") and hasattr(data, "column_name")


def _is_stream(dataset: Any) -> bool:
    return not hasattr(dataset, "format")


def _spooled(name: str, dataset: Any) -> pa.Table:
    """Return the rows that a stream yields or a transform shows, with class names for their codes."""
    rows = spool(name, dataset.with_format(None) if _is_stream(dataset) else dataset)
    for key, feature in (dataset.features or {}).items():
        if key in rows.column_names and hasattr(feature, "names"):
            codes = rows[key].to_pylist()
            if (
                _is_stream(dataset) or codes == dataset.with_format(None)[key][:]
            ):  # a transform may change their meaning
                names = as_column(names_of_codes(codes, feature.names))
                rows = rows.set_column(rows.column_names.index(key), key, names)
    return rows


def _with_stamp(table: Table, dataset: Any) -> Table:
    stamps = stamps_in(dataset.info.description or "", table.name)
    if len(stamps) > 1:
        stamps = [common_stamp([replace(table, stamp=stamp) for stamp in stamps])]
    return replace(table, stamp=stamps[0]) if stamps else table


def from_dataset(name: str, dataset: Any, choice: Choice) -> Table:
    if isinstance(dataset, Mapping):
        if len(dataset) != 1:
            remedy = "Give one of them, as data[name] or, on disk, as its subfolder."
            raise DvpfError(f"{name} has the splits {listing(dataset)}. {remedy}")
        [dataset] = dataset.values()
    if _is_stream(dataset) or dataset.format["type"] == "custom":
        name = "the stream" if _is_stream(dataset) else f"{name} with its transform"
        return _with_stamp(from_arrow(name, _spooled(name, dataset), choice), dataset)

    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        # Through the format, since `dataset.data` ignores select() and shuffle().
        yield from dataset.select_columns(columns).with_format("arrow").iter(size)

    return _with_stamp(from_scan(name, dataset.features.arrow_schema, len(dataset), scan, choice), dataset)


def from_column(column: Any, choice: Choice) -> Table:
    """Read one column of a data set: as X or, if the choice asks for labels, under the labels' name."""
    key, source = column.column_name, column.source
    name = f"the column {key!r}"
    if choice.label_name and not hasattr(column, "__len__"):
        remedy = "Give the whole stream as the data, and name its columns."
        raise DvpfError(f"{name} is streamed, and a second pass over a stream may yield another order. {remedy}")
    choice = replace(choice, name=key)
    if not is_dataset(source):  # a field inside a column
        table = from_arrow(name, spool(name, ({key: cell} for cell in column)), choice)
    elif _is_stream(source) or source.format["type"] != "custom":
        table = from_dataset(name, source.select_columns([key]), choice)
    else:  # a transform may need the other columns
        table = _with_stamp(from_arrow(name, _spooled(name, source).select([key]), choice), source)
    return replace(table, columns={choice.label_name: table.column(key)}) if choice.label_name else table


def with_class_names(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return a mapping of columns in which those of a data set are read, unless they hold no classes."""
    return {
        key: from_column(cells, Choice(label_name=key)).column(key).to_pylist()
        if is_column(cells) and (not hasattr(cells, "__len__") or hasattr(cells.features, "names"))
        else cells
        for key, cells in columns.items()
    }


def load_hub_dataset(repo: str, config: str | None, split: str | None) -> Any:
    import datasets

    remedy = "Check the spelling, the connection and `hf auth login`."
    with refusing(f"{repo} could not be loaded from the Hub", remedy, Exception):  # its libraries share no base class
        return datasets.load_dataset(repo, config, split=split)


def read_saved_dataset(path: Path, choice: Choice) -> Table:
    import datasets

    causes = OSError, ValueError, KeyError, pa.ArrowException
    with refusing(f"{path} is a damaged data set", "Save it again with save_to_disk.", *causes):
        dataset = datasets.load_from_disk(str(path)) if path.is_dir() else datasets.Dataset.from_file(str(path))
    return from_dataset(str(path), dataset, choice)


def read_arrow_file(path: Path, choice: Choice) -> Table:
    """Read either format that goes by `.arrow`: the stream that `datasets` writes, or pandas' and polars' file."""
    is_feather = starts_with(path, b"ARROW1") or choice.label_name
    return read_feather(path, choice) if is_feather else read_saved_dataset(path, choice)


def download(repo: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    with refusing(f"Could not download {file} from {repo}", "Fetch it yourself and give its path.", Exception):
        return Path(hf_hub_download(repo, file))
