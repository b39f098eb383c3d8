"""Make it safe to fork while other threads use a gallery.

A child inherits the locks that other threads hold, but not the threads that would release them. So a fork waits until
no thread is inside SQLite, ONNX Runtime or BLAS, and our own locks are made anew in each process.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

# NumPy imports these on first use. A child that is forked during an import would wait for that module for ever.
import numpy.ma
import numpy.random  # noqa: F401

T = TypeVar("T")


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._inside: set[int] = set()  # threads
        self._forks = 0  # that wait or are under way

    @contextmanager
    def passing(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._inside:
            yield
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._forks)
                self._inside.add(thread)
            yield
        finally:
            with self._changed:
                self._inside.discard(thread)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: self._inside <= {threading.get_ident()})

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_GATE = _Gate()
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(before=_GATE.close, after_in_parent=_GATE.open, after_in_child=_GATE.reset)

holding_forks_back = _GATE.passing


class PerProcess(Generic[T]):
    """One object for each name, which a forked child does not inherit."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[tuple[int, Hashable], T] = {}

    def get(self, name: Hashable = None) -> T:
        key = (os.getpid(), name)
        return self._made[key] if key in self._made else self._made.setdefault(key, self._make())
