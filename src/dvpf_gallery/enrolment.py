"""Fold new photos into people's templates."""

from collections.abc import Sequence
from functools import cache
from itertools import chain, compress

import numpy as np

from dvpf_gallery.errors import GalleryError, warn
from dvpf_gallery.identities import identity_of, spelling_of, stands_for_unknown
from dvpf_gallery.pooling import of_one_person, pooling_threshold
from dvpf_gallery.releases import SAME_MODEL, Releases
from dvpf_gallery.results import Enrolment, LeftOut
from dvpf_gallery.scores import summed
from dvpf_gallery.stores.base import Records
from dvpf_gallery.stores.person import Person

_LEAST_WEIGHT = 1e-3
_PEOPLE_PER_STEP = 8192
_MOST_NEWCOMERS = 4096
_SHOWN_PHOTOS = 5
_ANOTHER_PERSON = "seems to show another person"
_NO_MAJORITY = "is one of several that seem to show different people, and nothing tells which is meant"
_NOBODY = "is of nobody known, as that identity says"
_FORCE = "If a photo does show that person, add it with force=True, or --force. Another person needs another identity."
_REMEDIES = {_ANOTHER_PERSON: _FORCE, _NO_MAJORITY: _FORCE, _NOBODY: "Give each person an identity of their own."}


def _with_photos(key: bytes, before: Person | None, photos: np.ndarray, blocks: int) -> Person:
    count = len(photos)
    if before:
        key = before.key
        photos = np.vstack([before.weight * before.template, photos])
        count += before.photos
    total = summed(photos, blocks=blocks) if len(photos) > 1 else photos[0]
    weight = float(np.linalg.norm(total))
    if weight < _LEAST_WEIGHT:
        raise GalleryError(f"The embeddings of {identity_of(key)!r} cancel out. Give photos of one person.")
    return Person(key, total / weight, count, weight, before.slot if before else None)


def _by_person(
    rows: list[int], keys: Sequence[bytes], enrolled: dict[bytes, Person]
) -> list[tuple[Person | None, list[int]]]:
    """Rows of one spelling are of one person, except in an old store that holds several people of that spelling."""
    rows_of: dict[bytes | None, tuple[Person | None, list[int]]] = {}
    for row in rows:
        person = enrolled.get(keys[row])
        rows_of.setdefault(person.key if person else None, (person, []))[1].append(row)
    return list(rows_of.values())


def add_photos(
    records: Records, keys: Sequence[bytes], releases: Releases, *, force: bool, is_import: bool
) -> Enrolment:
    """Each release is a photo of the person whose key stands in the same place."""
    header = records.header
    blocks = header.space.blocks
    rows_of: dict[bytes, list[int]] = {}
    for row in releases.accepted.tolist():
        rows_of.setdefault(spelling_of(keys[row]), []).append(row)
    reasons = dict(releases.refused)
    for spelling in [one for one in rows_of if stands_for_unknown(str(identity_of(one)))]:
        reasons |= dict.fromkeys(rows_of.pop(spelling), _NOBODY)
    groups = list(rows_of.values())

    @cache
    def threshold() -> float:
        return pooling_threshold(records, releases.z[[rows[0] for rows in groups[:_MOST_NEWCOMERS]]])

    people = 0
    for start in range(0, len(groups), _PEOPLE_PER_STEP):
        step = groups[start : start + _PEOPLE_PER_STEP]
        enrolled = records.find({keys[row] for rows in step for row in rows})
        changed = []
        for before, rows in chain.from_iterable(_by_person(group, keys, enrolled) for group in step):
            if not force and (before or len(rows) > 1):
                passes = of_one_person(releases.z[rows], before, threshold(), blocks, first_wins=is_import)
                reason = _ANOTHER_PERSON if before or passes.any() else _NO_MAJORITY
                reasons |= dict.fromkeys(compress(rows, ~passes), reason)
            if kept := [row for row in rows if row not in reasons]:
                changed.append(_with_photos(keys[kept[0]], before, releases.z[kept], blocks))
        header.people += sum(person.slot is None for person in changed)
        header.changes += len(changed)
        records.put(changed)
        people += len(changed)
    left_out = [LeftOut(row, identity_of(keys[row]), reasons[row]) for row in sorted(reasons)]
    if left_out and not people:
        raise GalleryError(f"Nothing was enrolled. {_described(left_out)}")
    header.photos += len(keys) - len(left_out)
    return Enrolment(len(keys) - len(left_out), people, left_out)


def _described(left_out: list[LeftOut]) -> str:
    shown = [f"The photo of {one.identity!r} at index {one.row} {one.reason}." for one in left_out[:_SHOWN_PHOTOS]]
    remedies = {_REMEDIES.get(one.reason, SAME_MODEL) for one in left_out}
    return " ".join([*shown, *sorted(remedies)])


def report(enrolment: Enrolment) -> None:
    if left_out := enrolment.left_out:
        warn(f"Left out: {len(left_out):,} of {enrolment.photos + len(left_out):,} photos. {_described(left_out)}")
