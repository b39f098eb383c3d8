"""What a store records about itself, as one JSON text."""

import json
import secrets
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from dvpf_gallery.errors import GalleryError, StoreError
from dvpf_gallery.evidence import Evidence, Finding

FORMAT_VERSION = 2
_RENEWAL_SHARE = 0.1  # false alarms grow with the gallery, so they drift by no more than this
_MOST_MEASUREMENTS = 64
_ERRORS_BEHIND_A_FORMAT_1_THRESHOLD = 5


def damaged(store: str, sign: str) -> StoreError:
    return StoreError(f"{store} is damaged or cut short: {sign}. Restore a backup.")


@dataclass(frozen=True)
class Space:
    """The funnel whose releases a store holds."""

    fingerprint: str
    width: int
    blocks: int


@dataclass(frozen=True, kw_only=True)
class Measurement(Finding):
    """A finding, and how the gallery stood when it was made."""

    people: int
    changes: int


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())


def _measurements_of_format_1(stored: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A threshold that rested on enough errors holds until the next change. The others were guesses."""
    kept = {}
    for name, found in stored.items():
        _, is_threshold, rate = name.partition("=")
        if not is_threshold:
            kept[name] = found
        elif float(rate) * (found["trials"] + 1) >= _ERRORS_BEHIND_A_FORMAT_1_THRESHOLD:
            kept[name] = {**found, "people": 0}  # a tenth of whom may change
    return kept


@dataclass
class Header:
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

    @property
    def is_outdated(self) -> bool:
        return self.format_version < FORMAT_VERSION

    def is_exact(self, spelling: bytes) -> bool:
        return zlib.crc32(spelling) in self.exact_spellings

    def set_exact(self, spelling: bytes, is_exact: bool) -> None:
        others = [one for one in self.exact_spellings if one != zlib.crc32(spelling)]
        self.exact_spellings = [*others, zlib.crc32(spelling)] if is_exact else others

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
        return json.dumps({**record, "checksum": _checksum(record)})

    @classmethod
    def decode(cls, text: str, store: str) -> Self:
        try:
            stored = json.loads(text)
            version = stored["format_version"]
            if version <= FORMAT_VERSION:
                return cls._from_json(stored)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise damaged(store, f"its header cannot be read ({error!r:.100})") from error
        raise GalleryError(f"{store} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade dvpf.")

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> Self:
        if stored["format_version"] == 1:
            stored["measurements"] = _measurements_of_format_1(stored["measurements"])
        elif stored.pop("checksum") != _checksum(stored):
            raise ValueError("it does not match its checksum")
        stored["space"] = Space(**stored["space"])
        stored["measurements"] = {name: Measurement(**one) for name, one in stored["measurements"].items()}
        stored["evidence"] = Evidence.from_json(stored.get("evidence", {}))
        return cls(**stored)
