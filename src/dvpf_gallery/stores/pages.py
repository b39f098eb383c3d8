"""An SQLite store's templates in one process's memory. One thread may write while others search."""

import math
from functools import partial

import numpy as np

from dvpf_gallery.compact import TILE_ROWS, Compact, queries_per_run
from dvpf_gallery.nearest import Nearest
from dvpf_gallery.runtime import THREADS, in_threads
from dvpf_gallery.scores import NOWHERE
from dvpf_gallery.stores.records import Header, Space
from dvpf_gallery.stores.sqlite_file import DIGEST_RANGE, Changes, digest_of

_NUMBERS_PER_PAGE = 2**24
_MOST_TILES = 1024
_PAIRS_FOR_A_THREAD = 2**22
_QUERIES_FOR_A_THREAD = 32  # fewer would wait for memory, which all threads share


class Page:
    def __init__(self, rows: int, space: Space) -> None:
        self._space = space
        self.slots = np.full(rows, NOWHERE)
        self.checksums = np.zeros(rows, np.uint32)
        self.templates = np.zeros((rows, space.width), np.float32)
        self.changed_tiles: set[int] = set()
        self.largest = 0.0  # of the numbers that were written since `publish`
        self.searched: tuple[np.ndarray, np.ndarray, Compact, np.ndarray] | None = None  # as `Nearest.update` takes it

    def publish(self) -> None:
        """Bring what is searched up to date with what was written."""
        filled = np.flatnonzero(self.slots != NOWHERE)
        if not len(filled):
            self.searched = None
        else:
            slots = self.slots[: filled[-1] + 1].copy()
            tiles = np.array(sorted(self.changed_tiles))
            if self.searched and self.largest <= self.searched[2].limit:
                compact = self.searched[2]
            else:
                compact = Compact(len(self.slots) // TILE_ROWS, self._space.width, self._space.blocks, self.largest)
                tiles = np.arange(math.ceil(len(slots) / TILE_ROWS))
            compact.write(self.templates, tiles)
            self.searched = (slots, self.templates, compact, np.flatnonzero(slots == NOWHERE))
        self.changed_tiles, self.largest = set(), 0.0


class Pages:
    """Each template lies at its slot. Pages have one size, so that growing copies nothing."""

    def __init__(self, space: Space) -> None:
        self.serial: str | None = None  # of the gallery that they were read from
        self.last_read = (-1, -1)  # the change, and the slot that it changed
        self._people = 0
        self._digest = 0
        self._space = space
        self._page_rows = TILE_ROWS * min(math.ceil(_NUMBERS_PER_PAGE / (TILE_ROWS * space.width)), _MOST_TILES)
        self._pages: list[Page] = []

    def agree_with(self, header: Header) -> bool:
        is_same = (self.serial, self._people, self._digest) == (header.serial, header.people, header.digest)
        return is_same and self.last_read[0] <= header.changes  # format 1 has no digest

    def write(self, changes: Changes) -> None:
        """Put templates into their slots. Searches see them after `publish`."""
        numbers, all_rows = np.divmod(changes.slots, self._page_rows)
        self._pages += [Page(self._page_rows, self._space) for _ in range(len(self._pages), numbers.max() + 1)]
        people, digest = self._people, self._digest
        for number in (touched := np.unique(numbers)):
            here = numbers == number if len(touched) > 1 else slice(None)  # a slice copies nothing
            page, rows, slots = self._pages[number], all_rows[here], changes.slots[here]
            people += int(changes.is_filled[here].sum() - (page.slots[rows] != NOWHERE).sum())
            digest += digest_of(slots, changes.checksums[here]) - digest_of(slots, page.checksums[rows])
            page.changed_tiles.update(np.unique(rows // TILE_ROWS).tolist())
            page.templates[rows] = templates = changes.templates[here]
            page.largest = max(page.largest, templates.max(), -templates.min())
            page.checksums[rows] = changes.checksums[here]
            page.slots[rows] = np.where(changes.is_filled[here], slots, NOWHERE)
        # These come last, so that half a write, as a forked child may inherit, does not agree with the file.
        self._people, self._digest, self.last_read = people, digest % DIGEST_RANGE, changes.last

    def publish(self) -> None:
        in_threads(Page.publish, [page for page in self._pages if page.changed_tiles])

    def _search(self, count: int, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nearest = Nearest(queries, count, self._space.blocks)
        for page in self._pages:
            if searched := page.searched:
                nearest.update(*searched)
        return nearest.best()

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        worthwhile = min(len(queries) * self._people // _PAIRS_FOR_A_THREAD, len(queries) // _QUERIES_FOR_A_THREAD)
        parts = max(min(worthwhile, THREADS), math.ceil(len(queries) / queries_per_run(self._space.blocks)))
        scores, slots = zip(*in_threads(partial(self._search, count), np.array_split(queries, parts)), strict=True)
        return np.concatenate(scores), np.concatenate(slots)
