"""The best cosines against rows that come in chunks, in memory that follows the queries alone."""

import numpy as np
import torch

from dvpf.statistics.comparison import Compare, cosine, unit

_QUERIES_PER_BLOCK = 512  # with a chunk of rows, their cosines stay in the processor's cache


class TopK:
    def __init__(self, queries: np.ndarray, count: int, compare: Compare = cosine) -> None:
        self._queries = unit(queries)
        self._compare = compare
        self._seen = 0
        self.cosines = torch.full((len(queries), count), -torch.inf)
        self.positions = torch.full((len(queries), count), -1)

    def update(self, chunk: np.ndarray, barred_for: np.ndarray | None = None) -> None:
        """`barred_for` names for each row the one query that may not find it, or -1."""
        rows = unit(chunk)
        count = self.cosines.shape[1]
        buffer = torch.empty(min(_QUERIES_PER_BLOCK, len(self._queries)), len(rows))
        for start in range(0, len(self._queries), _QUERIES_PER_BLOCK):
            queries = self._queries[start : start + _QUERIES_PER_BLOCK]
            cosines = self._compare(queries, rows, out=buffer[: len(queries)])
            if barred_for is not None:
                barred = np.flatnonzero((barred_for >= start) & (barred_for < start + len(queries)))
                cosines[barred_for[barred] - start, barred] = -torch.inf
            # Sorting costs far more than the product, and late in a gallery few queries find anything better.
            improved = (cosines.amax(1) > self.cosines[start : start + len(queries), -1]).nonzero()[:, 0]
            best, places = cosines[improved].topk(min(count, len(rows)))
            improved += start
            self.cosines[improved], order = torch.cat([self.cosines[improved], best], 1).topk(count)
            self.positions[improved] = torch.cat([self.positions[improved], places + self._seen], 1).gather(1, order)
        self._seen += len(rows)
