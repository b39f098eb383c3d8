"""What a gallery answers."""

from dataclasses import dataclass

from dvpf_gallery.identities import Identity


@dataclass(frozen=True)
class Verification:
    """It is true only if it is a match, so that `if gallery.verify(...)` cannot let everybody in."""

    match: bool
    score: float
    threshold: float
    measured: bool  # False if the caller gave the threshold

    def __bool__(self) -> bool:
        return self.match


@dataclass(frozen=True)
class Hit(Verification):
    identity: Identity


@dataclass(frozen=True)
class LeftOut:
    row: int  # counted from 0
    identity: Identity
    reason: str


@dataclass(frozen=True)
class Enrolment:
    photos: int  # that were stored
    people: int  # whom those are of
    left_out: list[LeftOut]


@dataclass(frozen=True)
class Info:
    store: str  # without a password
    schema: str | None  # in PostgreSQL
    format_version: int
    fingerprint: str
    width: int
    blocks: int
    people: int
    photos: int
    thresholds: dict[str, float]  # those that are stored and need no renewal, by a name such as "false_alarms=0.01"
    indexed: bool
