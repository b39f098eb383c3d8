"""Ids and labels that stand among a vector's coordinates, where they would decide every score."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dvpf.data.importers.choice import Choice
from dvpf.errors import DvpfError, listing

_LEAST_ROWS = 3
_LEAST_FRACTIONAL_PER_WHOLE = 3
_LEAST_WIDTH_FOR_SCALE = 16
_OUT_OF_SCALE = 5


def _whole_among_fractions(chunk: np.ndarray, first_row: np.ndarray) -> list[int]:
    suspects = np.flatnonzero(chunk[0] == chunk[0].round())
    values = np.vstack([first_row[suspects], chunk[:, suspects]])
    is_whole = (values == values.round()).all(0)
    # A column of zeros is a unit that never fires, and one of ones is a bias.
    says_something = (values != values[0]).any(0) | (np.abs(values[0]) > 1)
    found = suspects[is_whole & says_something]
    fractional = chunk.shape[1] - is_whole.sum()
    return (
        found.tolist() if len(chunk) >= _LEAST_ROWS and fractional >= _LEAST_FRACTIONAL_PER_WHOLE * len(found) else []
    )


def _out_of_scale(chunk: np.ndarray) -> list[int]:
    """An id or a time at either end, which shows even among coordinates that are whole numbers themselves."""
    if chunk.shape[1] < _LEAST_WIDTH_FOR_SCALE:
        return []
    greatest = np.abs(chunk[:64, 1:-1]).max()
    return [end for end in (0, chunk.shape[1] - 1) if chunk[:, end].min() > _OUT_OF_SCALE * greatest > 0]


def _with_strays(chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, set[int]]]:
    first_row = None  # a sorted label may not vary within any one chunk
    for chunk in chunks:
        first_row = chunk[0] if first_row is None else first_row
        yield chunk, {*_whole_among_fractions(chunk, first_row), *_out_of_scale(chunk)}


def stray_positions(chunks: Iterable[np.ndarray]) -> list[int]:
    return sorted({position for _, found in _with_strays(chunks) for position in found})


def refusing_strays(
    chunks: Iterable[np.ndarray], source: str, names: Sequence[str], choice: Choice
) -> Iterator[np.ndarray]:
    """They are not dropped unasked: in a release, such a column may be the very leak."""
    if "all" in choice.endings:
        yield from chunks
        return
    for chunk, found in _with_strays(chunks):
        if found:
            raise DvpfError(
                f"{source}: {listing((names[n] for n in sorted(found)), 5)} looks like an id or a label and not a "
                "coordinate, because it holds whole numbers among fractions or is far out of scale. Give "
                f"{choice.flag('fractions')} to read it as a label, or {choice.flag('all')} if it is a coordinate."
            )
        yield chunk
