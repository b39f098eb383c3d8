"""What every store holds and does."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from dvpf_gallery.errors import GalleryError, StoreError, warn
from dvpf_gallery.forks import PerProcess
from dvpf_gallery.identities import places_to_look, spelling_of
from dvpf_gallery.stores.records import FORMAT_VERSION, Header, Measurement, Person, Space, damaged
from dvpf_gallery.thresholds import Evidence, Finding

WAIT_SECONDS = 60.0  # for another writer
ROWS_PER_READ = 4096  # a longer read of an SQLite file would hold up a writer, and behind it every reader
_REST_BETWEEN_CHECKS = 100


class Records(ABC):
    """The people, inside one transaction. Whoever is read is checked for damage."""

    header: Header

    def __init__(self, store: str) -> None:
        self.store = store

    def namesakes(self, keys: Collection[bytes]) -> dict[bytes, list[Person]]:
        """By spelling. Only a store that began in format 1 can hold several people of one."""
        found = defaultdict(list)
        for person in self.filed_under({place for key in keys for place in places_to_look(key)}):
            found[spelling_of(person.key)].append(person)
        return found

    def find(self, keys: Collection[bytes]) -> dict[bytes, Person]:
        """For each key the person who has it or, failing that, its spelling."""
        namesakes = self.namesakes(keys)
        found = {}
        for key in keys if namesakes else ():
            spelling = spelling_of(key)
            people = [one for one in namesakes[spelling] if one.key == key or not self.header.is_exact(spelling)]
            if people:
                found[key] = min(people, key=lambda person: (person.key != key, person.key))
        return found

    def damaged_person(self) -> StoreError:
        return damaged(self.store, "a person's record has changed since it was written")

    def check_count(self, people: int) -> None:
        if people != self.header.people:
            raise damaged(self.store, f"it should hold {self.header.people:,} people, and {people:,} can be read")

    @abstractmethod
    def filed_under(self, places: Collection[bytes]) -> list[Person]:
        """At least the people whose keys are filed under these."""

    @abstractmethod
    def at(self, slots: Sequence[int]) -> list[Person]: ...

    @abstractmethod
    def sample(self, count: int) -> list[Person]:
        """As if drawn at random, but the same on every call."""

    @abstractmethod
    def put(self, people: Sequence[Person]) -> None:
        """Those with a slot are replaced, and the others added."""

    @abstractmethod
    def remove(self, people: Sequence[Person]) -> None: ...

    @abstractmethod
    def read_header(self, lock: bool) -> str: ...

    @abstractmethod
    def write_header(self, text: str) -> None: ...

    @abstractmethod
    def lock_for_upgrade(self) -> None: ...

    @abstractmethod
    def upgrade(self) -> None:
        """From format 1: add checksums, and file untidy names under their spelling."""


class Store(ABC):
    """It may be shared by threads, and used after a fork."""

    schema: str | None = None

    def __init__(self, name: str, space: Space | None) -> None:
        self.name = name
        self._expected = space
        self._is_outdated = False
        self._next_check = -math.inf
        self._prepare(space)
        self.space = self._expected = self.header().space

    @contextmanager
    def transaction(self, write: bool = False, wait: float | None = None) -> Iterator[Records]:
        """Writers take turns. Their changes, to the header too, are all stored or none is.

        Reading leaves a store of an earlier format as it is. The first write upgrades it.
        """
        if write and self._is_outdated:
            self._upgrade()
        with self._begin(write, wait or WAIT_SECONDS) as records:
            self._read_header(records, write)
            if write and records.header.is_outdated:
                raise StoreError(f"An older backup has just taken the place of {self.name}. Try again.")
            yield records
            if write:
                records.write_header(records.header.encode())

    def _read_header(self, records: Records, lock: bool = False) -> None:
        header = records.header = Header.decode(records.read_header(lock), self.name)
        if self._expected not in (None, header.space):
            raise GalleryError(
                f"{self.name} was filled by another funnel, with the fingerprint {header.space.fingerprint}. Releases "
                "of two funnels do not match. Give that funnel, or enrol everyone into a new gallery."
            )
        self._is_outdated = header.is_outdated

    def _upgrade(self) -> None:
        with self._begin(True, WAIT_SECONDS) as records:
            records.lock_for_upgrade()
            self._read_header(records)
            if records.header.is_outdated:  # another process may have been quicker
                records.upgrade()
                records.header.format_version = FORMAT_VERSION
                records.write_header(records.header.encode())

    def header(self) -> Header:
        with self.transaction() as records:
            return records.header

    def people_at(self, slots: Sequence[int]) -> dict[int, Person]:
        people = []
        for start in range(0, len(slots), ROWS_PER_READ):
            with self.transaction() as records:
                people += records.at(slots[start : start + ROWS_PER_READ])
        return {person.slot: person for person in people if person.slot is not None}

    def check_whole(self) -> None:
        """Raise if someone can no longer be found. That reads everyone, so it rests far longer than it takes."""
        start = time.monotonic()
        if start >= self._next_check:
            self._check_whole()
            self._next_check = start + _REST_BETWEEN_CHECKS * (time.monotonic() - start)

    def missing(self) -> GalleryError:
        return GalleryError(
            f"There is no gallery at {self.name}. Check it, or enrol someone with a funnel to start one."
        )

    @abstractmethod
    def _prepare(self, space: Space | None) -> None:
        """Make sure that the gallery exists."""

    @abstractmethod
    def _begin(self, write: bool, wait: float) -> AbstractContextManager[Records]: ...

    @abstractmethod
    def _check_whole(self) -> None: ...

    @abstractmethod
    def prepare_to_delete(self) -> None: ...

    @abstractmethod
    def keys(self) -> list[bytes]: ...

    @abstractmethod
    def sample(self, count: int) -> list[Person]:
        """As `Records.sample`, in the order of their slots, and without holding up other callers."""

    @abstractmethod
    def search(self, queries: np.ndarray, count: int) -> list[list[tuple[bytes, float]]]:
        """For each query the keys and scores of the best people, best first."""

    @abstractmethod
    def templates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All slots and their templates, in chunks."""

    @abstractmethod
    def close(self) -> None: ...

    def is_indexed(self) -> bool:
        return False

    def build_index(self) -> bool:
        raise GalleryError(f"{self.name} is searched exactly, in memory. Only a PostgreSQL gallery has an index.")


_BRIEF_WAIT_SECONDS = 0.25  # a request does not wait for someone else's import only to store a number

Measure = Callable[[], Finding]


class Measurements:
    def __init__(self, store: Store, evidence: Evidence) -> None:
        """`evidence` is the funnel's, which is stored with them."""
        self._store = store
        self._evidence = evidence
        self._locks = PerProcess(threading.Lock)  # only threads that need the same number wait for one another
        self._unstored: dict[tuple[str, str], Measurement] = {}

    def _known(self, name: str, header: Header) -> Measurement | None:
        known = (header.measurements.get(name), self._unstored.get((header.serial, name)))
        return next((one for one in known if one and header.still_holds(one)), None)

    def current(self, name: str, header: Header, measure: Measure) -> Measurement:
        if known := self._known(name, header):
            return known
        with self._locks.get(name):
            if known := self._known(name, self._store.header()):
                return known
            measurement = self._unstored[header.serial, name] = header.stamped(measure())
            if not header.is_outdated:  # a mere request must not upgrade the store, and so shut older programs out
                self._keep(name, header, measurement, _BRIEF_WAIT_SECONDS)
            return measurement

    def renew(self, name: str, header: Header, measure: Measure) -> Measurement:
        measurement = self._unstored[header.serial, name] = header.stamped(measure())
        self._keep(name, header, measurement, None)
        return measurement

    def _keep(self, name: str, header: Header, measurement: Measurement, wait: float | None) -> None:
        try:
            with self._store.transaction(write=True, wait=wait) as records:
                if records.header.serial == header.serial:
                    records.header.keep(name, measurement)
                    records.header.evidence = self._evidence.filled_from(records.header.evidence)
            self._unstored.pop((header.serial, name), None)
        except StoreError as error:  # a full disk or a read-only copy must not stop recognition
            warn(f"The calibration for {name} is kept in this process only. {error}")
