"""Templates at one byte a number, and rough scores from them whose error has a known bound.

With a query q = q' + d and a template t = t' + e, where q' and t' are rounded, q·t - q'·t' = q'·e + d·t. No number of e
exceeds half a step, and t has unit length, so that is at most |q'|₁ step / 2 + |d|₂. The bound holds for the blinded
score too, since it holds for each choice of the blocks' signs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dvpf_gallery.integer_product import integer_product
from dvpf_gallery.scores import in_blocks

TILE_ROWS = 128  # so narrow that one query reads the memory in order
_FEWEST_ROWS_PER_RUN = 512
_TILES_PER_STEP = 8
_TEMPLATE_STEPS = 127
_QUERY_STEPS = 63  # either side of `_QUERY_ZERO`
_QUERY_ZERO = 64
_PRODUCTS_PER_RUN = 2**20  # they stay in the processor's cache until they are summed
_LIMITS = 2.0 ** (np.arange(-64, 2) / 8)  # a few fixed ones, so that a limit is no number of a deleted person's


def rounding_of(width: int) -> float:
    """Return a bound on what float32 adds to the gap between two ways of working out one score."""
    return 2 * (width + 16) * float(np.finfo(np.float32).eps)


def queries_per_run(blocks: int) -> int:
    return max(_PRODUCTS_PER_RUN // (_FEWEST_ROWS_PER_RUN * (blocks or 1)), 1)


class RoughQueries:
    """Queries of unit length, rounded."""

    def __init__(self, queries: np.ndarray, blocks: int) -> None:
        self.steps = abs(queries).max(1) / _QUERY_STEPS
        codes = np.rint(queries / self.steps[:, None])
        rounded = codes * self.steps[:, None]
        self.sizes = abs(rounded).sum(1)
        self.errors = np.linalg.norm(queries - rounded, axis=1) + rounding_of(queries.shape[1])
        self.codes = in_blocks(codes + _QUERY_ZERO, blocks or 1).swapaxes(0, 1).astype(np.uint8, order="C")


class RoughScores(NamedTuple):
    """Each score of the rows from `first_row` on lies within its query's error of `values` times its query's unit."""

    first_row: int
    values: np.ndarray  # [queries, rows]
    units: np.ndarray
    errors: np.ndarray


class Compact:
    """Room for so many tiles of templates, none of whose numbers is larger than `largest`."""

    def __init__(self, tiles: int, width: int, blocks: int, largest: float) -> None:
        self.limit = float(_LIMITS[np.searchsorted(_LIMITS, largest)])
        self._blocks = blocks
        self._step = self.limit / _TEMPLATE_STEPS
        parts = blocks or 1
        self._codes = np.zeros((tiles, parts, width // parts, TILE_ROWS), np.int8)
        self._offsets = np.zeros((tiles, parts, 1, TILE_ROWS), np.int32)  # what a query of zeros gives

    def write(self, templates: np.ndarray, tiles: np.ndarray) -> None:
        """Round these tiles of the templates. Rows that have not changed keep their bytes, so others may be reading."""
        zeros = np.full((1, self._codes.shape[2]), _QUERY_ZERO, np.uint8)
        tiled = templates.reshape(len(self._codes), TILE_ROWS, *self._codes.shape[1:3])
        for some in np.split(tiles, range(_TILES_PER_STEP, len(tiles), _TILES_PER_STEP)):
            steps = tiled[some]
            steps /= self._step
            self._codes[some] = codes = np.rint(steps, out=steps).astype(np.int8).transpose(0, 2, 3, 1).copy()
            self._offsets[some] = integer_product(zeros, codes, 0)

    def _values(self, queries: np.ndarray, tiles: slice) -> np.ndarray:
        codes = self._codes[tiles]
        if queries.shape[1] == 1:  # the runtime is three times as fast for one query, but only if its zero is 0
            products = integer_product(queries, codes, 0)
            products -= self._offsets[tiles]
        else:
            products = integer_product(queries, codes.transpose(1, 2, 0, 3).reshape(*codes.shape[1:3], -1), _QUERY_ZERO)
        values = np.abs(products, out=products).sum(-3, np.int32) if self._blocks else products
        return values.reshape(queries.shape[1], -1)

    def scores(self, queries: RoughQueries, rows: int) -> Iterator[RoughScores]:
        """Score the first so many rows, a run of tiles at a time."""
        units, errors = queries.steps * self._step, queries.errors + queries.sizes * (self._step / 2)
        tiles = -(-rows // TILE_ROWS)
        size = max(_PRODUCTS_PER_RUN // (len(units) * (self._blocks or 1) * TILE_ROWS), 1)
        for start in range(0, tiles, size):
            values = self._values(queries.codes, slice(start, min(start + size, tiles)))
            yield RoughScores(start * TILE_ROWS, values[:, : rows - start * TILE_ROWS], units, errors)
