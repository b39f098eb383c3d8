"""The best scores against rows that come in chunks, in memory that follows the queries alone."""

import numpy as np

from dvpf_gallery.scores import Array, library_of, scores

NOWHERE = -1
_QUERIES_PER_BLOCK = 512  # with a chunk of rows, their scores stay in the processor's cache


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def _best(block: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The highest scores of each row and their places, in no order."""
    if isinstance(block, np.ndarray):
        places = np.argpartition(block, -count)[:, -count:]
        return np.take_along_axis(block, places, 1), places
    best, places = block.topk(count)
    return on_host(best), on_host(places)


class TopK:
    """Queries and rows have unit length. If they are tensors, they are scored on their device.

    `scores` and `positions` are NumPy arrays, best first. Where there were too few rows they hold -inf and `NOWHERE`.
    """

    def __init__(self, queries: Array, count: int, blocks: int = 0) -> None:
        self._queries = queries
        self._blocks = blocks
        self._seen = 0
        self.scores = np.full((len(queries), count), -np.inf, np.float32)
        self.positions = np.full((len(queries), count), NOWHERE)

    def update(
        self,
        rows: Array,
        barred_for: np.ndarray | None = None,
        *,
        positions: np.ndarray | None = None,
    ) -> None:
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
