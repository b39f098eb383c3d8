"""Pool new photos into people's templates, without those that plainly show someone else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from dvpf_gallery.calibration import calibrate_pairs
from dvpf_gallery.errors import GalleryError
from dvpf_gallery.funnel import SAME_MODEL, Releases
from dvpf_gallery.identities import Identity, identity_of, spelling_of, stands_for_unknown
from dvpf_gallery.scores import NOWHERE, scores, summed
from dvpf_gallery.stores.records import History, Person, Records
from dvpf_gallery.thresholds import Finding

# The share of strangers' photos that may pass. A lower one would leave out more of a person's own poor photos.
_RATE = 0.015
_RATE_BY_THE_FUNNEL = 0.02  # its allowance for another population lowers the real rate
_MEASUREMENT = "pooling"
_PEOPLE_TO_PAIR = 512
_MOST_TO_CLUSTER = 256
_FEWEST_PAIRS = 50  # the highest of so many is passed by 2 % of strangers on average

_LEAST_WEIGHT = 1e-3
_PEOPLE_PER_STEP = 8192
_MOST_NEWCOMERS = 4096
_SHOWN_PHOTOS = 5
ANOTHER_PERSON = "seems to show another person"
_NO_MAJORITY = "is one of several that seem to show different people, and nothing tells which is meant"
_NOBODY = "is of nobody known, as that identity says"
_FORCE = "If a photo does show that person, add it with force=True, or --force. Another person needs another identity."
_REMEDIES = {ANOTHER_PERSON: _FORCE, _NO_MAJORITY: _FORCE, _NOBODY: "Give each person an identity of their own."}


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


def pooling_threshold(records: Records, newcomers: np.ndarray) -> float:
    """Return the score that a photo must exceed to join a template. `newcomers` has a photo of each new person."""
    header = records.header

    def measure(templates: np.ndarray) -> Finding:
        return calibrate_pairs(templates, np.arange(len(templates)), _RATE, header)[0]

    if len(newcomers) > header.people:
        own = measure(newcomers[:: max(len(newcomers) // _PEOPLE_TO_PAIR, 1)])
    elif (stored := header.measurements.get(_MEASUREMENT)) and header.still_holds(stored):
        own = stored
    else:
        own = measure(np.array([person.template for person in records.sample(_PEOPLE_TO_PAIR)]))
        header.keep(_MEASUREMENT, header.stamped(own))
    rate = _RATE if own.is_enough else _RATE_BY_THE_FUNNEL
    if (threshold := header.evidence.threshold(rate, own, header.space.width, gain=1)) is not None:
        return threshold
    return own.value if own.trials >= _FEWEST_PAIRS else max(own.value, header.space.beyond_chance)


def _faces(pair_scores: np.ndarray, sizes: np.ndarray, threshold: float) -> np.ndarray:
    """Number the items by their face, with average linkage: one chance likeness cannot join two people's photos."""
    faces = np.arange(len(sizes))
    between = np.where(np.eye(len(sizes), dtype=bool), -np.inf, pair_scores)
    sizes = sizes.copy()
    while between.max() > threshold:
        kept, merged = sorted(divmod(int(between.argmax()), len(sizes)))
        between[kept] = between[:, kept] = np.average(between[[kept, merged]], 0, sizes[[kept, merged]])
        between[merged] = between[:, merged] = -np.inf
        sizes[kept] += sizes[merged]
        faces[faces == merged] = kept
    return faces


def of_one_person(
    photos: np.ndarray, enrolled: Person | None, threshold: float, blocks: int, first_wins: bool
) -> np.ndarray:
    """Say which photos show the enrolled face or, for someone new, the most common face.

    If two are as common, none do, unless `first_wins`: an import then gives what its rows would give one by one.
    """
    items = photos if enrolled is None else np.vstack([enrolled.template, photos])
    step = math.ceil(len(items) / _MOST_TO_CLUSTER)
    found = scores(items, items[::step], blocks=blocks)
    if found.min() > threshold:
        return np.ones(len(photos), bool)
    sizes = np.ones(found.shape[1])
    sizes[0] = 1 if enrolled is None else enrolled.photos
    faces = _faces(found[::step], sizes, threshold)
    counts = np.bincount(faces)
    if enrolled is None and not first_wins and (counts == counts.max()).sum() > 1:
        return np.zeros(len(photos), bool)
    is_chosen = faces == (counts.argmax() if enrolled is None else 0)
    passes = np.average(found[:, is_chosen], 1, sizes[is_chosen]) > threshold  # for those that were not clustered
    passes[::step] = is_chosen
    return passes[-len(photos) :]


class Pool(NamedTuple):
    """The photos that go into one person's template."""

    key: bytes
    before: Person | None
    rows: Sequence[int]
    history: History | None


def pooled_people(pools: Sequence[Pool], z: np.ndarray, blocks: int) -> list[Person]:
    """Return each person with their rows of `z` added."""
    totals = z[[pool.rows[0] for pool in pools]]
    for at, (_, before, rows, _) in enumerate(pools):
        if before or len(rows) > 1:
            photos = np.vstack([before.weight * before.template, z[rows]]) if before else z[rows]
            totals[at] = summed(photos, blocks=blocks)
    weights = np.sqrt(np.vecdot(totals, totals))
    if len(cancelled := np.flatnonzero(weights < _LEAST_WEIGHT)):
        identity = identity_of(pools[cancelled[0]].key)
        raise GalleryError(f"The embeddings of {identity!r} cancel out. Give photos of one person.")
    totals /= weights[:, None]
    return [
        Person(before.key, template, before.photos + len(rows), weight, before.slot, history)
        if before
        else Person(key, template, len(rows), weight, NOWHERE, history)
        for (key, before, rows, history), template, weight in zip(pools, totals, weights.tolist(), strict=True)
    ]


def _by_person(
    rows: list[int], keys: Sequence[bytes], enrolled: dict[bytes, Person]
) -> list[tuple[Person | None, list[int]]]:
    """Group rows of one spelling by person. There is one, unless the store holds namesakes from format 1."""
    rows_of: dict[bytes | None, tuple[Person | None, list[int]]] = {}
    for row in rows:
        person = enrolled.get(keys[row])
        rows_of.setdefault(person.key if person else None, (person, []))[1].append(row)
    return list(rows_of.values())


def add_photos(
    records: Records, keys: Sequence[bytes], releases: Releases, *, force: bool, is_import: bool
) -> Enrolment:
    """Pool each release into the template of the person whose key stands in the same place."""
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

    is_fitted = releases.is_fitted.tolist()
    history = cache(History)
    was_empty = not header.people  # and no two groups are of one person
    people = 0
    for start in range(0, len(groups), _PEOPLE_PER_STEP):
        step = groups[start : start + _PEOPLE_PER_STEP]
        enrolled = {} if was_empty else records.find({keys[row] for rows in step for row in rows})
        pools = []
        for group in step:
            for before, rows in _by_person(group, keys, enrolled) if enrolled else [(None, group)]:
                if not force and (before or len(rows) > 1):
                    passes = of_one_person(releases.z[rows], before, threshold(), blocks, first_wins=is_import)
                    reason = ANOTHER_PERSON if before or passes.any() else _NO_MAJORITY
                    reasons |= dict.fromkeys(compress(rows, ~passes), reason)
                    rows = list(compress(rows, passes))
                if rows:
                    fitted = sum(map(is_fitted.__getitem__, rows)) + (before.fitted_photos if before else 0)
                    pools.append(Pool(keys[rows[0]], before, rows, history(fitted) if header.keeps_history else None))
        records.keep(pooled_people(pools, releases.z, blocks), [pool.before for pool in pools if pool.before])
        people += len(pools)
    left_out = [LeftOut(row, identity_of(keys[row]), reasons[row]) for row in sorted(reasons)]
    if left_out and not people:
        raise GalleryError(f"Nothing was enrolled. {describe(left_out)}")
    return Enrolment(len(keys) - len(left_out), people, left_out)


def describe(left_out: list[LeftOut]) -> str:
    shown = [f"The photo of {one.identity!r} at index {one.row} {one.reason}." for one in left_out[:_SHOWN_PHOTOS]]
    remedies = {_REMEDIES.get(one.reason, SAME_MODEL) for one in left_out}
    return " ".join([*shown, *sorted(remedies)])
