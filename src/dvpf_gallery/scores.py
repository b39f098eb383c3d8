"""How releases are scored and pooled. Each function takes NumPy arrays or torch tensors, and returns the same kind.

`blocks` is 0 for plain releases, which are scored by their cosine. A blinded release has lost the sign of each of its
equal blocks, and its score is the highest cosine over all choices of sign: Σ_b |a_b · b_b| for rows of unit length.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from dvpf_gallery.forks import holding_forks_back

Array = Any  # a NumPy array or a torch tensor; naming the second would take importing torch

_PRODUCTS_PER_TILE = 2**20  # they stay in the processor's cache until they are summed
_PRODUCTS_PER_ACCELERATOR_TILE = 2**25
_ROWS_PER_TILE = 512
_QUERIES_PER_BLOCK = 512  # with a chunk of rows, their scores stay in the processor's cache
_MAX_TOP_K = 1000  # for each probe, unless the whole result stays within _MAX_HITS
_MAX_HITS = 1_000_000
NOWHERE = -1


def library_of(array: Array) -> ModuleType:
    """Return NumPy or torch. Whoever holds a tensor has imported torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def in_blocks(z: Array, blocks: int) -> Array:
    """Reshape [..., width] to [..., blocks, width / blocks]."""
    if z.shape[-1] % blocks:
        raise ValueError(f"Vectors of {z.shape[-1]} numbers cannot be cut into {blocks} equal blocks.")
    return z.reshape(*z.shape[:-1], blocks, z.shape[-1] // blocks)


def unit(z: Array) -> Array:
    """Scale rows of floats to length 1. A row of zeros stays as it is."""
    largest = library_of(z).amax(abs(z), -1)[..., None]
    z = z / (largest + (largest == 0))  # first, so that squaring cannot overflow
    return z / ((z * z).sum(-1)[..., None] + (largest == 0)) ** 0.5


@holding_forks_back()
def scores(first: Array, second: Array, out: Array | None = None, *, blocks: int = 0) -> Array:
    """Score all pairs of rows of unit length: [..., m, width] and [..., n, width] to [..., m, n]."""
    library = library_of(first)
    if not blocks:
        return library.matmul(first, second.mT, out=out)
    if out is None:
        stacks = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
        out = library.empty((*stacks, first.shape[-2], second.shape[-2]), dtype=first.dtype, device=first.device)
    first = in_blocks(first, blocks).swapaxes(-2, -3)
    second = in_blocks(second, blocks).swapaxes(-2, -3)
    products = _PRODUCTS_PER_TILE if str(out.device) == "cpu" else _PRODUCTS_PER_ACCELERATOR_TILE
    height = min(max(out.shape[-2], 1), _ROWS_PER_TILE)
    length = max(products // (blocks * height), 1)
    for left in range(0, out.shape[-1], length):
        for top in range(0, out.shape[-2], height):
            tile = _blinded_scores(first[..., top : top + height, :], second[..., left : left + length, :])
            out[..., top : top + height, left : left + length] = tile
    return out


def _blinded_scores(first: Array, second: Array) -> Array:
    """[..., blocks, m, block width] and [..., blocks, n, block width] to [..., m, n]."""
    library = library_of(first)
    products = first @ second.mT
    products = abs(products) if getattr(products, "requires_grad", False) else library.abs(products, out=products)
    *stacks, blocks, m, n = products.shape
    ones = library.ones((1, blocks), dtype=first.dtype, device=first.device)  # a product adds faster than `sum` does
    return (ones @ products.reshape(*stacks, blocks, m * n)).reshape(*stacks, m, n)


def paired_scores(first: Array, second: Array, *, blocks: int = 0) -> Array:
    """Score each row of unit length against the row in the same place: [..., width] twice, to [...]."""
    products = first * second
    return abs(in_blocks(products, blocks).sum(-1)).sum(-1) if blocks else products.sum(-1)


def _flipped(z: Array, where: Array, blocks: int) -> Array:
    parts = in_blocks(z, blocks)
    parts = library_of(z).where(where[..., None], -parts, parts)
    return parts.reshape(*parts.shape[:-2], z.shape[-1])


def blinded(z: Array, *, blocks: int) -> Array:
    """Flip each block so that its first number is not negative."""
    return _flipped(z, in_blocks(z, blocks)[..., 0] < 0, blocks) if blocks else z


def aligned(z: Array, reference: Array, *, blocks: int) -> Array:
    """Give each block the sign that agrees with `reference`, so that their cosine is their blinded score."""
    return _flipped(z, in_blocks(z * reference, blocks).sum(-1) < 0, blocks) if blocks else z


def summed(photos: Array, *, blocks: int = 0) -> Array:
    """Sum [..., photos, width] to [..., width]. Each photo is aligned with the sum of those before it.

    The sum can so stand in for those photos when more are added. It is blinded again.
    """
    total = photos[..., 0, :]
    for photo in range(1, photos.shape[-2]):
        total = total + aligned(photos[..., photo, :], total, blocks=blocks)
    return blinded(total, blocks=blocks)


def pooled(photos: Array, *, blocks: int = 0) -> Array:
    """Pool one person's releases, [..., photos, width], into a unit template. Rows of zeros count as padding."""
    return unit(summed(unit(photos), blocks=blocks))


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def _best(block: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest scores of each row and their places, in no order."""
    if isinstance(block, np.ndarray):
        places = np.argpartition(block, -count)[:, -count:]
        return np.take_along_axis(block, places, 1), places
    best, places = block.topk(count)
    return on_host(best), on_host(places)


def too_many_hits(probes: int, top_k: int) -> str | None:
    """Say why a search that lists `top_k` for each probe is refused, if it is."""
    most = max(_MAX_TOP_K, _MAX_HITS // max(probes, 1))
    if top_k <= most:
        return None
    return (
        f"--top-k (top_k in Python) would list {top_k:,} for each of {probes:,} probes, and the limit for so many is "
        f"{most:,}. Lower it, or search for fewer probes at a time."
    )


class TopK:
    """Keeps each query's best scores against rows that come in chunks, in memory that follows the queries alone.

    Queries and rows have unit length. If they are tensors, they are scored on their device.
    `scores` and `positions` are NumPy arrays, best first. Where there were too few rows they hold -inf and `NOWHERE`.
    """

    def __init__(self, queries: Array, count: int, blocks: int = 0) -> None:
        self._queries = queries
        self._blocks = blocks
        self._seen = 0
        self.scores = np.full((len(queries), count), -np.inf, np.float32)
        self.positions = np.full((len(queries), count), NOWHERE)

    def update(self, rows: Array, barred_for: np.ndarray | None = None, *, positions: np.ndarray | None = None) -> None:
        """Search further rows.

        Args:
            rows: Of the same kind as the queries.
            barred_for: For each row the one query that may not find it, or `NOWHERE`.
            positions: What to report for each row, if not its place among all rows. A row at `NOWHERE` is left out.
        """
        library = library_of(rows)
        positions = np.arange(self._seen, self._seen + len(rows)) if positions is None else positions
        self._seen += len(rows)
        absent = np.flatnonzero(positions == NOWHERE)
        height = min(_QUERIES_PER_BLOCK, len(self._queries))
        buffer = library.empty((height, len(rows)), dtype=rows.dtype, device=rows.device)
        for start in range(0, len(self._queries), _QUERIES_PER_BLOCK):
            queries = self._queries[start : start + _QUERIES_PER_BLOCK]
            block = scores(queries, rows, buffer[: len(queries)], blocks=self._blocks)
            if len(absent):
                block[:, absent] = -np.inf
            if barred_for is not None:
                barred = np.flatnonzero((barred_for >= start) & (barred_for < start + len(queries)))
                block[barred_for[barred] - start, barred] = -np.inf
            # Sorting costs far more than the product, and late in a gallery few queries find anything better.
            floor = self.scores[start : start + len(queries), -1]
            improved = np.flatnonzero(on_host(library.amax(block, 1)) > floor)
            if len(improved):
                best, places = _best(block[improved], min(self.scores.shape[1], len(rows)))
                self._merge(improved + start, best, positions[places])

    def _merge(self, queries: np.ndarray, best: np.ndarray, positions: np.ndarray) -> None:
        best = np.concatenate([self.scores[queries], best], 1)
        positions = np.concatenate([self.positions[queries], positions], 1)
        order = np.lexsort((positions, -best))[:, : self.scores.shape[1]]
        self.scores[queries] = np.take_along_axis(best, order, 1)
        self.positions[queries] = np.take_along_axis(positions, order, 1)
