"""Rows that Python code yields one by one, as a stream, a transform or a torch `Dataset` does.

They are read once, because they may be random or come only once, and they wait in a file, not in memory.
"""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from dvpf.data.importers.arrays import image_table, is_torch, matrix_shape, to_numpy
from dvpf.data.importers.arrow import as_column, from_arrow
from dvpf.data.importers.images import encode_png
from dvpf.data.names import Choice
from dvpf.data.table import UNNAMED_LABEL, Table, place_in
from dvpf.errors import DvpfError, refusing
from dvpf.models.pictures import to_pixels, upright_rgb

Row = Mapping[str, Any]
_ROWS_PER_BATCH = 256


def _plain_cell(cell: Any, where: str) -> Any:
    if isinstance(cell, Image.Image):
        return {"bytes": encode_png(to_pixels(upright_rgb(cell)))}
    if not (isinstance(cell, np.ndarray) or is_torch(cell, "Tensor")):
        return cell
    array = to_numpy(cell, where)
    if len(matrix_shape((1, *array.shape))) == 4:
        return {"bytes": encode_png(image_table(where, array[None]).load()[0])}
    return array.copy() if array.ndim == 1 else array.tolist()  # the next row may reuse the array's memory


def _batches(name: str, rows: Iterable[Row]) -> Iterator[pa.Table]:
    place = place_in(name)
    plain = (
        {str(key): _plain_cell(cell, f"{place(number)}, column {key!r}") for key, cell in row.items()}
        for number, row in enumerate(rows)
    )
    while True:
        try:
            batch = list(islice(plain, _ROWS_PER_BATCH))
        except (DvpfError, MemoryError):
            raise
        except Exception as error:  # the rows come from the user's code
            remedy = "Mend the code or the source that yields its rows."
            raise DvpfError(f"{name} cannot be read ({type(error).__name__}: {error}). {remedy}") from error
        if not batch:
            return
        keys = dict.fromkeys(key for row in batch for key in row)
        yield pa.table({key: as_column([row.get(key) for row in batch]) for key in keys})


def spool(name: str, rows: Iterable[Row]) -> pa.Table:
    """Return the rows, mapped from a temporary file. It has no name, so nobody else opens it and no kill leaves it."""
    remedy = "Set TMPDIR to a folder with more room, or give fewer rows."
    with refusing(f"{name} does not fit in a temporary file", remedy, OSError), tempfile.TemporaryFile() as file:
        starts = []
        for batch in _batches(name, rows):
            starts.append(file.tell())
            with pa.ipc.new_stream(file, batch.schema) as writer:  # its own types: an early column may be all gaps
                writer.write_table(batch)
        if not starts:
            raise DvpfError(f"{name} has no rows. If it yields them only once and was read before, make it anew.")
        file.flush()
        mapped = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    with refusing(f"{name} changes the type of a column", "Give every row the same types.", pa.ArrowException):
        batches = [pa.ipc.open_stream(mapped[start:]).read_all() for start in starts]
        return pa.concat_tables(batches, promote_options="permissive")


class _TorchRows:
    """The items of a torch `Dataset`, each with its values named."""

    def __init__(self, name: str, dataset: Any, choice: Choice) -> None:
        self._place = place_in(name)
        self._dataset = dataset
        self._column = choice.name
        self.has_unnamed_label = False

    def __iter__(self) -> Iterator[Row]:
        items = self._dataset
        if not is_torch(items, "utils.data.IterableDataset"):  # it need not raise IndexError at its end
            items = map(items.__getitem__, range(len(items)))
        for number, item in enumerate(items):
            yield item if isinstance(item, Mapping) else self._named(item, self._place(number))

    def _named(self, item: Any, where: str) -> Row:
        x, *labels = item if isinstance(item, tuple | list) and not isinstance(item[0], Number) else [item]
        x = _plain_cell(x, where)
        row = {self._column or ("image" if isinstance(x, dict) else "embedding"): x}
        if not labels or (len(labels) == 1 and isinstance(labels[0], Mapping)):
            return row | dict(*labels)
        if len(labels) > 1 or np.prod(np.shape(label := labels[0])) != 1:
            raise DvpfError(f"{where} is not a pair of x and one label. Yield a dict, which names each value.")
        self.has_unnamed_label = True
        return row | {UNNAMED_LABEL: label.item() if hasattr(label, "item") else label}


def from_torch(name: str, dataset: Any, choice: Choice) -> Table:
    """Read a torch `Dataset` whose items are dicts, pairs of x and its label, or x alone."""
    rows = _TorchRows(name, dataset, choice)
    table = from_arrow(name, spool(name, rows), choice)
    return replace(table, has_unnamed_label=rows.has_unnamed_label)
