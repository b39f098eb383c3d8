"""What the papers' scripts share: the options that make a run smaller, and errors without a traceback."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from dvpf import DvpfError
from dvpf.data.readers import read_table
from dvpf.data.splits import subsample
from dvpf.data.table import Table

Recipe = Annotated[str, typer.Option(help="A built-in recipe, such as default or paper, or a YAML file.")]
Rows = Annotated[int | None, typer.Option(min=1, help="Train on at most this many rows.")]
AuditRows = Annotated[int | None, typer.Option(min=1, help="Audit at most this many rows of each file.")]
Epochs = Annotated[int | None, typer.Option(min=0, help="Passes over the training rows; the recipe's otherwise.")]
Quick = Annotated[bool, typer.Option("--quick", help="Run every attacker, but no further scenario.")]


def at_most(path: str | Path, rows: int | None) -> Table:
    """The same random rows every time, so that a run can resume."""
    table = read_table(path)
    return table if rows is None else table.select(np.isin(np.arange(len(table)), subsample(len(table), rows, 0)))


def run(main: Callable[..., None]) -> None:
    try:
        typer.run(main)
    except DvpfError as error:
        sys.exit(f"Error: {error}")
