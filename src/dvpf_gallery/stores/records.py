"""What a store holds: its people, its header, and the `Records` through which one transaction reaches them.

A store of format 1 has no checksums, and may hold namesakes: people with one spelling, as 7 and "7". Reading leaves it
as it is. The first write calls `Records.upgrade`, after which only the namesakes remain, and it has format 2.
Format 3 adds each person's `History`. A store of format 2 stays as it is, since that cannot be told afterwards.
"""

import json
import secrets
import struct
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.identities import places_to_look, spelling_of
from dvpf_gallery.scores import NOWHERE, paired_scores
from dvpf_gallery.thresholds import Evidence, Finding, score_beyond_chance

FORMAT_VERSION = 3
UPGRADED_VERSION = 2
FLOAT = np.dtype("<f4")
_COUNTS = struct.Struct("<qdH")  # after the template: photos, weight, and the length of the key that follows
_HISTORY = struct.Struct("<qq")  # after the key
_HEADER_OF_FORMAT_3 = ("fitted", "partly_fitted", "moved_from", "changes_by_move")
_KEY_ROOM = 64  # keys are padded to multiples of this, so that most people fit any free slot
_ROUNDING = 1e-4
_RENEWAL_SHARE = 0.1  # false alarms grow with the gallery, so they drift by no more than this
_MOST_MEASUREMENTS = 64
_BEYOND_CHANCE = 1e-5
_ERRORS_BEHIND_A_THRESHOLD = 5


class History(NamedTuple):
    fitted_photos: int = 0  # rows of theirs that the funnel was fitted on
    moved_from: int = -1  # the checksum of their record in the store that they were moved from


@dataclass(frozen=True)
class Person:
    key: bytes
    template: np.ndarray  # of unit length
    photos: int
    weight: float  # the length of the sum of their photos' releases
    slot: int = NOWHERE  # the store's number for them, once they are stored
    history: History | None = None  # from format 3 on

    @classmethod
    def unpack(cls, record: bytes, width: int, slot: int) -> "Person":
        photos, weight, length = _COUNTS.unpack_from(record, width * FLOAT.itemsize)
        key_start = width * FLOAT.itemsize + _COUNTS.size
        key, rest = record[key_start : key_start + length], record[key_start + length + -length % _KEY_ROOM :]
        history = History(*_HISTORY.unpack(rest)) if rest else None
        return cls(key, np.frombuffer(record, FLOAT, width), photos, weight, slot, history)

    def pack(self) -> bytes:
        key = self.key + bytes(-len(self.key) % _KEY_ROOM)
        counts = _COUNTS.pack(self.photos, self.weight, len(self.key))
        history = _HISTORY.pack(*self.history) if self.history else b""
        return self.template.astype(FLOAT).tobytes() + counts + key + history

    @property
    def fitted_photos(self) -> int:
        return self.history.fitted_photos if self.history else 0

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.pack())

    @property
    def gain(self) -> float:
        """The template's score is at most this multiple of the mean score of its photos."""
        return self.photos / self.weight

    def is_intact(self, checksum: int | None) -> bool:
        """Check the checksum. Without one, as in format 1, notice damage that could change a score by much."""
        if checksum is not None:
            return self.checksum == checksum
        return bool(have_unit_length(self.template)) and 0 < self.weight <= self.photos * (1 + _ROUNDING)


class People(NamedTuple):
    """Many people who are about to be stored, with a column for each field of `Person`."""

    keys: list[bytes]
    templates: np.ndarray
    photos: np.ndarray
    weights: np.ndarray
    slots: np.ndarray
    histories: np.ndarray  # [people, 2], as `History` orders them

    def pack(self, with_history: bool) -> list[bytes]:
        """Return what `Person.pack` gives for each."""
        lengths = np.fromiter(map(len, self.keys), int)
        rooms = lengths + -lengths % _KEY_ROOM
        records = np.empty(len(rooms), object)
        for room in (sizes := np.unique(rooms)):
            here = rooms == room if len(sizes) > 1 else slice(None)  # a slice copies nothing
            keys = np.array(self.keys, object)[here].astype(f"S{room}")
            fields = [(self.templates, FLOAT.str), (self.photos, "<i8"), (self.weights, "<f8"), (lengths, "<u2")]
            columns = [*(np.ascontiguousarray(field[here], kind) for field, kind in fields), keys]
            columns += [self.histories[here].astype("<i8")] * with_history
            packed = np.hstack([column.reshape(len(keys), -1).view(np.uint8) for column in columns])
            records[here] = packed.view(f"V{packed.shape[1]}")[:, 0].astype(object)
        return records.tolist()


def have_unit_length(templates: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return abs(np.square(templates).sum(-1) - 1) < _ROUNDING


def damaged(store: str, sign: str) -> StoreError:
    return StoreError(f"{store} is damaged or cut short: {sign}. Restore a backup.")


@dataclass(frozen=True)
class Space:
    """The funnel whose releases a store holds."""

    fingerprint: str
    width: int
    blocks: int

    @property
    def beyond_chance(self) -> float:
        """The score above which two releases are of one person, for where nothing tells how strangers score."""
        return score_beyond_chance(_BEYOND_CHANCE, self.width, self.blocks)


@dataclass(frozen=True, kw_only=True)
class Measurement(Finding):
    """A finding, and how the gallery stood when it was made."""

    people: int
    changes: int


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())


def _measurements_of_format_1(stored: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Drop the thresholds that were guesses. One that rested on enough errors holds until the next change."""
    kept = {}
    for name, found in stored.items():
        _, is_threshold, rate = name.partition("=")
        if not is_threshold:
            kept[name] = found
        elif float(rate) * (found["trials"] + 1) >= _ERRORS_BEHIND_A_THRESHOLD:
            kept[name] = {**found, "people": 0}  # a tenth of whom may change
    return kept


@dataclass
class Header:
    """What a store records about itself, as one JSON text. Copies share their fields, so replace one to change it."""

    space: Space
    format_version: int = FORMAT_VERSION
    serial: str = field(default_factory=lambda: secrets.token_hex(8))  # tells this gallery from one put in its place
    people: int = 0
    photos: int = 0
    changes: int = 0  # how often a person was enrolled, added to or deleted
    digest: int = 0  # of all the people in an SQLite file, so that a copy in memory can be checked against it
    measurements: dict[str, Measurement] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)  # the funnel's, for callers who have no funnel
    exact_spellings: list[int] = field(default_factory=list)  # hashes of those that name nobody by likeness
    fitted: int = 0  # people all of whose photos the funnel was fitted on
    partly_fitted: int = 0
    moved_from: str | None = None  # the serial of the gallery that a move filled this one from
    changes_by_move: int = 0

    @property
    def is_outdated(self) -> bool:
        return self.format_version < UPGRADED_VERSION

    @property
    def keeps_history(self) -> bool:
        return self.format_version > UPGRADED_VERSION

    def count(self, photos: np.ndarray, fitted_photos: np.ndarray, sign: int) -> None:
        """Add people who have so many photos to the totals, or with a sign of -1 take them off."""
        self.people += sign * len(photos)
        self.photos += sign * int(photos.sum())
        self.fitted += sign * int((fitted_photos == photos).sum())
        self.partly_fitted += sign * int(((fitted_photos > 0) & (fitted_photos < photos)).sum())

    def discount(self, people: Collection[Person]) -> None:
        self.count(np.array([one.photos for one in people]), np.array([one.fitted_photos for one in people]), -1)

    def still_holds(self, measurement: Measurement) -> bool:
        return 0 <= self.changes - measurement.changes <= _RENEWAL_SHARE * measurement.people

    def stamped(self, finding: Finding) -> Measurement:
        return Measurement(**vars(finding), people=self.people, changes=self.changes)

    def keep(self, name: str, measurement: Measurement) -> None:
        others = [entry for entry in self.measurements.items() if entry[0] != name]
        self.measurements = dict([*others, (name, measurement)][-_MOST_MEASUREMENTS:])

    def encode(self) -> str:
        record = vars(self) | {
            "space": vars(self.space),
            "measurements": {name: vars(one) for name, one in self.measurements.items()},
            "evidence": self.evidence.to_json(),
        }
        if not self.keeps_history:  # so that the release which started it still reads it
            record = {name: value for name, value in record.items() if name not in _HEADER_OF_FORMAT_3}
        return json.dumps({**record, "checksum": _checksum(record)})

    @classmethod
    def decode(cls, text: str, store: str) -> Self:
        try:
            stored = json.loads(text)
            version = stored["format_version"]
            if version <= FORMAT_VERSION:
                if version == 1:
                    stored["measurements"] = _measurements_of_format_1(stored["measurements"])
                elif stored.pop("checksum") != _checksum(stored):
                    raise ValueError("it does not match its checksum")
                stored["space"] = Space(**stored["space"])
                stored["measurements"] = {name: Measurement(**one) for name, one in stored["measurements"].items()}
                stored["evidence"] = Evidence.from_json(stored.get("evidence", {}))
                return cls(**stored)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise damaged(store, f"its header cannot be read ({error!r:.100})") from error
        raise GalleryError(f"{store} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade dvpf.")


class Records(ABC):
    """The people, inside one transaction. Whoever is read is checked for damage."""

    store: str  # its name, for messages
    header: Header

    def namesakes(self, keys: Collection[bytes]) -> dict[bytes, list[Person]]:
        """Return the people by spelling, for at least the spellings of these keys."""
        found = defaultdict(list)
        for person in self.filed_under({place for key in keys for place in places_to_look(key)}):
            found[spelling_of(person.key)].append(person)
        return found

    def find(self, keys: Collection[bytes]) -> dict[bytes, Person]:
        """Return for each key the person who has it or, failing that, its spelling. Unknown keys are left out."""
        namesakes = self.namesakes(keys)
        found = {}
        for key in keys if namesakes else ():
            people = namesakes[spelling_of(key)]
            if exact := [person for person in people if person.key == key]:
                found[key] = exact[0]
            elif people and zlib.crc32(spelling_of(key)) not in self.header.exact_spellings:
                found[key] = min(people, key=lambda person: person.key)
        return found

    def delete(self, people: Collection[Person]) -> list[Person]:
        """Delete the people, and their namesakes who have the same face. Return the other namesakes, who stay.

        From then on those answer to their exact identity alone, so that they cannot be taken for a deleted person.
        """
        header, space = self.header, self.header.space
        leaving = {person.key: person for person in people}
        namesakes = self.namesakes(leaving)
        for person in people:
            for twin in namesakes[spelling_of(person.key)]:
                if paired_scores(person.template, twin.template, blocks=space.blocks) > space.beyond_chance:
                    leaving[twin.key] = twin
        spellings = {spelling_of(person.key) for person in people}
        staying = [twin for spelling in spellings for twin in namesakes[spelling] if twin.key not in leaving]
        exact = set(header.exact_spellings) - set(map(zlib.crc32, spellings))
        header.exact_spellings = sorted(exact | {zlib.crc32(spelling_of(twin.key)) for twin in staying})
        self.drop(list(leaving.values()))
        return staying

    def drop(self, people: Sequence[Person]) -> None:
        """Remove exactly these people, and count that in the header."""
        self.header.discount(people)
        self.header.changes += len(people)
        self.remove(people)

    def keep(self, people: People, replaced: Collection[Person]) -> None:
        """Store the people, and count that in the header. `replaced` are the former records of any of them."""
        self.header.discount(replaced)
        self.header.count(people.photos, people.histories[:, 0] * self.header.keeps_history, 1)
        self.header.changes += len(people.keys)
        self.put(people)

    def damaged_person(self) -> StoreError:
        return damaged(self.store, "a person's record has changed since it was written")

    def check_count(self, people: int) -> None:
        if people != self.header.people:
            raise damaged(self.store, f"it should hold {self.header.people:,} people, and {people:,} can be read")

    @abstractmethod
    def filed_under(self, places: Collection[bytes]) -> list[Person]:
        """Return at least the people whose keys are filed under these."""

    @abstractmethod
    def at(self, slots: Sequence[int]) -> list[Person]: ...

    @abstractmethod
    def sample(self, count: int) -> list[Person]:
        """Return people as if drawn at random, but the same on every call."""

    @abstractmethod
    def put(self, people: People) -> None:
        """Replace those who have a slot, and add the others."""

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
        """Bring the tables from format 1 to 2: add checksums, and file untidy names under their spelling."""
