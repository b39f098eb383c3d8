"""A gallery in one SQLite file, which each process searches in its own memory.

Whatever reads everyone does so in short transactions, so that no other caller has to wait for it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.forks import PerProcess
from dvpf_gallery.scores import NOWHERE, TopK, paired_scores
from dvpf_gallery.stores.base import ROWS_PER_READ, WAIT_SECONDS, Store, no_gallery
from dvpf_gallery.stores.records import Header, Person, Space, damaged
from dvpf_gallery.stores.sqlite_file import DIGEST_RANGE, SqliteFile, SqliteRecords

_PAGE_ROWS = 4096

T = TypeVar("T")


def digest_of(slots: np.ndarray, checksums: np.ndarray) -> int:
    """Sum the checksums, weighted by slot. A sum can follow each change; an empty slot has the checksum 0."""
    return int(((2 * slots + 1).astype(np.uint64) * checksums.astype(np.uint64)).sum())


class Pages:
    """A store's templates in memory, each at its slot. Pages have one size, so that growing copies nothing."""

    def __init__(self, width: int) -> None:
        self.serial: str | None = None  # of the gallery that they were read from
        self.last_read = (-1, -1)  # the change, and the slot that it changed
        self.people = 0
        self.digest = 0
        self._width = width
        self._pages: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def write(self, slots: np.ndarray, checksums: np.ndarray, templates: np.ndarray) -> None:
        """Put templates into their slots. A template of zeros empties its slot."""
        pages, rows = np.divmod(slots, _PAGE_ROWS)
        while len(self._pages) <= pages.max():
            empty = np.zeros((_PAGE_ROWS, self._width), np.float32)
            self._pages.append((np.full(_PAGE_ROWS, NOWHERE), np.zeros(_PAGE_ROWS, np.uint32), empty))
        positions = np.where(templates.any(1), slots, NOWHERE)
        for page in np.unique(pages):
            here = pages == page
            page_slots, page_checksums, page_templates = self._pages[page]
            self.people += int((positions[here] != NOWHERE).sum() - (page_slots[rows[here]] != NOWHERE).sum())
            change = digest_of(slots[here], checksums[here]) - digest_of(slots[here], page_checksums[rows[here]])
            self.digest = (self.digest + change) % DIGEST_RANGE
            page_templates[rows[here]] = templates[here]
            page_checksums[rows[here]] = checksums[here]
            page_slots[rows[here]] = positions[here]

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield slots, which are `NOWHERE` where empty, and their templates."""
        for slots, _, templates in self._pages:
            slots = slots.copy()  # another thread may be writing
            if len(filled := np.flatnonzero(slots != NOWHERE)):
                yield slots[: filled[-1] + 1], templates[: filled[-1] + 1]


class SqliteStore(Store[SqliteRecords]):
    def __init__(self, path: Path, space: Space | None) -> None:
        self._file = SqliteFile(path)
        self._pages: Pages | None = None
        self._pages_lock = PerProcess(threading.Lock)
        if not path.exists():
            if space is None:
                raise no_gallery(str(path))
            self._file.create(Header(space))
        with self._file.transaction(False, WAIT_SECONDS) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'dvpf_gallery'").fetchone():
                raise GalleryError(f"{path} is a database, but not a gallery. Give the gallery a file of its own.")
        super().__init__(str(path), space)

    @contextmanager
    def _begin(self, write: bool, wait: float) -> Iterator[SqliteRecords]:
        with self._file.transaction(write, wait) as connection:
            yield SqliteRecords(self.name, connection)

    def _everyone(self, read_after: Callable[[SqliteRecords, int], list[tuple[int, T]]]) -> list[T]:
        """Read something of each person, by rising slot. Their count is checked, unless a writer came in between."""
        found: list[T] = []
        states = set()
        last = 0
        while True:
            with self.transaction() as records:
                entries = read_after(records, last)
            states.add((records.header.serial, records.header.changes))
            found += [value for _, value in entries]
            if len(entries) < ROWS_PER_READ or entries[-1][0] <= last:
                break
            last = entries[-1][0]
        if len(states) == 1:
            records.check_count(len(found))
        return found

    def _check_whole(self) -> None:
        self._everyone(lambda records, last: [(slot, None) for slot in records.findable_after(last)])

    def keys(self) -> list[bytes]:
        return self._everyone(lambda records, last: [(one.slot, one.key) for one in records.after(last)])

    def sample(self, count: int) -> list[Person]:
        with self.transaction() as records:
            slots = records.sampled_slots(count)
        return [person for _, person in sorted(self.people_at(slots).items())]

    def prepare_to_delete(self) -> None:
        if self.header().is_outdated:
            self._upgrade()  # first, since it would call for a second rewrite
        self._file.drop_stale_copies(WAIT_SECONDS)

    def _catch_up(self, pages: Pages) -> Header:
        """Apply the file's changes to the pages, and return the header of the state that they have then reached."""
        while True:
            with self.transaction() as records:
                changes = records.changes_after(pages.last_read)
            if changes is not None:
                pages.write(changes.slots, changes.checksums, changes.templates)
                pages.last_read = changes.last
            if changes is None or len(changes.slots) < ROWS_PER_READ:
                return records.header

    def _current_pages(self) -> Pages:
        """Return the pages. If they differ from the file, as they do once a backup is restored, read them anew."""
        with self._pages_lock.get():
            for _ in range(2):
                pages = self._pages = self._pages or Pages(self.space.width)
                header = self._catch_up(pages)
                pages.serial = pages.serial or header.serial
                is_same = (pages.serial, pages.people, pages.digest) == (header.serial, header.people, header.digest)
                if is_same and pages.last_read[0] <= header.changes:  # format 1 has no digest
                    return pages
                self._pages = None
        raise damaged(self.name, "its people are not those that it should hold")

    def search(self, queries: np.ndarray, count: int) -> list[list[tuple[bytes, float]]]:
        best = TopK(queries, count, self.space.blocks)
        for slots, templates in self._current_pages():
            best.update(templates, positions=slots)
        # The search holds up no writer, so by now a slot may be empty or someone else's. Each is scored again.
        people = self.people_at(np.setdiff1d(best.positions, NOWHERE).tolist())
        found = []
        for query, slots in zip(queries, best.positions.tolist(), strict=True):
            candidates = [people[slot] for slot in slots if slot in people]
            templates = np.reshape([person.template for person in candidates], (-1, self.space.width))
            scores = paired_scores(query, templates, blocks=self.space.blocks)
            found.append([(candidates[at].key, float(scores[at])) for at in np.argsort(-scores, kind="stable")])
        return found

    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for slots, templates in self._current_pages():
            yield slots[slots != NOWHERE], templates[slots != NOWHERE]

    def close(self) -> None:
        with self._pages_lock.get():
            self._pages = None
