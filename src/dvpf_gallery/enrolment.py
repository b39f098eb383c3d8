"""Fold new photos into people's templates."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain

import numpy as np

from dvpf_gallery.errors import GalleryError, warn
from dvpf_gallery.evidence import Evidence
from dvpf_gallery.identities import identity_of, spelling_of
from dvpf_gallery.pooling import pooling_threshold, scores_with_majority, scores_with_person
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
_FORCE = "If a photo does show that person, add it with force=True, or --force. Another person needs another identity."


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


def _strangers(
    before: Person | None, photos: np.ndarray, threshold: Callable[[], float], blocks: int
) -> dict[int, str]:
    """The places of the photos that plainly are not of this person, each with the reason."""
    if before:
        found = scores_with_person(photos, before, threshold(), blocks)
    elif len(photos) > 1:
        found = scores_with_majority(photos, threshold(), blocks)
    else:
        return {}
    return {
        place: f"{_ANOTHER_PERSON} (it scores {found[place]:.2f}, and needs over {threshold():.2f})"
        for place in np.flatnonzero(found <= threshold()).tolist()
    }


def _by_person(
    rows: list[int], keys: Sequence[bytes], enrolled: dict[bytes, Person]
) -> list[tuple[Person | None, list[int]]]:
    """Rows of one spelling are of one person, except in an old store that holds several people of that spelling."""
    if keys[rows[0]] not in enrolled:
        return [(None, rows)]
    rows_of: dict[bytes, tuple[Person | None, list[int]]] = {}
    for row in rows:
        person = enrolled[keys[row]]
        rows_of.setdefault(person.key, (person, []))[1].append(row)
    return list(rows_of.values())


def add_photos(
    records: Records, keys: Sequence[bytes], releases: Releases, evidence: Evidence, force: bool
) -> Enrolment:
    """Each release is a photo of the person whose key stands in the same place."""
    header = records.header
    blocks = header.space.blocks
    rows_of: dict[bytes, list[int]] = {}
    for row in releases.accepted.tolist():
        rows_of.setdefault(spelling_of(keys[row]), []).append(row)
    groups = list(rows_of.values())
    reasons = dict(releases.refused)

    @cache
    def threshold() -> float:
        return pooling_threshold(records, releases.z[[rows[0] for rows in groups[:_MOST_NEWCOMERS]]], evidence)

    people = 0
    for start in range(0, len(groups), _PEOPLE_PER_STEP):
        step = groups[start : start + _PEOPLE_PER_STEP]
        enrolled = records.find({keys[row] for rows in step for row in rows})
        changed = []
        for before, rows in chain.from_iterable(_by_person(group, keys, enrolled) for group in step):
            strangers = {} if force else _strangers(before, releases.z[rows], threshold, blocks)
            reasons |= {rows[place]: reason for place, reason in strangers.items()}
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
    remedies = {_FORCE if one.reason.startswith(_ANOTHER_PERSON) else SAME_MODEL for one in left_out}
    return " ".join([*shown, *sorted(remedies)])


def report(enrolment: Enrolment) -> None:
    if left_out := enrolment.left_out:
        warn(f"Left out: {len(left_out):,} of {enrolment.photos + len(left_out):,} photos. {_described(left_out)}")
