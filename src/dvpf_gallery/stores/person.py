"""One enrolled person, and the bytes by which damage to them is noticed."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np

FLOAT = np.dtype("<f4")
_COUNTS = struct.Struct("<qdH")  # after the template: photos, weight, and the length of the key that follows
_KEY_ROOM = 64  # keys are padded to multiples of this, so that most people fit any free slot
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Person:
    key: bytes
    template: np.ndarray  # of unit length
    photos: int
    weight: float  # the length of the sum of their photos' releases
    slot: int | None = None  # the store's number for them, once they are stored

    @classmethod
    def unpack(cls, record: bytes, width: int, slot: int) -> "Person":
        photos, weight, length = _COUNTS.unpack_from(record, width * FLOAT.itemsize)
        key_start = width * FLOAT.itemsize + _COUNTS.size
        return cls(record[key_start : key_start + length], np.frombuffer(record, FLOAT, width), photos, weight, slot)

    def pack(self) -> bytes:
        key = self.key + bytes(-len(self.key) % _KEY_ROOM)
        return self.template.astype(FLOAT).tobytes() + _COUNTS.pack(self.photos, self.weight, len(self.key)) + key

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.pack())

    @property
    def gain(self) -> float:
        """The template's score is at most this multiple of the mean score of its photos."""
        return self.photos / self.weight

    def is_intact(self, checksum: int | None) -> bool:
        """Format 1 stored no checksum. There, damage is noticed if it could change a score by much."""
        if checksum is not None:
            return self.checksum == checksum
        return bool(have_unit_length(self.template)) and 0 < self.weight <= self.photos * (1 + _ROUNDING)


def have_unit_length(templates: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return abs(np.square(templates).sum(-1) - 1) < _ROUNDING
