"""Rows that would quietly ruin a funnel or its releases: wild ones, zeros, and vectors on another scale."""

from collections.abc import Sequence

import numpy as np

from dvpf.data.table import Table
from dvpf.errors import DvpfError
from dvpf_gallery.lengths import GROSS_SCALE_ERROR, SCALE_TOLERANCE

_WILD_DISTANCE = 10  # times that of the row at the 99th percentile
_MOST_WILD_VARIANCE = 0.2  # of all the variance
_LEAST_DENSE_WIDTH = 8
_DENSE_SHARE = 0.95  # of the numbers are not zero
_UNIT_TOLERANCE = 0.005
_MIXED_SHARE = 0.02


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x)).astype(np.float64).clip(max=1e19)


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
    if share > _MOST_WILD_VARIANCE:
        raise DvpfError(message)


def not_failed(table: Table) -> np.ndarray:
    """False for all-zero rows among dense vectors. Among sparse or coarse ones, zero is a value like any other."""
    if table.images is not None or (table.shape[0] < _LEAST_DENSE_WIDTH and "funnel" not in table.stamp):
        return np.ones(len(table), bool)
    filled = np.concatenate([np.count_nonzero(chunk, 1) for chunk in table.chunks()])
    is_dense = filled.any() and filled[filled > 0].mean() > _DENSE_SHARE * table.shape[0]
    return filled > 0 if is_dense else np.ones(len(table), bool)


def zero_rows(table: Table, lengths: np.ndarray, consequence: str) -> list[str]:
    if not len(rows := np.flatnonzero(lengths == 0)):
        return []
    return [
        f"{table.place(int(rows[0]))} is all zeros ({len(rows):,} such rows), as scripts write where no face "
        f"was found. {consequence}"
    ]


def refused_rows(table: Table, is_accepted: np.ndarray, consequence: str) -> list[str]:
    if not len(rows := np.flatnonzero(~is_accepted)):
        return []
    return [
        f"{table.place(int(rows[0]))} cannot be used ({len(rows):,} such rows). It is all zeros, as scripts write "
        f"where no face was found, or unlike the rows that trained the funnel. {consequence}"
    ]


def length_range(lengths: np.ndarray) -> list[float]:
    """The low, the typical and the high length of the rows that are not zero."""
    return [float(f"{value:.5g}") for value in np.quantile(lengths[lengths > 0], [0.005, 0.5, 0.995])]


def is_unit(length: np.ndarray | float) -> np.ndarray:
    return np.abs(np.asarray(length) - 1) < _UNIT_TOLERANCE


def check_one_scale(tables: Sequence[Table], lengths: Sequence[np.ndarray]) -> None:
    """Some rows normalised and some not, in one table or in several, is the usual way to get two scales."""
    remedy = "Normalise all the vectors, or none."
    typical = sorted(
        (length_range(own)[1], table.name) for table, own in zip(tables, lengths, strict=True) if own.any()
    )
    if typical and typical[-1][0] > GROSS_SCALE_ERROR * typical[0][0]:
        short, first = typical[0]
        long, second = typical[-1]
        raise DvpfError(f"The vectors of {first} have length {short:.3g}, and those of {second} {long:.3g}. {remedy}")
    everything = np.concatenate(lengths)
    others = everything[~is_unit(everything) & (everything > 0)]
    is_mixed = min(is_unit(everything).mean(), len(others) / len(everything)) > _MIXED_SHARE
    # Lengths that vary by nature, as those of counts do, leave no gap around 1.
    if is_mixed and (np.abs(np.log(others)) < np.log(SCALE_TOLERANCE)).mean() < _MIXED_SHARE:
        raise DvpfError(
            f"{is_unit(everything).mean():.0%} of the vectors have length 1 and the others about "
            f"{np.median(others):.3g}. {remedy}"
        )
