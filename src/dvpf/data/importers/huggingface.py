"""The Hugging Face libraries: names and downloads on the Hub, and the objects and folders of `datasets`."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from dvpf.data.importers.arrays import image_table, matrix_shape, to_numpy
from dvpf.data.importers.arrow import as_column, from_arrow, from_scan, read_feather
from dvpf.data.importers.images import encode_png
from dvpf.data.importers.text import starts_with
from dvpf.data.names import Choice
from dvpf.data.table import Table, place_in
from dvpf.errors import DvpfError, listing, refusing, warn
from dvpf.models.pictures import to_pixels, upright_rgb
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


def _plain_cell(cell: Any, where: str) -> Any:
    if isinstance(cell, Image.Image):
        return {"bytes": encode_png(to_pixels(upright_rgb(cell)))}
    if not isinstance(cell, torch.Tensor | np.ndarray):
        return cell
    array = to_numpy(cell, where)
    if len(matrix_shape((1, *array.shape))) == 4:
        return {"bytes": encode_png(image_table(where, array[None]).load()[0])}
    return array if array.ndim == 1 else array.tolist()


def _shown_columns(name: str, dataset: Any) -> dict[str, pa.ChunkedArray]:
    """Return the columns after the transform. It runs once, because a random one would differ on every pass."""
    place = place_in(name)
    try:
        rows = [
            {key: _plain_cell(cell, f"{place(number)}, column {key!r}") for key, cell in row.items()}
            for number, row in enumerate(dataset)
        ]
        columns = {str(key): as_column([row[key] for row in rows]) for key in (rows[0] if rows else ())}
    except (DvpfError, MemoryError):
        raise
    except Exception as error:  # the transform is the user's code
        remedy = "Mend the transform, or drop it with with_format(None)."
        raise DvpfError(f"{name} cannot be read ({type(error).__name__}: {error}). {remedy}") from error
    for key, feature in dataset.features.items():
        if key in columns and hasattr(feature, "names"):  # changed codes may no longer stand for these names
            codes = dataset.with_format(None)[key][:]
            if columns[key].to_pylist() == codes:
                columns[key] = as_column(names_of_codes(codes, feature.names))
    return columns


def from_dataset(name: str, dataset: Any, choice: Choice) -> Table:
    if isinstance(dataset, Mapping):
        if len(dataset) != 1:
            raise DvpfError(f"{name} has the splits {listing(dataset)}. Give one of them, such as its train subfolder.")
        [dataset] = dataset.values()
    if not hasattr(dataset, "format"):
        raise DvpfError(f"{name} is a stream, whose rows cannot be counted. Load it without streaming=True.")
    if dataset.format["type"] == "custom":
        name = f"{name} with its transform"
        return from_arrow(name, pa.table(_shown_columns(name, dataset)), choice)

    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        # Through the format, since `dataset.data` ignores select() and shuffle().
        yield from dataset.select_columns(columns).with_format("arrow").iter(size)

    return from_scan(name, dataset.features.arrow_schema, len(dataset), scan, choice)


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
