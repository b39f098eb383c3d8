"""What every store does: transactions, upgrades, and keeping the numbers that were measured on its people."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np

from dvpf_gallery.errors import GalleryError, StoreError, warn
from dvpf_gallery.forks import PerProcess
from dvpf_gallery.stores.records import UPGRADED_VERSION, Header, Measurement, Person, Records, Space
from dvpf_gallery.thresholds import Evidence, Finding

WAIT_SECONDS = 60.0  # for another writer
ROWS_PER_READ = 4096  # a longer read of an SQLite file would hold up a writer, and behind it every reader
_BRIEF_WAIT_SECONDS = 0.25  # a request does not wait for someone else's import only to store a number
_REST_BETWEEN_CHECKS = 100

R = TypeVar("R", bound=Records)


def no_gallery(name: str) -> GalleryError:
    return GalleryError(f"There is no gallery at {name}. Check it, or enrol someone with a funnel to start one.")


class Store(ABC, Generic[R]):
    """The people of one gallery. It may be shared by threads, and used after a fork."""

    schema: str | None = None
    evidence = Evidence()  # the funnel's. Enrolling and calibrating store it, for callers who have no funnel

    def __init__(self, name: str, space: Space | None) -> None:
        self.name = name
        self._expected = space
        self._decode_header = lru_cache(1)(Header.decode)  # every request reads it, and few change it
        self._is_outdated = False
        self._next_check = -math.inf
        self._locks = PerProcess(threading.Lock)  # only threads that need the same measurement wait for one another
        self._unstored: dict[tuple[str, str], Measurement] = {}
        self.space = self._expected = self.header().space

    @contextmanager
    def transaction(self, write: bool = False, wait: float | None = None) -> Iterator[R]:
        """Yield the records. Writers take turns, and their changes, to the header too, are all stored or none is."""
        if write and self._is_outdated:
            self._upgrade()
        with self._begin(write, wait or WAIT_SECONDS) as records:
            self._read_header(records, write)
            if write and records.header.is_outdated:
                raise StoreError(f"An older backup has just taken the place of {self.name}. Try again.")
            if not write:  # or a mere deletion would store it, over that of a newer graph
                self.add_evidence(records.header)
            yield records
            if write:
                records.write_header(records.header.encode())

    def _read_header(self, records: Records, lock: bool = False) -> None:
        header = records.header = copy(self._decode_header(records.read_header(lock), self.name))
        if self._expected not in (None, header.space):
            raise GalleryError(
                f"{self.name} was filled by another funnel, with the fingerprint {header.space.fingerprint}. Releases "
                "of two funnels do not match. Give that funnel, or fill a new gallery with `dvpf gallery move`."
            )
        self._is_outdated = header.is_outdated

    def add_evidence(self, header: Header) -> None:
        header.evidence = self.evidence.filled_from(header.evidence)

    def _upgrade(self) -> None:
        with self._begin(True, WAIT_SECONDS) as records:
            records.lock_for_upgrade()
            self._read_header(records)
            if records.header.is_outdated:  # another process may have been quicker
                records.upgrade()
                records.header.format_version = UPGRADED_VERSION
                records.write_header(records.header.encode())

    def header(self) -> Header:
        with self.transaction() as records:
            return records.header

    def people_at(self, slots: Sequence[int]) -> dict[int, Person]:
        people = []
        for start in range(0, len(slots), ROWS_PER_READ):
            with self.transaction() as records:
                people += records.at(slots[start : start + ROWS_PER_READ])
        return {person.slot: person for person in people}

    def _known(self, name: str, header: Header) -> Measurement | None:
        known = (header.measurements.get(name), self._unstored.get((header.serial, name)))
        return next((one for one in known if one and header.still_holds(one)), None)

    def measurement(self, name: str, header: Header, measure: Callable[[], Finding]) -> Measurement:
        """Return the measurement of this name, which is made anew once the gallery has changed enough."""
        if known := self._known(name, header):
            return known
        with self._locks.get(name):
            if known := self._known(name, self.header()):
                return known
            if not header.is_outdated:
                return self.keep(name, header, measure(), _BRIEF_WAIT_SECONDS)
            # A mere request must not upgrade the store, and so shut older programs out.
            measurement = self._unstored[header.serial, name] = header.stamped(measure())
            return measurement

    def keep(self, name: str, header: Header, finding: Finding, wait: float | None = None) -> Measurement:
        """Store what was found on the gallery as `header` describes it."""
        measurement = self._unstored[header.serial, name] = header.stamped(finding)
        try:
            with self.transaction(write=True, wait=wait) as records:
                if records.header.serial == header.serial:
                    records.header.keep(name, measurement)
                    self.add_evidence(records.header)
            self._unstored.pop((header.serial, name), None)
        except StoreError as error:  # a full disk or a read-only copy must not stop recognition
            warn(f"The calibration for {name} is kept in this process only. {error}")
        return measurement

    def check_whole(self) -> None:
        """Raise if someone can no longer be found. That reads everyone, so it rests far longer than it takes."""
        start = time.monotonic()
        if start >= self._next_check:
            self._check_whole()
            self._next_check = start + _REST_BETWEEN_CHECKS * (time.monotonic() - start)

    @abstractmethod
    def _begin(self, write: bool, wait: float) -> AbstractContextManager[R]: ...

    @abstractmethod
    def _check_whole(self) -> None: ...

    @abstractmethod
    def keys(self) -> list[bytes]: ...

    @abstractmethod
    def sample(self, count: int) -> list[Person]:
        """Return `Records.sample` in the order of the slots, without holding up other callers."""

    @abstractmethod
    def search(self, queries: np.ndarray, count: int, header: Header) -> list[list[tuple[bytes, float]]]:
        """Return for each query the keys and scores of the best people, best first. `header` was just read."""

    @abstractmethod
    def nearest(self, queries: np.ndarray, count: int, header: Header) -> tuple[np.ndarray, np.ndarray]:
        """Return many queries' best scores and their slots, found exactly, and padded with -inf and `NOWHERE`."""

    @abstractmethod
    def close(self) -> None: ...

    def prepare_to_delete(self) -> None:
        """Drop stale copies of people, if the store can. A server decides for itself when the bytes go."""

    def is_indexed(self) -> bool:
        return False

    def partition(self, count: int) -> None:
        raise GalleryError(f"{self.name} is one file. Only a PostgreSQL gallery can be partitioned.")

    def build_index(self) -> bool:
        raise GalleryError(f"{self.name} is searched exactly, in memory. Only a PostgreSQL gallery has an index.")
