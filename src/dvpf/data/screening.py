"""Screen vectors that would quietly ruin a funnel or its scores: wild, zero, on another scale, or blinded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from dvpf.data.stamps import FunnelMark, blocks_of
from dvpf.data.table import Table
from dvpf.errors import DvpfError
from dvpf_gallery.funnel import GROSS_SCALE_ERROR, SCALE_TOLERANCE

_WILD_DISTANCE = 10  # times that of the row at the 99th percentile
_MOST_WILD_VARIANCE = 0.2  # of all the variance
_LEAST_DENSE_WIDTH = 8
_DENSE_SHARE = 0.95  # of the numbers are not zero
_UNIT_TOLERANCE = 0.005
_MIXED_SHARE = 0.02
_LEAST_ROWS_TO_NOTICE = 30  # a number of either sign is all but never positive in so many rows


def row_lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x)).astype(np.float64).clip(max=1e19)


def refuse_wild_rows(table: Table, distances: np.ndarray) -> None:
    """Refuse a few far rows that own the variance, by which scaling goes. `distances` are from a typical row."""
    is_wild = distances > _WILD_DISTANCE * np.quantile(distances, 0.99, method="lower")
    if not is_wild.any() or not distances[~is_wild].any():
        return
    share = np.square(distances[is_wild]).sum() / np.square(distances).sum()
    if share > _MOST_WILD_VARIANCE:
        raise DvpfError(
            f"{table.place(int(distances.argmax()))} lies far from the other rows, and such rows ({is_wild.sum():,} "
            f"in all) hold {share:.0%} of the variance, so they would set the funnel's scale. Drop or mend them; "
            "they are often placeholders such as -9999."
        )


def not_failed(table: Table) -> np.ndarray:
    """Return False for all-zero rows among dense vectors. Among sparse or coarse ones, zero is a value."""
    if table.images is not None or (table.shape[0] < _LEAST_DENSE_WIDTH and "funnel" not in table.stamp):
        return np.ones(len(table), bool)
    filled = np.concatenate([np.count_nonzero(chunk, 1) for chunk in table.chunks()])
    is_dense = filled.any() and filled[filled > 0].mean() > _DENSE_SHARE * table.shape[0]
    return filled > 0 if is_dense else np.ones(len(table), bool)


def zero_rows(table: Table, lengths: np.ndarray, consequence: str) -> list[str]:
    """Return a warning about the rows of length 0, if there are any."""
    if not len(rows := np.flatnonzero(lengths == 0)):
        return []
    return [
        f"{table.place(int(rows[0]))} is all zeros ({len(rows):,} such rows), as scripts write where no face "
        f"was found. {consequence}"
    ]


def refused_rows(table: Table, is_accepted: np.ndarray, consequence: str) -> list[str]:
    """Return a warning about the rows that the funnel does not accept, if there are any."""
    if not len(rows := np.flatnonzero(~is_accepted)):
        return []
    return [
        f"{table.place(int(rows[0]))} cannot be used ({len(rows):,} such rows). It is all zeros, as scripts write "
        f"where no face was found, or unlike the rows that trained the funnel. {consequence}"
    ]


def length_range(lengths: np.ndarray) -> list[float]:
    """Return the low, the typical and the high length of the rows that are not zero."""
    return [float(f"{value:.5g}") for value in np.quantile(lengths[lengths > 0], [0.005, 0.5, 0.995])]


def is_unit(length: np.ndarray | float) -> np.ndarray:
    return np.abs(np.asarray(length) - 1) < _UNIT_TOLERANCE


def check_one_scale(tables: Sequence[Table], lengths: Sequence[np.ndarray]) -> None:
    """Refuse vectors on two scales, as when some rows or tables are normalised and others are not."""
    remedy = "Normalise all the vectors, or none."
    typical = [(length_range(own)[1], table.name) for table, own in zip(tables, lengths, strict=True) if own.any()]
    short, first = min(typical, default=(0, ""))
    long, second = max(typical, default=(0, ""))
    if long > GROSS_SCALE_ERROR * short:
        raise DvpfError(f"The vectors of {first} have length {short:.3g}, and those of {second} {long:.3g}. {remedy}")
    everything = np.concatenate(lengths)
    others = everything[~is_unit(everything) & (everything > 0)]
    share = is_unit(everything).mean()
    is_mixed = min(share, len(others) / len(everything)) > _MIXED_SHARE
    # Lengths that vary by nature, as those of counts do, leave no gap around 1.
    if is_mixed and (np.abs(np.log(others)) < np.log(SCALE_TOLERANCE)).mean() < _MIXED_SHARE:
        usual = np.median(others)
        raise DvpfError(f"{share:.0%} of the vectors have length 1 and the others about {usual:.3g}. {remedy}")


def agreed_blocks(claims: Mapping[str, int | None]) -> int | None:
    """Return the one number of blocks that these sources give. A source that does not know gives None."""
    known = {source: blocks for source, blocks in claims.items() if blocks is not None}
    for source, blocks in known.items():
        if isinstance(blocks, bool) or not isinstance(blocks, Integral) or blocks < 0:
            raise DvpfError(f"{source} must be a whole number, such as 8, or 0 for plain vectors. It is {blocks!r}.")
    if len(set(known.values())) > 1:
        counts = " and ".join(f"{blocks} by {source}" for source, blocks in known.items())
        raise DvpfError(f"The number of blocks is {counts}. Give only what belongs to these vectors.")
    return next(map(int, known.values()), None)


def stamped_blocks(tables: Sequence[Table]) -> dict[str, int | None]:
    """Return what the tables' stamps say, as claims for `agreed_blocks`."""
    return {f"the stamp of {table.name}": blocks_of(table.stamp) for table in tables if "funnel" in table.stamp}


def check_blocks(name: str, width: int, blocks: int) -> None:
    if blocks and width % blocks:
        raise DvpfError(
            f"The vectors of {name} have {width} numbers, which do not make {blocks} equal blocks. Give the "
            "`config.blocks` of the funnel that released them."
        )


def refuse_as_input(table: Table) -> None:
    """Refuse blinded releases as the input of a funnel."""
    if blocks_of(table.stamp):
        raise DvpfError(f"{table.name} holds blinded releases, which would not match after a funnel. Give raw rows.")


def as_blinded(table: Table, blocks: int | None) -> Table:
    """Return the table with a stamp that gives its blocks, unless it has a funnel's stamp already."""
    if not blocks or "funnel" in table.stamp:
        return table
    if table.images is not None:
        raise DvpfError(f"{table.name} holds images, and only released vectors have blocks. Leave --blocks out.")
    check_blocks(table.name, table.shape[0], blocks)
    return replace(table, stamp={**table.stamp, "funnel": FunnelMark(fingerprint="", blocks=blocks)})


def refuse_unstated_blinding(name: str, z: np.ndarray) -> None:
    """Refuse vectors that look blinded: the first numbers of equal blocks, and no others, are never negative."""
    if z.ndim != 2 or len(z) < _LEAST_ROWS_TO_NOTICE:
        return
    width = z.shape[1]
    never_negative = np.flatnonzero(z.min(0) >= 0)
    blocks = len(never_negative)
    if 1 < blocks < width and np.array_equal(never_negative, np.arange(blocks) * width / blocks):
        raise DvpfError(
            f"The vectors of {name} look blinded in {blocks} blocks, but nothing says so. Taken as plain vectors they "
            f"match badly and seem to hide more than they do. Give --blocks {blocks} (blocks={blocks} in Python), or 0 "
            "if they are plain."
        )
