"""Find thresholds on a gallery's own people, who stand in for strangers when their own rows are left out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dvpf_gallery.errors import GalleryError, warn
from dvpf_gallery.identities import Identity, identity_of
from dvpf_gallery.scores import NOWHERE, Array, TopK, on_host, scores
from dvpf_gallery.stores.base import Measurements, Store
from dvpf_gallery.stores.records import Header, Person
from dvpf_gallery.thresholds import (
    CHANCE_OF_SEEMING_ONE_PERSON,
    NOTHING_FOUND,
    Evidence,
    Finding,
    errors_supporting,
    score_beyond_chance,
    trials_needed,
)

_ERRORS_TO_CALIBRATE_ON = 20  # the rate is then right to within about a quarter
_CHEAP_SCORES = 2**28  # a gallery small enough for more searches than the rate needs gets them
_MOST_SEARCHES = 2**16
_FEWEST_PEOPLE_TO_PAIR = 2048  # pairs that share a person are not independent, so the rate alone asks for too few
_MOST_PEOPLE_TO_PAIR = 2**15
_SCORES_PER_BLOCK = 2**22
_PEOPLE_FOR_A_MEAN = 512
_NEIGHBOURS = 4  # a person may be enrolled this often, and still find a stranger among them
_SPREADS_TO_A_DUPLICATE = 20
_FEWEST_FOR_A_SPREAD = 20
_ALWAYS_A_DUPLICATE = 0.9999

Chunks = Iterable[tuple[Array, np.ndarray, np.ndarray | None]]  # the arguments of `TopK.update`, in order


@dataclass(frozen=True)
class Duplicate:
    query: int
    position: int
    score: float


@dataclass(frozen=True)
class Calibration:
    finding: Finding
    duplicates: list[Duplicate]  # left out of the trials; the most alike first


def people_needed_to_search(rate: float) -> int:
    return trials_needed(rate / 2)  # two look-alikes find each other, so two searches make one trial


def people_needed_to_verify(rate: float) -> int:
    return math.ceil(0.5 + math.sqrt(0.25 + 2 * trials_needed(rate)))


def searches_wanted(rate: float, rows: int) -> int:
    return min(max(math.ceil(_ERRORS_TO_CALIBRATE_ON / rate), _CHEAP_SCORES // max(rows, 1)), _MOST_SEARCHES)


def people_to_pair(rate: float) -> int:
    people = math.ceil(math.sqrt(2 * _ERRORS_TO_CALIBRATE_ON / rate))
    return min(max(people, _FEWEST_PEOPLE_TO_PAIR), _MOST_PEOPLE_TO_PAIR)


def _duplicate_cut(neighbours: TopK, width: int, blocks: int) -> float:
    """Above it two rows count as one person. It lies far beyond what the nearest strangers score in this gallery.

    A look-alike that is taken for a duplicate would make the threshold too lenient, while a duplicate that is missed
    only makes it stricter.
    """
    cut = score_beyond_chance(CHANCE_OF_SEEMING_ONE_PERSON, width, blocks)
    farthest = np.where(np.isfinite(neighbours.scores), neighbours.scores, 1).min(1)
    strangers = farthest[abs(farthest) < _ALWAYS_A_DUPLICATE]
    if len(strangers):
        low, middle = np.arctanh(np.quantile(strangers, [0.16, 0.5]))  # on this scale, 1 is beyond every spread
        margin = _SPREADS_TO_A_DUPLICATE * (middle - low)
        cut = max(cut, np.tanh(middle + (margin if len(strangers) >= _FEWEST_FOR_A_SPREAD else max(margin, 1))))
    return min(float(cut), _ALWAYS_A_DUPLICATE)


def _neighbours(queries: Array, chunks: Chunks, blocks: int, alike: float) -> tuple[TopK, np.ndarray, list[Duplicate]]:
    """The nearest rows, for each query the score above which a row is its duplicate, and those duplicates."""
    nearest = TopK(queries, _NEIGHBOURS, blocks)
    for rows, barred_for, positions in chunks:
        nearest.update(rows, barred_for, positions=positions)
    cut = _duplicate_cut(nearest, queries.shape[1], blocks)
    is_lone_pair = (nearest.scores > alike).sum(1) == 1  # several who are so alike are a kind of face, and count
    cuts = np.where(is_lone_pair, min(alike, cut), cut)
    duplicates = [
        Duplicate(int(query), int(nearest.positions[query, place]), float(nearest.scores[query, place]))
        for query, place in np.argwhere(nearest.scores > cuts[:, None])
    ]
    return nearest, cuts, sorted(duplicates, key=lambda duplicate: -duplicate.score)


def _mean_score(people: Array, cuts: np.ndarray, blocks: int) -> float | None:
    some, cuts = people[:_PEOPLE_FOR_A_MEAN], cuts[:_PEOPLE_FOR_A_MEAN]
    pairs = on_host(scores(some, some, blocks=blocks))
    impostors = pairs[np.triu(pairs <= np.maximum.outer(cuts, cuts), 1)]
    return float(impostors.mean()) if len(impostors) else None


def _finding(highest: np.ndarray, errors: int, trials: int, mean: float | None) -> Finding:
    """Where the trials are too few, the threshold is their highest score, which no other evidence may undercut."""
    if not trials:
        return NOTHING_FOUND
    threshold = np.sort(highest)[-1 - min(max(errors, 0), len(highest) - 1)]
    return Finding(value=float(threshold), trials=trials, is_enough=errors >= 0, mean=mean)


def calibrate_search(
    queries: Array, chunks: Chunks, rate: float, blocks: int, people: int, alike: float
) -> Calibration:
    """The threshold above which at most that share of searches for a stranger finds a match.

    Args:
        queries: One row of unit length each of some of the gallery's people.
        chunks: All the gallery's rows, each barred for the query of its own person.
        rate: The false alarm rate.
        blocks: 0 unless the rows are blinded.
        people: How many the gallery holds.
        alike: Two people above this score, who are that like nobody else, count as duplicates.
    """
    nearest, cuts, duplicates = _neighbours(queries, chunks, blocks, alike)
    best = np.where(nearest.scores > cuts[:, None], -np.inf, nearest.scores).max(1)
    best = best[np.isfinite(best)]
    repeats = 1 + min(len(queries) / people, 1)  # a look-alike who is among the queries repeats the same score
    errors = math.floor(errors_supporting(rate, len(best) / repeats) * repeats)
    return Calibration(_finding(best, errors, len(best), _mean_score(queries, cuts, blocks)), duplicates)


def calibrate_pairs(
    templates: np.ndarray, positions: np.ndarray, rate: float, blocks: int, alike: float
) -> Calibration:
    """The threshold that at most that share of pairs of two people exceeds. Each template is of another person."""
    if len(templates) < 2:
        return Calibration(NOTHING_FOUND, [])
    people = np.arange(len(templates))
    size = max(_SCORES_PER_BLOCK // len(templates), 1)
    starts = range(0, len(templates), size)
    chunks = ((templates[at : at + size], people[at : at + size], positions[at : at + size]) for at in starts)
    _, cuts, duplicates = _neighbours(templates, chunks, blocks, alike)
    kept = math.ceil(rate * math.comb(len(templates), 2)) + 1
    highest = np.empty(0, np.float32)
    pairs = 0
    for at in starts:
        block = scores(templates[at : at + size], templates[at:], blocks=blocks)
        is_duplicate = (block > cuts[at : at + size, None]) & (block > cuts[at:])
        impostors = block[(people[at : at + size, None] < people[at:]) & ~is_duplicate]
        pairs += len(impostors)
        pool = np.concatenate([highest, impostors])
        highest = np.partition(pool, -kept)[-kept:] if len(pool) > kept else pool
    finding = _finding(highest, errors_supporting(rate, pairs), pairs, _mean_score(templates, cuts, blocks))
    return Calibration(finding, duplicates)


def queries_barred(positions: np.ndarray, query_positions: np.ndarray) -> np.ndarray:
    """For each position, the query that was taken from it, or `NOWHERE`. `query_positions` are in rising order."""
    query = np.searchsorted(query_positions, positions).clip(max=len(query_positions) - 1)
    return np.where(query_positions[query] == positions, query, NOWHERE)


FMR = "fmr"
FALSE_ALARMS = "false_alarms"
EXPORT_AGAIN = "`dvpf export RUN funnel.onnx --data TRAINING_ROWS --overwrite`"
_SHOWN_DUPLICATES = 5


@dataclass(frozen=True)
class Threshold:
    value: float
    measured: bool


def _report(duplicates: list[tuple[Identity, Identity, float]]) -> None:
    if duplicates:
        shown = ", ".join(f"{a!r} and {b!r} ({score:.2f})" for a, b, score in duplicates[:_SHOWN_DUPLICATES])
        warn(
            f"Duplicate enrolments were left out of the calibration: {len(duplicates):,} pairs seem to be of one "
            f"person, such as {shown}. List them with `dvpf gallery list --duplicates`, and check each."
        )


class Rates:
    def __init__(self, store: Store, evidence: Evidence) -> None:
        self._store = store
        self._evidence = evidence
        self._measurements = Measurements(store, evidence)

    def evidence(self, header: Header) -> Evidence:
        """The funnel's or, for a caller who has no funnel, the copy that the store keeps."""
        return self._evidence.filled_from(header.evidence)

    def _named(self, found: Calibration, asking: list[Person]) -> list[tuple[Identity, Identity, float]]:
        others = self._store.people_at([duplicate.position for duplicate in found.duplicates])
        pairs = {
            frozenset((asking[one.query].key, others[one.position].key)): one.score
            for one in found.duplicates
            if one.position in others
        }
        return [(identity_of(min(keys)), identity_of(max(keys)), score) for keys, score in pairs.items()]

    def _search(self, asking: list[Person], rate: float, header: Header) -> Calibration:
        if len(asking) < 2:
            return Calibration(NOTHING_FOUND, [])
        own = np.array([person.slot for person in asking])
        chunks = ((rows, queries_barred(slots, own), slots) for slots, rows in self._store.templates())
        queries = np.stack([one.template for one in asking])
        alike = self.evidence(header).beyond_strangers(header.people, header.space.width)
        return calibrate_search(queries, chunks, rate, header.space.blocks, header.people, alike)

    def duplicates(self) -> list[tuple[Identity, Identity, float]]:
        header = self._store.header()
        everyone = self._store.sample(header.people)
        return self._named(self._search(everyone, 0, header), everyone)

    def _measure_searches(self, rate: float, header: Header) -> Finding:
        asking = self._store.sample(searches_wanted(rate, header.people))
        found = self._search(asking, rate, header)
        _report(self._named(found, asking))
        return replace(found.finding, gain=max((person.gain for person in asking), default=1.0))

    def _measure_pairs(self, rate: float, header: Header) -> Finding:
        people = self._store.sample(people_to_pair(rate))
        templates = np.array([person.template for person in people])
        alike = self.evidence(header).beyond_strangers(len(people), header.space.width)
        found = calibrate_pairs(templates, np.array([one.slot for one in people]), rate, header.space.blocks, alike)
        _report(self._named(found, people))
        return found.finding

    def _supported(self, kind: str, rate: float, header: Header, own: Finding, gain: float) -> float | None:
        comparisons = max(header.people, 1) if kind == FALSE_ALARMS else 1
        return self.evidence(header).threshold(rate / comparisons, own, header.space.width, gain)

    def _threshold(self, kind: str, rate: float, header: Header, own: Finding, gain: float) -> Threshold:
        if (value := self._supported(kind, rate, header, own, gain)) is not None:
            return Threshold(value, measured=True)
        needed = people_needed_to_search(rate) if kind == FALSE_ALARMS else people_needed_to_verify(rate)
        gallery = f"That takes {needed:,} different people, and the gallery holds {header.people:,}."
        if header.people >= needed:
            gallery = f"The gallery's people gave {own.trials:,} trials, which are too few."
        if impostors := self.evidence(header).impostors:
            funnel = (
                f"Its funnel was measured down to a false match rate of {min(impostors.thresholds):g}. Enrol more "
                "people, ask for a higher rate, or give a `threshold` that you have measured."
            )
        else:
            funnel = (
                f"It has no impostor scores from its funnel. Run {EXPORT_AGAIN}, which keeps the fingerprint, and open "
                "the gallery with that graph. Or give a `threshold` that you have measured."
            )
        raise GalleryError(f"No measurement supports {kind}={rate:g}, so nothing is decided. {gallery} {funnel}")

    def for_search(self, rate: float, header: Header, renew: bool = False) -> Threshold:
        find = self._measurements.renew if renew else self._measurements.current
        own = find(f"{FALSE_ALARMS}={rate!r}", header, partial(self._measure_searches, rate, header))
        return self._threshold(FALSE_ALARMS, rate, header, own, own.gain)

    def for_person(self, rate: float, header: Header, person: Person) -> Threshold:
        own = self._measurements.current(f"{FMR}={rate!r}", header, partial(self._measure_pairs, rate, header))
        return self._threshold(FMR, rate, header, own, person.gain)

    def stored(self, header: Header) -> dict[str, float]:
        """The thresholds that are supported and need no renewal."""
        thresholds = {}
        for name, own in header.measurements.items():
            kind, _, rate = name.partition("=")
            if kind in (FMR, FALSE_ALARMS) and header.still_holds(own):
                thresholds[name] = self._supported(kind, float(rate), header, own, own.gain)
        return {name: value for name, value in thresholds.items() if value is not None}
