"""What every store holds and does."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field

import numpy as np

from dvpf_gallery.errors import GalleryError

FORMAT_VERSION = 1
WAIT_SECONDS = 60  # for another writer
_RENEWAL_SHARE = 0.1  # false alarms grow with the gallery, so they drift by no more than this


@dataclass(frozen=True)
class Space:
    """The funnel whose releases a store holds."""

    fingerprint: str
    width: int
    blocks: int


@dataclass(frozen=True)
class Measurement:
    """A number that was found on the gallery, and how the gallery stood then."""

    value: float
    trials: int
    people: int
    changes: int


@dataclass
class Header:
    space: Space
    serial: str = field(default_factory=lambda: secrets.token_hex(8))  # tells this gallery from one put in its place
    people: int = 0
    photos: int = 0
    changes: int = 0  # how often a person was enrolled, added to or deleted
    measurements: dict[str, Measurement] = field(default_factory=dict)

    def still_holds(self, measurement: Measurement) -> bool:
        return 0 <= self.changes - measurement.changes <= _RENEWAL_SHARE * measurement.people

    def encode(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})


@dataclass(frozen=True)
class Person:
    key: bytes
    template: np.ndarray  # of unit length
    photos: int
    weight: float  # the length of the sum of their photos' releases
    slot: int | None = None  # the store's number for them, once they are stored


class Records(ABC):
    """The people, inside one transaction."""

    header: Header

    @abstractmethod
    def find(self, keys: Sequence[bytes]) -> dict[bytes, Person]: ...

    @abstractmethod
    def at(self, slots: Sequence[int]) -> dict[int, Person]: ...

    @abstractmethod
    def sample(self, count: int) -> list[Person]:
        """As if drawn at random, but the same on every call."""

    @abstractmethod
    def keys(self) -> list[bytes]: ...

    @abstractmethod
    def put(self, people: Sequence[Person]) -> None:
        """Those with a slot are replaced, and the others added."""

    @abstractmethod
    def remove(self, person: Person) -> None: ...

    @abstractmethod
    def read_header(self, lock: bool) -> str: ...

    @abstractmethod
    def write_header(self, text: str) -> None: ...


class Store(ABC):
    """It may be shared by threads, and used after a fork."""

    def __init__(self, name: str, space: Space | None) -> None:
        self.name = name
        self._expected = space
        self._prepare(space)
        with self.transaction() as records:
            self.space = self._expected = records.header.space

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Records]:
        """Writers take turns. Their changes, to the header too, are all stored or none is."""
        with self._begin(write) as records:
            records.header = self._decode(records.read_header(write))
            yield records
            if write:
                records.write_header(records.header.encode())

    def header(self) -> Header:
        with self.transaction() as records:
            return records.header

    def _decode(self, text: str) -> Header:
        try:
            stored = json.loads(text)
            version = stored.pop("format_version")
            if version <= FORMAT_VERSION:
                stored["space"] = Space(**stored["space"])
                stored["measurements"] = {name: Measurement(**one) for name, one in stored["measurements"].items()}
                header = Header(**stored)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise GalleryError(f"The header of {self.name} is damaged ({error!r}). Restore a backup.") from error
        if version > FORMAT_VERSION:
            raise GalleryError(
                f"{self.name} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade dvpf."
            )
        if self._expected not in (None, header.space):
            raise GalleryError(
                f"{self.name} was filled by another funnel, with the fingerprint {header.space.fingerprint}. Releases "
                "of two funnels do not match. Give that funnel, or enrol everyone into a new gallery."
            )
        return header

    def missing(self) -> GalleryError:
        return GalleryError(
            f"There is no gallery at {self.name}. Check it, or enrol someone with a funnel to start one."
        )

    @abstractmethod
    def _prepare(self, space: Space | None) -> None:
        """Make sure that the gallery exists."""

    @abstractmethod
    def _begin(self, write: bool) -> AbstractContextManager[Records]: ...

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
