"""The rows of `--enrolled`: a gallery's own people, to whom a funnel is fitted without labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dvpf.data.labels import read_identities
from dvpf.data.screening import row_lengths
from dvpf.data.splits import groups_of, hold_out, place_in_group
from dvpf.data.table import Table, concatenate, fingerprints_of
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.evidence import Sample, acceptance
from dvpf.models.release import are_mostly_foreign
from dvpf.runtime import say
from dvpf.statistics.matching import PHOTOS_PER_PERSON

LEAST_PEOPLE = 100
_MOST_ROWS = 100_000  # they are held in memory, and so many describe their population well


@dataclass(frozen=True, eq=False)
class Enrolment:
    x: np.ndarray
    people: np.ndarray  # a number for each row's person, from 0 and without gaps
    fingerprints: np.ndarray  # of all rows of these people

    @property
    def counts(self) -> dict[str, int]:
        return {"rows": len(self.fingerprints), "people": int(self.people.max()) + 1}

    @property
    def is_new(self) -> np.ndarray:
        """Every second photo of a person, which can play a new one."""
        return place_in_group(self.people) % 2 == 1

    def without_new_photos(self) -> "Enrolment":
        return replace(self, x=self.x[~self.is_new], people=self.people[~self.is_new])

    def like_strangers(self, public: np.ndarray) -> np.ndarray:
        """Move public rows to these people's mean, to stand in for others of their population."""
        return public - public.mean(0) + self.x.mean(0)

    def secret_seed(self, seed: int) -> int:
        """Return a seed that only the holder of the raw rows can repeat. Their fingerprints do not give it."""
        return int.from_bytes(hashlib.sha256(self.x.tobytes() + str(seed).encode()).digest())


def _checked(tables: Sequence[Table], like: Table) -> Table:
    for table in tables:
        if table.images is not None:
            raise DvpfError(f"{table.name}: --enrolled takes vectors. Run `dvpf embed` on the images first.")
        if table.shape != like.shape:
            raise DvpfError(
                f"{table.name} has rows of width {table.shape[0]}, and {like.name} of width {like.shape[0]}. Embed "
                "both with the same face model."
            )
    return concatenate(tables, listing(table.name for table in tables))


def _usable(table: Table, public: Sample) -> np.ndarray:
    """Say which rows a funnel that is trained on the `public` rows will release."""
    accepts = acceptance(public)
    is_accepted = np.concatenate([accepts(chunk) for chunk in table.chunks()])
    is_empty = np.concatenate([row_lengths(chunk) == 0 for chunk in table.chunks()])
    is_usable, foreign = is_accepted & ~is_empty, int((~is_accepted & ~is_empty).sum())
    if are_mostly_foreign(int(is_usable.sum()), foreign):
        raise DvpfError(
            f"{foreign:,} of the {len(table):,} rows of {table.name} are unlike those of --data, as those of another "
            "face model or on another scale are. Embed and scale both in the same way."
        )
    if not is_usable.all():
        warn(
            f"{table.name}: {(~is_usable).sum():,} rows are all zeros or unlike those of --data, the first being row "
            f"{is_usable.argmin() + 1}. They are left out, and the funnel will refuse them. Embed those photos again."
        )
    return is_usable


def read_enrolment(tables: Sequence[Table], like: Table, public: Sample, identity: str | None) -> Enrolment:
    """Read the tables of `--enrolled`. `like` holds the public rows, and `public` is a sample of them."""
    table = _checked(tables, like)
    fingerprints = fingerprints_of(table)
    is_first_copy = place_in_group(fingerprints) == 0
    rows = np.flatnonzero(_usable(table, public) & is_first_copy)
    people = groups_of(read_identities(tables, identity), len(table))[rows]
    if (count := len(np.unique(people))) < LEAST_PEOPLE:
        raise DvpfError(
            f"{table.name} has {count} people, and --enrolled needs {LEAST_PEOPLE} or more. Train without it, and "
            "measure what leaks of your people with `dvpf audit --reference`."
        )
    is_read = place_in_group(people) < PHOTOS_PER_PERSON
    is_fitted = hold_out(people, _MOST_ROWS / is_read.sum(), seed=0)
    if not is_fitted.all():
        say(f"Fitting to {len(np.unique(people[is_fitted])):,} of the {count:,} people. The rest count as later ones.")
    is_read &= is_fitted
    numbers = np.unique(people[is_read], return_inverse=True)[1]
    return Enrolment(table.take(rows[is_read]), numbers, np.sort(fingerprints[rows[is_fitted]]))
