"""The threshold that keeps an error rate in one gallery, and what is done when the gallery is too small to tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from dvpf_gallery.calibration import (
    Calibration,
    calibrate_pairs,
    calibrate_search,
    is_rough,
    people_to_pair,
    queries_barred,
    searches_wanted,
    trials_needed,
)
from dvpf_gallery.errors import warn
from dvpf_gallery.identities import Identity, identity_of
from dvpf_gallery.stores.base import Header, Measurement, Person, Store
from dvpf_gallery.stores.measurements import Measurements
from dvpf_gallery.thresholds import false_matches_allowed, score_beyond_chance

FMR = "fmr"
FALSE_ALARMS = "false_alarms"
_SHOWN_DUPLICATES = 5


@dataclass(frozen=True)
class Threshold:
    value: float
    measured: bool


def stored_thresholds(header: Header) -> dict[str, float]:
    """Those that need no renewal, and that the gallery was large enough to find."""
    thresholds = {}
    for name, found in header.measurements.items():
        kind, _, rate = name.partition("=")
        if kind in (FMR, FALSE_ALARMS) and header.still_holds(found) and not is_rough(float(rate), found.trials):
            thresholds[name] = found.value
    return thresholds


def _report(duplicates: list[tuple[Identity, Identity, float]]) -> None:
    if duplicates:
        shown = ", ".join(f"{a!r} and {b!r} ({score:.2f})" for a, b, score in duplicates[:_SHOWN_DUPLICATES])
        warn(
            f"Duplicate enrolments were left out of the calibration: {len(duplicates):,} pairs seem to be of one "
            f"person, such as {shown}. List them with `dvpf gallery list --duplicates`, and check each."
        )


class Rates:
    """`audited` are the funnel's thresholds for two single photos, by false match rate."""

    def __init__(self, store: Store, audited: Mapping[float, float]) -> None:
        self._store = store
        self._audited = audited
        self._measurements = Measurements(store)

    def _sample(self, count: int) -> list[Person]:
        with self._store.transaction() as records:
            return sorted(records.sample(count), key=lambda person: person.slot or 0)

    def _named(self, found: Calibration, asking: list[Person]) -> list[tuple[Identity, Identity, float]]:
        with self._store.transaction() as records:
            others = records.at([duplicate.position for duplicate in found.duplicates])
        pairs = {
            frozenset((asking[one.query].key, others[one.position].key)): one.score
            for one in found.duplicates
            if one.position in others
        }
        return [(identity_of(min(keys)), identity_of(max(keys)), score) for keys, score in pairs.items()]

    def _search(self, asking: list[Person], rate: float) -> Calibration:
        if len(asking) < 2:
            return Calibration(-1.0, 0, [])
        own = np.array([person.slot for person in asking])
        chunks = ((rows, queries_barred(slots, own), slots) for slots, rows in self._store.templates())
        return calibrate_search(np.stack([one.template for one in asking]), chunks, rate, self._store.space.blocks)

    def duplicates(self) -> list[tuple[Identity, Identity, float]]:
        everyone = self._sample(self._store.header().people)
        return self._named(self._search(everyone, 0), everyone)

    def _measure_searches(self, rate: float, people: int) -> tuple[float, int]:
        asking = self._sample(searches_wanted(rate, people))
        found = self._search(asking, rate)
        _report(self._named(found, asking))
        return found.threshold, found.trials

    def _measure_pairs(self, rate: float) -> tuple[float, int]:
        people = self._sample(people_to_pair(rate))
        if len(people) < 2:
            return -1.0, 0
        slots = np.array([person.slot for person in people])
        found = calibrate_pairs(np.stack([one.template for one in people]), slots, rate, self._store.space.blocks)
        _report(self._named(found, people))
        return found.threshold, found.trials

    def _guess(self, rate: float) -> float:
        """For one comparison. It is strict for the default and blinded funnels, whose releases spread evenly."""
        at_looser_rates = [threshold for audited, threshold in self._audited.items() if audited >= rate]
        return max([score_beyond_chance(rate, self._store.space.width, self._store.space.blocks), *at_looser_rates])

    def for_search(self, rate: float, header: Header, renew: bool = False) -> Threshold:
        find = self._measurements.renew if renew else self._measurements.current
        found = find(f"{FALSE_ALARMS}={rate!r}", header, partial(self._measure_searches, rate, header.people))
        if not is_rough(rate, found.trials):
            return Threshold(found.value, measured=True)
        return self._too_small(FALSE_ALARMS, rate, found, rate / max(header.people, 1), "people")

    def for_person(self, rate: float, header: Header, person: Person) -> Threshold:
        found = self._measurements.current(f"{FMR}={rate!r}", header, partial(self._measure_pairs, rate))
        if not is_rough(rate, found.trials):
            return Threshold(found.value, measured=True)
        strict_enough = [threshold for audited, threshold in self._audited.items() if audited <= rate]
        if strict_enough:
            # A template's score is at most this multiple of the mean score of its photos.
            return Threshold(min(min(strict_enough) * person.photos / person.weight, 1.0), measured=True)
        return self._too_small(FMR, rate, found, rate, "pairs of people")

    def _too_small(self, kind: str, rate: float, found: Measurement, rate_per_pair: float, trials: str) -> Threshold:
        is_guess = false_matches_allowed(rate, found.trials + 1) == 0
        outcome = "The real rate may be twice that."
        if is_guess:
            outcome = "The threshold is a guess, and nothing shows that it keeps the rate."
        remedy = ", or export the funnel again after `dvpf audit --attach`" if kind == FMR else ""
        warn(
            f"The gallery is too small for {kind}={rate:g}, which takes {trials_needed(rate):,} {trials} to calibrate. "
            f"{outcome} Enrol more people or ask for a higher rate{remedy}."
        )
        return Threshold(max(found.value, self._guess(rate_per_pair)) if is_guess else found.value, measured=False)
