"""The threshold that keeps an error rate in a gallery, or a refusal where no measurement supports one.

It is found on the gallery's own people, who stand in for strangers when their own rows are left out.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dvpf_gallery.errors import GalleryError, warn
from dvpf_gallery.identities import Identity, identity_of
from dvpf_gallery.scores import NOWHERE, Array, TopK, on_host, scores
from dvpf_gallery.stores.base import Store
from dvpf_gallery.stores.records import Header, Person
from dvpf_gallery.thresholds import (
    CHANCE_OF_SEEMING_ONE_PERSON,
    NOTHING_FOUND,
    Finding,
    errors_supporting,
    score_beyond_chance,
    trials_needed,
)

FMR = "fmr"
FALSE_ALARMS = "false_alarms"
_FMR_OF_LATER_PEOPLE = "fmr_of_later_people"
_EXPORT_AGAIN = "`dvpf export RUN funnel.onnx --data TRAINING_ROWS --overwrite`"
_SHOWN_DUPLICATES = 5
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

Chunks = Iterable[tuple[Array, np.ndarray, np.ndarray]]  # rows, the number of each row's person, and its position
Neighbours = tuple[np.ndarray, np.ndarray]  # for each query the scores and positions of other people's nearest rows
Duplicates = dict[tuple[int, int], float]  # scores by query and position, the highest first. No trial counts them


def people_needed_to_search(rate: float) -> int:
    return trials_needed(rate / 2)  # two look-alikes find each other, so two searches make one trial


def searches_wanted(rate: float, rows: int) -> int:
    return min(max(math.ceil(_ERRORS_TO_CALIBRATE_ON / rate), _CHEAP_SCORES // max(rows, 1)), _MOST_SEARCHES)


def _duplicate_cut(neighbours: np.ndarray, width: int, blocks: int) -> float:
    """Return the score above which two rows count as one person: far beyond what the nearest strangers score here.

    A look-alike that is taken for a duplicate would make the threshold too lenient, while a duplicate that is missed
    only makes it stricter.
    """
    cut = score_beyond_chance(CHANCE_OF_SEEMING_ONE_PERSON, width, blocks)
    farthest = np.where(np.isfinite(neighbours), neighbours, 1).min(1)
    strangers = farthest[abs(farthest) < _ALWAYS_A_DUPLICATE]
    if len(strangers):
        low, middle = np.arctanh(np.quantile(strangers, [0.16, 0.5]))  # on this scale, 1 is beyond every spread
        margin = _SPREADS_TO_A_DUPLICATE * (middle - low)
        cut = max(cut, np.tanh(middle + (margin if len(strangers) >= _FEWEST_FOR_A_SPREAD else max(margin, 1))))
    return min(float(cut), _ALWAYS_A_DUPLICATE)


def _neighbours(queries: Array, askers: np.ndarray, chunks: Chunks, blocks: int) -> Neighbours:
    nearest = TopK(queries, _NEIGHBOURS, blocks)
    for rows, people, positions in chunks:
        query = np.searchsorted(askers, people).clip(max=len(askers) - 1)
        nearest.update(rows, np.where(askers[query] == people, query, NOWHERE), positions=positions)
    return nearest.scores, nearest.positions


def _duplicates(neighbours: Neighbours, width: int, blocks: int, alike: float) -> tuple[np.ndarray, Duplicates]:
    """Return each query's score above which a row is its duplicate, and those rows."""
    nearest, positions = neighbours
    cut = _duplicate_cut(nearest, width, blocks)
    is_lone_pair = (nearest > alike).sum(1) == 1  # several who are so alike are a kind of face, and count
    cuts = np.where(is_lone_pair, min(alike, cut), cut)
    duplicates = {
        (int(query), int(positions[query, place])): float(nearest[query, place])
        for query, place in np.argwhere(nearest > cuts[:, None])
    }
    return cuts, dict(sorted(duplicates.items(), key=lambda duplicate: -duplicate[1]))


def _mean_score(people: Array, cuts: np.ndarray, blocks: int) -> float | None:
    some, cuts = people[:_PEOPLE_FOR_A_MEAN], cuts[:_PEOPLE_FOR_A_MEAN]
    pairs = on_host(scores(some, some, blocks=blocks))
    impostors = pairs[np.triu(pairs <= np.maximum.outer(cuts, cuts), 1)]
    return float(impostors.mean()) if len(impostors) else None


def _finding(highest: np.ndarray, errors: int, trials: int, mean: float | None) -> Finding:
    """Find the threshold that `errors` trials exceed. With too few trials it is their highest score, as a floor."""
    if not trials:
        return NOTHING_FOUND
    threshold = np.sort(highest)[-1 - min(max(errors, 0), len(highest) - 1)]
    return Finding(value=float(threshold), trials=trials, is_enough=errors >= 0, mean=mean)


def calibrate_search(
    queries: Array, askers: np.ndarray, chunks: Chunks, rate: float, blocks: int, people: int, alike: float
) -> tuple[Finding, Duplicates]:
    """Find the threshold above which at most that share of searches for a stranger finds a match.

    Args:
        queries: One row of unit length each of some of the gallery's people.
        askers: The numbers of those people, in rising order. They do not find their own rows.
        chunks: All the gallery's rows.
        rate: The false alarm rate.
        blocks: 0 unless the rows are blinded.
        people: How many the gallery holds.
        alike: Two people above this score, who are that like nobody else, count as duplicates.
    """
    return _search_finding(queries, _neighbours(queries, askers, chunks, blocks), rate, blocks, people, alike)


def _search_finding(
    queries: Array, neighbours: Neighbours, rate: float, blocks: int, people: int, alike: float
) -> tuple[Finding, Duplicates]:
    cuts, duplicates = _duplicates(neighbours, queries.shape[1], blocks, alike)
    best = np.where(neighbours[0] > cuts[:, None], -np.inf, neighbours[0]).max(1)
    best = best[np.isfinite(best)]
    repeats = 1 + min(len(queries) / people, 1)  # a look-alike who is among the queries repeats the same score
    errors = math.floor(errors_supporting(rate, len(best) / repeats) * repeats)
    return _finding(best, errors, len(best), _mean_score(queries, cuts, blocks)), duplicates


def calibrate_pairs(
    templates: np.ndarray, slots: np.ndarray, rate: float, header: Header
) -> tuple[Finding, Duplicates]:
    """Find the threshold that at most `rate` of the pairs exceed. Each template is of another person."""
    if len(templates) < 2:
        return NOTHING_FOUND, {}
    blocks = header.space.blocks
    alike = header.evidence.beyond_strangers(len(templates), header.space.width)
    people = np.arange(len(templates))
    size = max(_SCORES_PER_BLOCK // len(templates), 1)
    starts = range(0, len(templates), size)
    chunks = ((templates[at : at + size], people[at : at + size], slots[at : at + size]) for at in starts)
    cuts, duplicates = _duplicates(_neighbours(templates, people, chunks, blocks), header.space.width, blocks, alike)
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
    return _finding(highest, errors_supporting(rate, pairs), pairs, _mean_score(templates, cuts, blocks)), duplicates


def _named(store: Store, duplicates: Duplicates, asking: list[Person]) -> list[tuple[Identity, Identity, float]]:
    others = store.people_at([slot for _, slot in duplicates])
    pairs = {
        frozenset((asking[query].key, others[slot].key)): score
        for (query, slot), score in duplicates.items()
        if slot in others
    }
    return [(identity_of(min(keys)), identity_of(max(keys)), score) for keys, score in pairs.items()]


def _search_store(store: Store, asking: list[Person], rate: float, header: Header) -> tuple[Finding, Duplicates]:
    """Search the store for some of its people, who may not find themselves."""
    if len(asking) < 2:
        return NOTHING_FOUND, {}
    queries = np.stack([person.template for person in asking])
    nearest, slots = store.nearest(queries, _NEIGHBOURS + 1, header)
    others = np.argsort(slots == [[person.slot] for person in asking], kind="stable")[:, :_NEIGHBOURS]
    neighbours = np.take_along_axis(nearest, others, 1), np.take_along_axis(slots, others, 1)
    alike = header.evidence.beyond_strangers(header.people, header.space.width)
    return _search_finding(queries, neighbours, rate, header.space.blocks, header.people, alike)


def find_duplicates(store: Store) -> list[tuple[Identity, Identity, float]]:
    header = store.header()
    everyone = store.sample(header.people)
    return _named(store, _search_store(store, everyone, 0, header)[1], everyone)


def _not_fitted(people: list[Person]) -> list[Person]:
    """Return who can stand in for strangers behind a funnel with fitted people, whose scores are narrower."""
    return [person for person in people if not person.fitted_photos]


def _measure(store: Store, header: Header, kind: str, rate: float) -> Finding:
    if kind == FALSE_ALARMS:
        people = store.sample(searches_wanted(rate, header.people))
        finding, found = _search_store(store, people, rate, header)
        if len(later := _not_fitted(people)) < len(people):
            by_later = _search_store(store, later, rate, header)[0]
            finding = replace(finding, value=max(finding.value, by_later.value)) if by_later.is_enough else finding
        gain = max((person.gain for person in people), default=1.0)
    else:
        wanted = math.ceil(math.sqrt(2 * _ERRORS_TO_CALIBRATE_ON / rate))
        people = store.sample(min(max(wanted, _FEWEST_PEOPLE_TO_PAIR), _MOST_PEOPLE_TO_PAIR))
        people = _not_fitted(people) if kind == _FMR_OF_LATER_PEOPLE else people
        templates = np.array([person.template for person in people])
        finding, found = calibrate_pairs(templates, np.array([person.slot for person in people]), rate, header)
        gain = 1.0
    if duplicates := _named(store, found, people):
        shown = ", ".join(f"{a!r} and {b!r} ({score:.2f})" for a, b, score in duplicates[:_SHOWN_DUPLICATES])
        warn(
            f"Duplicate enrolments were left out of the calibration: {len(duplicates):,} pairs seem to be of one "
            f"person, such as {shown}. List them with `dvpf gallery list --duplicates`, and check each."
        )
    return replace(finding, gain=gain)


def _supported(header: Header, kind: str, rate: float, own: Finding, gain: float) -> float | None:
    comparisons = max(header.people, 1) if kind == FALSE_ALARMS else 1
    return header.evidence.threshold(rate / comparisons, own, header.space.width, gain)


def _unsupported(header: Header, kind: str, rate: float, own: Finding) -> GalleryError:
    needed_to_verify = math.ceil(0.5 + math.sqrt(0.25 + 2 * trials_needed(rate)))  # every two people make a trial
    needed = people_needed_to_search(rate) if kind == FALSE_ALARMS else needed_to_verify
    gallery = f"That takes {needed:,} different people, and the gallery holds {header.people:,}."
    if header.people >= needed:
        gallery = f"The gallery's people gave {own.trials:,} trials, which are too few."
    if impostors := header.evidence.impostors:
        funnel = (
            f"Its funnel was measured down to a false match rate of {min(impostors.thresholds):g}. Enrol more "
            "people, ask for a higher rate, or give a `threshold` that you have measured."
        )
    else:
        funnel = (
            f"It has no impostor scores from its funnel. Run {_EXPORT_AGAIN}, which keeps the fingerprint, and open "
            "the gallery with that graph. Or give a `threshold` that you have measured."
        )
    return GalleryError(f"No measurement supports {kind}={rate:g}, so nothing is decided. {gallery} {funnel}")


def threshold_for(
    store: Store, header: Header, kind: str, rate: float, person: Person | None = None, renew: bool = False
) -> float:
    """Return the threshold that keeps a rate: `FALSE_ALARMS` for a search, or `FMR` against one `person`."""
    is_later = person and person.fitted_photos < person.photos and (header.fitted or header.partly_fitted)
    measured = _FMR_OF_LATER_PEOPLE if is_later else kind
    name = f"{measured}={rate!r}"
    measure = partial(_measure, store, header, measured, rate)
    own = store.keep(name, header, measure()) if renew else store.measurement(name, header, measure)
    threshold = _supported(header, kind, rate, own, person.gain if person else own.gain)
    if threshold is None:
        raise _unsupported(header, kind, rate, own)
    return threshold


def unstored_threshold(store: Store, fmr: float) -> float:
    """Return a threshold for comparing with one person, without writing to the store, and without refusing."""
    header = store.header()
    own = replace(_measure(store, header, FMR, fmr), mean=None)  # that of a handful could put it beyond every score
    threshold = _supported(header, FMR, fmr, own, own.gain)
    return max(own.value, header.space.beyond_chance) if threshold is None else threshold


def stored_thresholds(header: Header) -> dict[str, float]:
    """Return the thresholds that are supported and need no renewal."""
    thresholds = {}
    for name, own in header.measurements.items():
        kind, _, rate = name.partition("=")
        if kind in (FMR, _FMR_OF_LATER_PEOPLE, FALSE_ALARMS) and header.still_holds(own):
            thresholds[name] = _supported(header, kind, float(rate), own, own.gain)
    return {name: value for name, value in thresholds.items() if value is not None}
