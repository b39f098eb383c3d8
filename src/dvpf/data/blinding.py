"""In how many blocks released vectors are blinded, by their stamp or, if that was lost, by the user's word."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from dvpf.data.stamps import FunnelMark, blocks_of
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_LEAST_ROWS_TO_NOTICE = 30  # a number of either sign is all but never positive in so many rows


def agreed_blocks(claims: Mapping[str, int | None]) -> int | None:
    """The one number that these sources give. A source that does not know gives None."""
    known = {source: blocks for source, blocks in claims.items() if blocks is not None}
    for source, blocks in known.items():
        if isinstance(blocks, bool) or not isinstance(blocks, Integral) or blocks < 0:
            raise DvpfError(f"{source} must be a whole number, such as 8, or 0 for plain vectors. It is {blocks!r}.")
    if len(set(known.values())) > 1:
        counts = " and ".join(f"{blocks} by {source}" for source, blocks in known.items())
        raise DvpfError(f"The number of blocks is {counts}. Give only what belongs to these vectors.")
    return next(map(int, known.values()), None)


def stamped_blocks(tables: Sequence[Table]) -> dict[str, int | None]:
    """What their stamps say, as claims for `agreed_blocks`."""
    return {f"the stamp of {table.name}": blocks_of(table.stamp) for table in tables if "funnel" in table.stamp}


def check_blocks(name: str, width: int, blocks: int) -> None:
    if blocks and width % blocks:
        raise DvpfError(
            f"The vectors of {name} have {width} numbers, which do not make {blocks} equal blocks. Give the "
            "`config.blocks` of the funnel that released them."
        )


def refuse_as_input(table: Table) -> None:
    if blocks_of(table.stamp):
        raise DvpfError(f"{table.name} holds blinded releases, which would not match after a funnel. Give raw rows.")


def as_blinded(table: Table, blocks: int | None) -> Table:
    """With a stamp that says so, unless it has one."""
    if not blocks or "funnel" in table.stamp:
        return table
    if table.images is not None:
        raise DvpfError(f"{table.name} holds images, and only released vectors have blocks. Leave --blocks out.")
    check_blocks(table.name, table.shape[0], blocks)
    return replace(table, stamp={**table.stamp, "funnel": FunnelMark(fingerprint="", blocks=blocks)})


def refuse_unstated_blinding(name: str, z: np.ndarray) -> None:
    """Vectors look blinded if the first numbers of equal blocks, and no others, are never negative."""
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
