"""Numbers that are found on a gallery, stored with it, and found again once it has changed enough."""

import threading
from collections.abc import Callable

from dvpf_gallery.errors import StoreError, warn
from dvpf_gallery.evidence import Evidence, Finding
from dvpf_gallery.forks import PerProcess
from dvpf_gallery.stores.base import Store
from dvpf_gallery.stores.header import Header, Measurement

_BRIEF_WAIT_SECONDS = 0.25  # a request does not wait for someone else's import only to store a number

Measure = Callable[[], Finding]


class Measurements:
    def __init__(self, store: Store, evidence: Evidence) -> None:
        """`evidence` is the funnel's, which is stored with them."""
        self._store = store
        self._evidence = evidence
        self._locks = PerProcess(threading.Lock)  # only threads that need the same number wait for one another
        self._unstored: dict[tuple[str, str], Measurement] = {}

    def _known(self, name: str, header: Header) -> Measurement | None:
        known = (header.measurements.get(name), self._unstored.get((header.serial, name)))
        return next((one for one in known if one and header.still_holds(one)), None)

    def current(self, name: str, header: Header, measure: Measure) -> Measurement:
        if known := self._known(name, header):
            return known
        with self._locks.get(name):
            if known := self._known(name, self._store.header()):
                return known
            measurement = self._unstored[header.serial, name] = header.stamped(measure())
            if not header.is_outdated:  # a mere request must not upgrade the store, and so shut older programs out
                self._keep(name, header, measurement, _BRIEF_WAIT_SECONDS)
            return measurement

    def renew(self, name: str, header: Header, measure: Measure) -> Measurement:
        measurement = self._unstored[header.serial, name] = header.stamped(measure())
        self._keep(name, header, measurement, None)
        return measurement

    def _keep(self, name: str, header: Header, measurement: Measurement, wait: float | None) -> None:
        try:
            with self._store.transaction(write=True, wait=wait) as records:
                if records.header.serial == header.serial:
                    records.header.keep(name, measurement)
                    records.header.evidence = self._evidence.filled_from(records.header.evidence)
            self._unstored.pop((header.serial, name), None)
        except StoreError as error:  # a full disk or a read-only copy must not stop recognition
            warn(f"The calibration for {name} is kept in this process only. {error}")
