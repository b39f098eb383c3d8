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
from dvpf_gallery.scores import NOWHERE, paired_scores
from dvpf_gallery.stores.base import ROWS_PER_READ, WAIT_SECONDS, Store, no_gallery
from dvpf_gallery.stores.pages import Pages
from dvpf_gallery.stores.records import Header, Person, Space, damaged
from dvpf_gallery.stores.sqlite_file import Changes, SqliteFile, SqliteRecords

T = TypeVar("T")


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

    def _changes_in(self, slots: range) -> Changes | None:
        with self.transaction() as records:
            return records.changes_in(slots)

    def _load(self) -> Pages:
        with self.transaction() as records:
            last_slot = records.last_slot()
        return Pages(records.header, last_slot, self._changes_in)

    def _catch_up(self, pages: Pages) -> Header:
        """Apply the file's changes to the pages, and return the header of the state that they have then reached."""
        while True:
            with self.transaction() as records:
                changes = records.changes_after(pages.last_read)
            if changes is not None:
                pages.write(changes)
            if changes is None or len(changes.slots) < ROWS_PER_READ:
                return records.header

    def _current_pages(self, header: Header) -> Pages:
        """Return pages as recent as the header. Read them anew if they differ from the file, as on a restore."""
        with self._pages_lock.get():
            for _ in range(2):
                pages = self._pages = self._pages or self._load()
                if header.is_outdated or not pages.agree_with(header):
                    header = self._catch_up(pages)
                if pages.agree_with(header):
                    pages.publish()
                    return pages
                self._pages = None
        raise damaged(self.name, "its people are not those that it should hold")

    def nearest(self, queries: np.ndarray, count: int, header: Header) -> tuple[np.ndarray, np.ndarray]:
        return self._current_pages(header).nearest(queries, count)

    def search(self, queries: np.ndarray, count: int, header: Header) -> list[list[tuple[bytes, float]]]:
        _, best = self.nearest(queries, count, header)
        # The search holds up no writer, so by now a slot may be empty or someone else's. Each is scored again.
        people = self.people_at(sorted(set(best.ravel().tolist()) - {NOWHERE}))
        found = []
        for query, slots in zip(queries, best.tolist(), strict=True):
            candidates = [people[slot] for slot in slots if slot in people]
            templates = np.reshape([person.template for person in candidates], (-1, self.space.width))
            scores = paired_scores(query, templates, blocks=self.space.blocks)
            found.append([(candidates[at].key, float(scores[at])) for at in np.argsort(-scores, kind="stable")])
        return found

    def close(self) -> None:
        with self._pages_lock.get():
            self._pages = None
