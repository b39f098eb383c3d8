"""Tables from the objects of the `datasets` library."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from dvpf.data.importers.arrays import image_table, matrix_shape, to_numpy
from dvpf.data.importers.arrow import as_column, from_arrow, from_scan
from dvpf.data.importers.images import encode_png
from dvpf.data.table import Table, place_in
from dvpf.errors import DvpfError, listing
from dvpf.models.pictures import to_pixels, upright_rgb


def is_dataset(data: object) -> bool:
    """Without importing the library, which is slow."""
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
    """The transform runs once for each row, because a random one would give other rows on every pass."""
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
        raise DvpfError(
            f"{name} cannot be read ({type(error).__name__}: {error}). Mend the transform, or drop it with "
            "with_format(None)."
        ) from error
    for key, feature in dataset.features.items():
        if key in columns and hasattr(feature, "names"):  # changed codes may no longer stand for these names
            codes = dataset.with_format(None)[key][:]
            if columns[key].to_pylist() == codes:
                columns[key] = as_column([None if code is None or code < 0 else feature.names[code] for code in codes])
    return columns


def from_dataset(name: str, dataset: Any, column: str | None, *, labels_only: bool = False) -> Table:
    if isinstance(dataset, Mapping):
        if len(dataset) != 1:
            raise DvpfError(f"{name} has the splits {listing(dataset)}. Give one of them, such as its train subfolder.")
        [dataset] = dataset.values()
    if not hasattr(dataset, "format"):
        raise DvpfError(f"{name} is a stream, whose rows cannot be counted. Load it without streaming=True.")
    if dataset.format["type"] == "custom":
        name = f"{name} with its transform"
        return from_arrow(name, pa.table(_shown_columns(name, dataset)), column, labels_only=labels_only)

    def scan(columns: list[str], size: int) -> Iterator[pa.Table]:
        # Through the format, since `dataset.data` ignores select() and shuffle().
        yield from dataset.select_columns(columns).with_format("arrow").iter(size)

    return from_scan(name, dataset.features.arrow_schema, len(dataset), scan, column, labels_only=labels_only)
