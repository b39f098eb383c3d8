"""Numbers that are found on a gallery, stored with it, and found again once it has changed enough."""

import threading
from collections.abc import Callable

from dvpf_gallery.errors import StoreError, warn
from dvpf_gallery.stores.base import Header, Measurement, Store

_MOST_STORED = 64

Measure = Callable[[], tuple[float, int]]  # the value, and the trials that it rests on


class Measurements:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()  # threads that need the same number wait for one of them to find it
        self._found_here: dict[tuple[str, str], Measurement] = {}

    def current(self, name: str, header: Header, measure: Measure) -> Measurement:
        stored = header.measurements.get(name)
        if stored and header.still_holds(stored):
            return stored
        with self._lock:
            found = self._found_here.get((header.serial, name))
            if found and self._store.header().still_holds(found):
                return found
            return self.renew(name, header, measure)

    def renew(self, name: str, header: Header, measure: Measure) -> Measurement:
        measurement = Measurement(*measure(), header.people, header.changes)
        self._found_here[header.serial, name] = measurement
        try:
            with self._store.transaction(write=True) as records:
                if records.header.serial == header.serial:
                    others = [entry for entry in records.header.measurements.items() if entry[0] != name]
                    records.header.measurements = dict([*others, (name, measurement)][-_MOST_STORED:])
        except StoreError as error:  # a full disk or a read-only copy must not stop recognition
            warn(f"The calibration for {name} is kept in this process only. {error}")
        return measurement
