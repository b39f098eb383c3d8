"""An SQLite store's templates in one process's memory. One thread may write while others search."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dvpf_gallery.compact import TILE_ROWS, Compact, queries_per_run
from dvpf_gallery.nearest import Nearest
from dvpf_gallery.runtime import THREADS, in_threads
from dvpf_gallery.scores import NOWHERE
from dvpf_gallery.stores.base import ROWS_PER_READ
from dvpf_gallery.stores.records import Header, Space
from dvpf_gallery.stores.sqlite_file import DIGEST_RANGE, Changes, digest_of

_NUMBERS_PER_PAGE = 2**24
_MOST_TILES = 1024
_BEYOND_ALL_SLOTS = 2**62
_PAIRS_FOR_A_THREAD = 2**22
_QUERIES_FOR_A_THREAD = 32  # fewer would wait for memory, which all threads share


class Page:
    def __init__(self, rows: int, space: Space) -> None:
        self.people = self.digest = 0
        self.searched: tuple[np.ndarray, np.ndarray, Compact, np.ndarray] | None = None  # as `Nearest.update` takes it
        self.changed_tiles: set[int] = set()
        self._largest = 0.0  # of the numbers that were written to those
        self._space = space
        self._slots = np.full(rows, NOWHERE)
        self._checksums = np.zeros(rows, np.uint32)
        self._templates = np.zeros((rows, space.width), np.float32)

    def write(self, slots: np.ndarray, is_filled: np.ndarray, checksums: np.ndarray, templates: np.ndarray) -> None:
        rows = slots % len(self._slots)
        people = self.people + int(is_filled.sum() - (self._slots[rows] != NOWHERE).sum())
        digest = self.digest + digest_of(slots, checksums) - digest_of(slots, self._checksums[rows])
        self.changed_tiles.update(np.unique(rows // TILE_ROWS).tolist())
        self._largest = max(self._largest, templates.max(), -templates.min())
        self._templates[rows] = templates
        self._checksums[rows] = checksums
        self._slots[rows] = np.where(is_filled, slots, NOWHERE)
        # These come last, so that half a write, as a forked child may inherit, does not agree with the file.
        self.people, self.digest = people, digest

    def publish(self) -> None:
        """Bring what is searched up to date with what was written."""
        filled = np.flatnonzero(self._slots != NOWHERE)
        if not len(filled):
            self.searched = None
        else:
            slots = self._slots[: filled[-1] + 1].copy()
            if self.searched and self._largest <= self.searched[2].limit:
                compact, tiles = self.searched[2], np.array(sorted(self.changed_tiles))
            else:
                compact = Compact(len(self._slots) // TILE_ROWS, self._space.width, self._space.blocks, self._largest)
                tiles = np.arange(math.ceil(len(slots) / TILE_ROWS))
            compact.write(self._templates, tiles)
            self.searched = (slots, self._templates, compact, np.flatnonzero(slots == NOWHERE))
        self.changed_tiles, self._largest = set(), 0.0


class Pages:
    """Each template lies at its slot. Pages have one size, so that growing copies nothing.

    They are read side by side, so they may hold changes that came after the header. Writing those again does no harm.
    """

    def __init__(self, header: Header, last_slot: int, read: Callable[[range], Changes | None]) -> None:
        self.last_read = (header.changes, _BEYOND_ALL_SLOTS)  # the change, and the slot that it changed
        self._serial = header.serial
        self._space = header.space
        self._page_rows = TILE_ROWS * min(math.ceil(_NUMBERS_PER_PAGE / (TILE_ROWS * self._space.width)), _MOST_TILES)
        self._pages = in_threads(partial(self._loaded, read, last_slot + 1), range(0, last_slot + 1, self._page_rows))

    def _loaded(self, read: Callable[[range], Changes | None], end: int, first: int) -> Page:
        page, slots = Page(self._page_rows, self._space), range(first, min(first + self._page_rows, end))
        for start in range(0, len(slots), ROWS_PER_READ):
            if changes := read(slots[start : start + ROWS_PER_READ]):
                page.write(*changes[:4])
        page.publish()
        return page

    def agree_with(self, header: Header) -> bool:
        people, digest = sum(page.people for page in self._pages), sum(page.digest for page in self._pages)
        is_same = (self._serial, people, digest % DIGEST_RANGE) == (header.serial, header.people, header.digest)
        return is_same and self.last_read[0] <= header.changes  # format 1 has no digest

    def write(self, changes: Changes) -> None:
        """Apply the changes that follow `last_read`. Searches see them after `publish`."""
        numbers = changes.slots // self._page_rows
        self._pages += [Page(self._page_rows, self._space) for _ in range(len(self._pages), numbers.max() + 1)]
        for number in np.unique(numbers):
            self._pages[number].write(*(column[numbers == number] for column in changes[:4]))
        self.last_read = (changes.latest, int(changes.slots[-1]))

    def publish(self) -> None:
        in_threads(Page.publish, [page for page in self._pages if page.changed_tiles])

    def _search(self, count: int, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nearest = Nearest(queries, count, self._space.blocks)
        for page in self._pages:
            if searched := page.searched:
                nearest.update(*searched)
        return nearest.best()

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        people = sum(page.people for page in self._pages)
        worthwhile = min(len(queries) * people // _PAIRS_FOR_A_THREAD, len(queries) // _QUERIES_FOR_A_THREAD)
        parts = max(min(worthwhile, THREADS), math.ceil(len(queries) / queries_per_run(self._space.blocks)))
        scores, slots = zip(*in_threads(partial(self._search, count), np.array_split(queries, parts)), strict=True)
        return np.concatenate(scores), np.concatenate(slots)
