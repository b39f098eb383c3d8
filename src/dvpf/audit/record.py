"""What makes an audit a record: when and how it was made, from which inputs, and where each figure came from.

It may be published, so it names inputs without their paths.
"""

from typing import Literal

from pydantic import JsonValue

from dvpf.attacks.results import Result

Holds = Literal["rows", "labels", "pairs", "releases"]


class Input(Result):
    name: str
    holds: Holds
    rows: int
    sha256: str
    hash_of: Literal["file", "contents"]  # a folder or an array has no one file to hash


class Part(Result):
    """The rows that played one role, such as the test rows. Its hashes do not depend on their order or format."""

    inputs: list[str]
    rows: int
    rows_hash: str
    people_hash: str | None  # None if the rows have no identities
    label_hashes: dict[str, str]


class FigureSource(Result):
    """The parts that some figures came from."""

    figures: str
    fitted_on: list[str]  # by attackers, classifiers or a threshold
    scored_on: str


class Record(Result):
    date: str  # in UTC, without the time, so that a rerun gives the same file
    version: str
    seed: int
    quick: bool
    fail_above: float | None
    policy: dict[str, JsonValue]  # the further limits, by name
    released_by: str | None  # the fingerprint in the vectors' stamp, if they were given without their funnel
    inputs: list[Input]
    parts: dict[str, Part]
    measured_on: list[FigureSource]
