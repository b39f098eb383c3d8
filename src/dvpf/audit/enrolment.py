"""Tell the rows of a gallery that a funnel was fitted on, and new photos of their people, from later people.

The answer rides along in two columns of each table, which no user's table has.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np
import pyarrow as pa

from dvpf.data.labels import IDENTITY, MISSING, read_classes
from dvpf.data.splits import subsample
from dvpf.data.table import Table, concatenate, fingerprints_of, with_spans
from dvpf.statistics.matching import nearest

_ROLE = "\0role"
_PERSON = "\0person"
_CHECKED_PHOTOS = 500
_LEAST_FOUND = 0.25  # of the photos under an enrolled name, in a search for that person


class Role(IntEnum):
    LATER = 0
    FITTED = 1
    NEW_PHOTO = 2  # of someone who has a fitted row
    REPEAT = 3  # of a fitted row


def _marks(table: Table, column: str, default: int) -> np.ndarray:
    if column not in table.columns:
        return np.full(len(table), default)
    return np.asarray(table.columns[column].fill_null(default).to_numpy())


def roles_of(table: Table) -> np.ndarray:
    return _marks(table, _ROLE, Role.LATER.value)


def people_of(table: Table) -> np.ndarray:
    """Return numbers for the people, which hold across all the tables that were marked together."""
    return _marks(table, _PERSON, MISSING)


def _are_namesakes(everyone: Table, people: np.ndarray, photos: np.ndarray, fitted: np.ndarray) -> bool:
    """Say whether photos only share their names with enrolled people, as when two tables each count from 0."""
    if everyone.images is not None:
        return False
    photos = photos[subsample(len(photos), _CHECKED_PHOTOS, 0)]
    gallery = everyone.take(fitted)
    center = gallery.mean(0)
    found = fitted[nearest(everyone.take(photos) - center, gallery - center, 1)[1][:, 0].numpy()]
    return bool((people[found] == people[photos]).mean() < _LEAST_FOUND)


def marked(tables: Sequence[Table], enrolled: np.ndarray, identity: str | None, notes: list[str]) -> list[Table]:
    """Return the tables with each row's role, and add to the `notes`. `enrolled` holds fingerprints."""
    everyone = concatenate(tables, "the audit's rows")
    fingerprints = fingerprints_of(everyone)
    roles = np.where(np.isin(fingerprints, enrolled), Role.REPEAT, Role.LATER)
    first = np.unique(fingerprints, return_index=True)[1]
    fitted = first[roles[first] == Role.REPEAT]
    roles[fitted] = Role.FITTED
    people = np.full(len(everyone), MISSING)
    if everyone.find(identity or IDENTITY):
        people = read_classes(tables, identity or IDENTITY, of_people=True).codes
    is_new = (roles == Role.LATER) & (people != MISSING) & np.isin(people, people[fitted])
    found = []
    for span, table in with_spans(tables):
        photos = span.start + np.flatnonzero(is_new[span])
        if len(photos) and _are_namesakes(everyone, people, photos, fitted):
            notes.append(
                f"{len(photos):,} rows of {table.name} bear the names of enrolled people and do not look like them, so "
                "they count as other people. If they are the same, check that the identities belong to these rows."
            )
        else:
            roles[photos] = Role.NEW_PHOTO
        columns = {_ROLE: pa.chunked_array([roles[span]]), _PERSON: pa.chunked_array([people[span]])}
        found.append(replace(table, columns=table.columns | columns))
    return found
