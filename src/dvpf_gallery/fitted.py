"""Tell which people a funnel was fitted on, by `dvpf train --enrolled`, and say what it keeps of them.

A row is recognised by a hash of its exact numbers. Anything that also recognised a near copy would be a second template
of that person, in the graph. So a row that is not recognised counts as unknown, and never as one that left no trace.
"""

import base64
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from dvpf_gallery.stores.records import Header, Person

_HASH = np.dtype("<u8")
UNTIL_A_REFIT = "until you refit without their rows, run `dvpf gallery move`, and destroy this funnel and its run"


def row_fingerprints(x: np.ndarray) -> np.ndarray:
    """Return one 64-bit hash per row, to tell later whether a funnel has seen that row."""
    flat = x.reshape(len(x), -1)
    if flat.dtype != np.uint8:
        flat = flat + np.float32(0)  # -0.0 and 0.0 are the same number
    digests = (hashlib.blake2b(row.tobytes(), digest_size=_HASH.itemsize).digest() for row in flat)
    return np.frombuffer(b"".join(digests), _HASH)


def fingerprints_as_text(fingerprints: np.ndarray) -> str:
    return base64.b64encode(fingerprints.astype(_HASH).tobytes()).decode()


def fingerprints_in(text: str) -> frozenset[int]:
    return frozenset(np.frombuffer(base64.b64decode(text, validate=True), _HASH).tolist())


@dataclass(frozen=True)
class Fitted:
    """How a gallery's people relate to those whom its funnel was fitted on."""

    share: float  # of the gallery's people, those that `people` counts
    people: int  # whose templates hold fitted rows alone
    partly: int  # whose templates hold other photos too
    unknown: int  # of whom no row was recognised: later people, other photos, photos embedded again, released rows
    absent: int  # whom the funnel holds a trace of, and the gallery has no fitted row of, as after their deletion

    @classmethod
    def of(cls, header: Header) -> Self | None:
        if not (in_the_fit := header.evidence.enrolled):
            return None
        recognised = header.fitted + header.partly_fitted
        return cls(
            share=header.fitted / max(header.people, 1),
            people=header.fitted,
            partly=header.partly_fitted,
            unknown=header.people - recognised,
            absent=max(in_the_fit - recognised, 0),
        )


def trace_of(deleted: Collection[Person]) -> str:
    """Say what a funnel that was fitted on a gallery's people keeps of those who were just deleted."""
    fitted = sum(person.fitted_photos > 0 for person in deleted)
    whom = "this person" if len(deleted) == 1 else f"{fitted or len(deleted):,} of those deleted"
    if not fitted:
        return (
            f"The funnel may still hold a trace of {whom}, if it was fitted on another row of theirs. That stays "
            f"{UNTIL_A_REFIT}."
        )
    others = ", and may of the others" if fitted < len(deleted) else ""
    return f"The funnel was fitted on {whom}, so it still holds a trace of them{others}, {UNTIL_A_REFIT}."
