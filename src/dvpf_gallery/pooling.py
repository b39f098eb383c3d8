"""Which photos may share a template: all but those that plainly show someone else."""

import numpy as np

from dvpf_gallery.calibration import calibrate_pairs
from dvpf_gallery.evidence import Evidence, Finding
from dvpf_gallery.scores import aligned, paired_scores, scores, summed, unit
from dvpf_gallery.stores.base import Records
from dvpf_gallery.stores.person import Person
from dvpf_gallery.thresholds import score_beyond_chance

# The share of strangers' photos that may pass. A lower one would leave out more of a person's own poor photos.
_RATE = 0.015
_MEASUREMENT = "pooling"
_PEOPLE_TO_PAIR = 512
_MOST_CANDIDATES = 256
_FEWEST_PAIRS = 50  # the highest of so many is passed by 2 % of strangers on average
_BEYOND_CHANCE = 1e-5


def _own_finding(records: Records, newcomers: np.ndarray) -> Finding:
    header = records.header

    def measure(templates: np.ndarray) -> Finding:
        return calibrate_pairs(templates, np.arange(len(templates)), _RATE, header.space.blocks).finding

    if len(newcomers) > header.people:
        return measure(newcomers[:: max(len(newcomers) // _PEOPLE_TO_PAIR, 1)])
    stored = header.measurements.get(_MEASUREMENT)
    if stored is None or not header.still_holds(stored):
        stored = header.stamped(measure(np.array([person.template for person in records.sample(_PEOPLE_TO_PAIR)])))
        header.keep(_MEASUREMENT, stored)
    return stored


def pooling_threshold(records: Records, newcomers: np.ndarray, evidence: Evidence) -> float:
    """The score that a photo must exceed to join a template. `newcomers` has a photo of each person of an import."""
    space = records.header.space
    own = _own_finding(records, newcomers)
    if (threshold := evidence.threshold(_RATE, own, space.width, gain=1)) is not None:
        return threshold
    if own.trials >= _FEWEST_PAIRS:
        return own.value
    # Nothing tells how strangers score, so only a photo that is unmistakably alike is pooled.
    return max(own.value, score_beyond_chance(_BEYOND_CHANCE, space.width, space.blocks))


def _scores_with_others(photos: np.ndarray, total: np.ndarray, is_in_total: np.ndarray, blocks: int) -> np.ndarray:
    """With the sum of several photos, which tells more than any one. No photo vouches for itself."""
    others = total - is_in_total[:, None] * aligned(photos, total, blocks=blocks)
    return paired_scores(photos, unit(others), blocks=blocks)


def scores_with_person(photos: np.ndarray, person: Person, threshold: float, blocks: int) -> np.ndarray:
    """Each photo's score with the template. If most photos pass, they help to judge one another."""
    found = paired_scores(photos, person.template, blocks=blocks)
    passes = found > threshold
    if passes.all() or 2 * passes.sum() <= len(photos):
        return found
    total = summed(np.vstack([person.weight * person.template, photos[passes]]), blocks=blocks)
    return _scores_with_others(photos, total, passes, blocks)


def scores_with_majority(photos: np.ndarray, threshold: float, blocks: int) -> np.ndarray:
    """Each photo's score with the others that show the most common face, or on a tie the first face."""
    candidates = photos[:_MOST_CANDIDATES]
    is_alike = scores(candidates, photos, blocks=blocks) > threshold
    is_alike[np.diag_indices(len(candidates))] = True
    centre = int(is_alike.sum(1).argmax())
    found = _scores_with_others(photos, summed(photos[is_alike[centre]], blocks=blocks), is_alike[centre], blocks)
    found[centre] = np.inf
    return found
