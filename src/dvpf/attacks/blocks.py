"""Gather results that are computed a few rows at a time."""

from collections.abc import Iterable

from torch import Tensor

from dvpf.data.table import with_spans


def joined(blocks: Iterable[Tensor], rows: int) -> Tensor:
    """Concatenate blocks of so many rows in all, without holding on to them.

    Small results that are kept in a list split the free space that their large intermediates leave. The allocator then
    takes new memory for every block: gigabytes, for some ten thousand rows.
    """
    found = None
    for span, block in with_spans(blocks):
        if found is None:
            found = block.new_empty(rows, *block.shape[1:])
        found[span] = block
    assert found is not None
    return found
