"""An exact search that reads little: rough scores rule most people out, and only the others are scored exactly."""

import numpy as np

from dvpf_gallery.compact import Compact, RoughQueries, RoughScores, rounding_of
from dvpf_gallery.scores import NOWHERE, paired_scores, scores

_BELOW_ALL = -(2**30)  # as a rough score
_CROWD = 16  # more candidates than so many for each hit, or than one in so many rows, are worth thinning out
_FEWEST_TO_MERGE = 256
_PAIRS_PER_STEP = 1024
_GROUPS_PER_HIT = 64  # two of the best then seldom share a group


def _reached_by(count: int, values: np.ndarray) -> np.ndarray:
    """Return for each query a value that `count` rows reach. Ranking the best of each group of rows is quicker."""
    size = max(values.shape[1] // (_GROUPS_PER_HIT * count), 1)
    groups = values.shape[1] // size
    best = values[:, : size * groups].reshape(len(values), size, groups).max(1)
    return np.partition(best, -count)[:, -count]


class Nearest:
    """Keeps each query's best people by `paired_scores`. Of equal scores the lower slot wins."""

    def __init__(self, queries: np.ndarray, count: int, blocks: int) -> None:
        self._queries, self._count, self._blocks = queries, count, blocks
        self._rough = RoughQueries(queries, blocks)
        self._scores = np.full((len(queries), count), -np.inf, np.float32)
        self._slots = np.full((len(queries), count), NOWHERE)
        self._floors = np.full(len(queries), -2.0)  # `count` people are known to score at least this
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # pairs: query, slot and score
        self._pairs_scored = 0  # since the last merge

    def update(self, slots: np.ndarray, templates: np.ndarray, compact: Compact, empty: np.ndarray) -> None:
        """Search further templates, of which the rows in `empty` hold nobody."""
        for rough in compact.scores(self._rough, len(slots)):
            first, last = rough.first_row, rough.first_row + rough.values.shape[1]
            absent = empty[(empty >= first) & (empty < last)] - first if len(empty) else empty
            queries, rows = self._candidates(rough, absent)
            if len(rows) > rough.values.size / _CROWD + _CROWD * self._scores.size:  # bytes cannot tell them apart
                values = scores(self._queries, templates[first:last], blocks=self._blocks)
                ones = np.ones(len(values))
                finer = RoughScores(first, values, ones, ones * rounding_of(templates.shape[1]))
                queries, rows = self._candidates(finer, absent)
            for at in range(0, len(rows), _PAIRS_PER_STEP):
                some, their = queries[at : at + _PAIRS_PER_STEP], first + rows[at : at + _PAIRS_PER_STEP]
                exact = paired_scores(self._queries[some], templates[their], blocks=self._blocks)
                stay = exact >= self._floors[some]
                self._waiting.append((some[stay], slots[their[stay]], exact[stay]))
            self._pairs_scored += len(rows)
            if self._pairs_scored > max(self._scores.size, _FEWEST_TO_MERGE):
                self._merge()

    def _candidates(self, rough: RoughScores, absent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the queries and rows of the pairs that may be among the best."""
        _, values, units, errors = rough
        if len(absent):
            values[:, absent] = _BELOW_ALL
        needed = ((self._floors - errors) / units).astype(values.dtype)  # cutting off a fraction loses no whole number
        queries = np.flatnonzero(values.max(1) >= needed)
        values = values if len(queries) == len(values) else values[queries]
        passes = values >= needed[queries, None]
        if np.count_nonzero(passes) > _CROWD * self._count * len(queries):  # these rows' own best raise the floor
            assured = _reached_by(self._count, values) * units[queries] - errors[queries]
            self._floors[queries] = np.maximum(self._floors[queries], assured)
            passes = values >= ((self._floors - errors) / units).astype(values.dtype)[queries, None]
        places, rows = np.divmod(np.flatnonzero(passes), values.shape[1])
        return queries[places], rows

    def _merge(self) -> None:
        everyone = np.arange(len(self._queries))
        kept = (everyone.repeat(self._count), self._slots.ravel(), self._scores.ravel())
        queries, slots, exact = map(np.concatenate, zip(kept, *self._waiting, strict=True))
        order = np.lexsort((slots, -exact, queries))
        best = order[np.searchsorted(queries[order], everyone)[:, None] + np.arange(self._count)]
        self._scores, self._slots = exact[best], slots[best]
        self._floors = np.maximum(self._floors, self._scores[:, -1])
        self._waiting, self._pairs_scored = [], 0

    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """Return scores and slots, best first. Where there were too few people they hold -inf and `NOWHERE`."""
        self._merge()
        return self._scores, self._slots
