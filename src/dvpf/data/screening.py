"""Rows that would quietly ruin a funnel or its releases: wild ones, zeros, and vectors on another scale."""

import numpy as np

from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn

_WILD_DISTANCE = 10  # times that of the row at the 99th percentile
_WILD_VARIANCE_TO_WARN = 0.2  # of all the variance
_WILD_VARIANCE_TO_REFUSE = 0.9
_SCALE_TOLERANCE = 1.5
_UNIT_TOLERANCE = 0.01


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))


def refuse_wild_rows(table: Table, distances: np.ndarray) -> None:
    """`distances` are from a typical row. Scaling goes by variance, which a few far rows can own."""
    is_wild = distances > _WILD_DISTANCE * np.quantile(distances, 0.99, method="lower")
    if not is_wild.any() or not distances[~is_wild].any():
        return
    share = np.square(distances[is_wild]).sum() / np.square(distances).sum()
    message = (
        f"{table.place(int(distances.argmax()))} lies far from the other rows, and such rows "
        f"({is_wild.sum():,} in all) "
        f"hold {share:.0%} of the variance, so they would set the funnel's scale. Drop or mend them; they are often "
        "placeholders such as -9999."
    )
    if share > _WILD_VARIANCE_TO_REFUSE:
        raise DvpfError(message)
    if share > _WILD_VARIANCE_TO_WARN:
        warn(message)
