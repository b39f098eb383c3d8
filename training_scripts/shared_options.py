"""What the papers' scripts share: the options that make a run smaller, and errors without a traceback."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import typer

from dvpf import DvpfError

Recipe = Annotated[str, typer.Option(help="A built-in recipe, such as default or paper, or a YAML file.")]
Rows = Annotated[int | None, typer.Option(min=1, help="Train on at most this many rows.")]
AuditRows = Annotated[int | None, typer.Option(min=1, help="Audit at most this many rows of each file.")]
Epochs = Annotated[int | None, typer.Option(min=0, help="Passes over the training rows; the recipe's otherwise.")]
Quick = Annotated[bool, typer.Option("--quick", help="Run every attacker, but no further scenario.")]


def parquet_rows(path: str | Path, most: int | None = None) -> pa.Table:
    """Read at most so many random rows. They are the same every time, so that a run can resume.

    An Arrow table keeps the file's record of its backbone, which dvpf checks. A DataFrame would lose it.
    """
    try:
        file = pyarrow.dataset.dataset(Path(path).expanduser(), format="parquet")
        return file.take(np.sort(np.random.default_rng(0).permutation(file.count_rows())[:most]))
    except (OSError, pa.ArrowException) as error:
        raise DvpfError(
            f"{path} is missing or is not Parquet. Write it with `dvpf dataset` or `dvpf embed`."
        ) from error


def at_most(path: str | Path, rows: int | None) -> str | Path | pa.Table:
    """Return what to give dvpf as data. Without a limit that is the path, so the file need not fit in memory."""
    return path if rows is None else parquet_rows(path, rows)


def run(main: Callable[..., None]) -> None:
    try:
        typer.run(main)
    except DvpfError as error:
        sys.exit(f"Error: {error}")
