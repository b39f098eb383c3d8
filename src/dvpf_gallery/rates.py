"""The threshold that keeps an error rate in one gallery, or a refusal where no measurement supports one."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dvpf_gallery.calibration import (
    Calibration,
    calibrate_pairs,
    calibrate_search,
    people_needed_to_search,
    people_needed_to_verify,
    people_to_pair,
    queries_barred,
    searches_wanted,
)
from dvpf_gallery.errors import GalleryError, warn
from dvpf_gallery.evidence import NOTHING_FOUND, Evidence, Finding
from dvpf_gallery.identities import Identity, identity_of
from dvpf_gallery.stores.base import Store
from dvpf_gallery.stores.header import Header
from dvpf_gallery.stores.measurements import Measurements
from dvpf_gallery.stores.person import Person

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
