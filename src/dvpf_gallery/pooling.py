"""Which photos may share a template: all but those that plainly show someone else."""

import math

import numpy as np

from dvpf_gallery.calibration import calibrate_pairs
from dvpf_gallery.evidence import Finding
from dvpf_gallery.scores import scores
from dvpf_gallery.stores.base import Records
from dvpf_gallery.stores.header import Space
from dvpf_gallery.stores.person import Person
from dvpf_gallery.thresholds import score_beyond_chance

# The share of strangers' photos that may pass. A lower one would leave out more of a person's own poor photos.
_RATE = 0.015
_RATE_BY_THE_FUNNEL = 0.02  # its allowance for another population lowers the real rate
_MEASUREMENT = "pooling"
_PEOPLE_TO_PAIR = 512
_MOST_TO_CLUSTER = 256
_FEWEST_PAIRS = 50  # the highest of so many is passed by 2 % of strangers on average
_BEYOND_CHANCE = 1e-5


def _own_finding(records: Records, newcomers: np.ndarray) -> Finding:
    header = records.header

    def measure(templates: np.ndarray) -> Finding:
        alike = header.evidence.beyond_strangers(len(templates), header.space.width)
        return calibrate_pairs(templates, np.arange(len(templates)), _RATE, header.space.blocks, alike).finding

    if len(newcomers) > header.people:
        return measure(newcomers[:: max(len(newcomers) // _PEOPLE_TO_PAIR, 1)])
    stored = header.measurements.get(_MEASUREMENT)
    if stored is None or not header.still_holds(stored):
        stored = header.stamped(measure(np.array([person.template for person in records.sample(_PEOPLE_TO_PAIR)])))
        header.keep(_MEASUREMENT, stored)
    return stored


def unmistakably_alike(space: Space) -> float:
    """A score for where nothing tells how strangers score."""
    return score_beyond_chance(_BEYOND_CHANCE, space.width, space.blocks)


def pooling_threshold(records: Records, newcomers: np.ndarray) -> float:
    """The score that a photo must exceed to join a template. `newcomers` has a photo of each person of an import."""
    space = records.header.space
    own = _own_finding(records, newcomers)
    rate = _RATE if own.is_enough else _RATE_BY_THE_FUNNEL
    if (threshold := records.header.evidence.threshold(rate, own, space.width, gain=1)) is not None:
        return threshold
    return own.value if own.trials >= _FEWEST_PAIRS else max(own.value, unmistakably_alike(space))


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
    """Which photos show the enrolled face or, for someone new, the most common face.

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
