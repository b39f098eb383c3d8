"""Tables from CSV and its relatives."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from dvpf.data.importers.arrow import from_arrow
from dvpf.data.importers.choice import Choice
from dvpf.data.importers.grid import read_grid
from dvpf.data.importers.headers import is_row_count, name_columns
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, warn


def read_csv(path: Path, column: str | None, label_name: str | None = None, expected_rows: int | None = None) -> Table:
    """With `label_name` the file holds labels alone, and a lone unnamed column takes that name."""
    grid = read_grid(path, expected_rows)
    if not grid.rows:
        raise DvpfError(f"{path} has no rows. Give a table with one row per record.")
    cells: list[Sequence[str]] = list(zip(*grid.rows, strict=True))
    header = grid.header or name_columns(cells, label_name, "all" in Choice.of(column).endings)
    aside = [name for name in header if name.startswith("column_")]
    if grid.header is None and label_name is None and aside:
        warn(
            f"{path} has no header. {listing(aside)} hold no fractions, so they are read as labels and "
            "not as coordinates."
        )
    if header[:2] == ["0", "1"] and label_name is None and is_row_count(cells[0]):
        header[0] = ""  # an index that was reset, and then numbered along with the coordinates
    if label_name and [name for name in header if name] == ["0"]:  # how pandas heads a series that has no name
        header[header.index("0")] = label_name
    if doubled := [name for name, count in Counter(header).items() if count > 1 and name]:
        raise DvpfError(f"{path} has more than one column called {listing(doubled)}. Give each its own name.")
    columns = {
        name or f"Unnamed: {number}": pa.array([cell or None for cell in values], pa.string())
        for number, (name, values) in enumerate(zip(header, cells, strict=True))
    }
    return from_arrow(str(path), pa.table(columns), column, lines=grid.lines, labels_only=label_name is not None)
