"""Pool new photos into people's templates, without those that plainly show someone else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress

import numpy as np

from dvpf_gallery.calibration import calibrate_pairs
from dvpf_gallery.errors import GalleryError
from dvpf_gallery.funnel import SAME_MODEL, Releases
from dvpf_gallery.identities import Identity, identity_of, names_nobody, spelling_of
from dvpf_gallery.scores import NOWHERE, scores, summed
from dvpf_gallery.stores.records import History, People, Person, Records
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

Pool = tuple[Person | None, list[int]]  # who is enrolled already, and the rows that are given for them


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


def from_totals(keys: list[bytes], totals: np.ndarray, photos: np.ndarray, histories: np.ndarray) -> People:
    """Return new people, given the sums of their photos' releases."""
    weights = np.sqrt(np.vecdot(totals, totals))
    if len(cancelled := np.flatnonzero(weights < _LEAST_WEIGHT)):
        identity = identity_of(keys[cancelled[0]])
        raise GalleryError(f"The embeddings of {identity!r} cancel out. Give photos of one person.")
    return People(keys, totals / weights[:, None], photos, weights, np.full(len(keys), NOWHERE), histories)


def _pooled(
    firsts: list[int], pools: dict[int, Pool], keys: Sequence[bytes], releases: Releases, blocks: int
) -> People:
    """Return a person for each of these rows. That is their only photo, unless it has an entry in `pools`."""
    names, totals = [keys[row] for row in firsts], releases.z[firsts]
    photos, slots = np.ones(len(firsts), int), np.full(len(firsts), NOWHERE)
    histories = np.tile(History(), (len(firsts), 1))
    histories[:, 0] = releases.is_fitted[firsts]
    for at in np.flatnonzero(np.isin(firsts, list(pools))):
        before, rows = pools[firsts[at]]
        z = releases.z[rows]
        photos[at], histories[at, 0] = len(rows), releases.is_fitted[rows].sum()
        if before:
            names[at], slots[at], z = before.key, before.slot, np.vstack([before.weight * before.template, z])
            photos[at] += before.photos
            histories[at, 0] += before.fitted_photos
        totals[at] = summed(z, blocks=blocks) if len(z) > 1 else z[0]
    return from_totals(names, totals, photos, histories)._replace(slots=slots)


def _by_spelling(keys: Sequence[bytes], rows: np.ndarray) -> tuple[list[int], dict[int, list[int]], list[int]]:
    """Return the first row of each spelling, the further rows that follow each of those, and the rows of nobody."""
    first_of: dict[bytes, int] = {}
    further: dict[int, list[int]] = {}
    for row in rows.tolist():
        if (first := first_of.setdefault(spelling_of(keys[row]), row)) != row:
            further.setdefault(first, []).append(row)
    nobodies = [first_of.pop(spelling) for spelling in list(filter(names_nobody, first_of))]
    return list(first_of.values()), further, [row for first in nobodies for row in (first, *further.get(first, ()))]


def _by_person(rows: list[int], keys: Sequence[bytes], enrolled: dict[bytes, Person]) -> list[Pool]:
    """Group rows of one spelling by person. There is one, unless the store holds namesakes from format 1."""
    rows_of: dict[bytes | None, Pool] = {}
    for row in rows:
        person = enrolled.get(keys[row])
        rows_of.setdefault(person.key if person else None, (person, []))[1].append(row)
    return list(rows_of.values())


def add_photos(
    records: Records, keys: Sequence[bytes], releases: Releases, *, force: bool, is_import: bool
) -> Enrolment:
    """Pool each release into the template of the person whose key stands in the same place."""
    blocks = records.header.space.blocks
    spellings, further, nobodies = _by_spelling(keys, releases.accepted)
    reasons = releases.refused | dict.fromkeys(nobodies, _NOBODY)

    @cache
    def threshold() -> float:
        return pooling_threshold(records, releases.z[spellings[:_MOST_NEWCOMERS]])

    def kept(before: Person | None, rows: list[int]) -> list[int]:
        if force or not (before or len(rows) > 1):
            return rows
        passes = of_one_person(releases.z[rows], before, threshold(), blocks, first_wins=is_import)
        reason = ANOTHER_PERSON if before or passes.any() else _NO_MAJORITY
        reasons.update(dict.fromkeys(compress(rows, ~passes), reason))
        return list(compress(rows, passes))

    was_empty = not records.header.people  # then nobody can be found, since no spelling comes up twice
    people = 0
    for start in range(0, len(spellings), _PEOPLE_PER_STEP):
        step = spellings[start : start + _PEOPLE_PER_STEP]
        given = (keys[row] for first in step for row in (first, *further.get(first, ())))
        enrolled = {} if was_empty else records.find(set(given))
        firsts, pools = [], {}
        for first in step:
            if first not in further and keys[first] not in enrolled:
                firsts.append(first)
                continue
            for before, offered in _by_person([first, *further.get(first, ())], keys, enrolled):
                if rows := kept(before, offered):
                    firsts.append(rows[0])
                    pools[rows[0]] = (before, rows)
        records.keep(_pooled(firsts, pools, keys, releases, blocks), [one for one, _ in pools.values() if one])
        people += len(firsts)
    left_out = [LeftOut(row, identity_of(keys[row]), reasons[row]) for row in sorted(reasons)]
    if left_out and not people:
        raise GalleryError(f"Nothing was enrolled. {describe(left_out)}")
    return Enrolment(len(keys) - len(left_out), people, left_out)


def describe(left_out: list[LeftOut]) -> str:
    shown = [f"The photo of {one.identity!r} at index {one.row} {one.reason}." for one in left_out[:_SHOWN_PHOTOS]]
    remedies = {_REMEDIES.get(one.reason, SAME_MODEL) for one in left_out}
    return " ".join([*shown, *sorted(remedies)])
