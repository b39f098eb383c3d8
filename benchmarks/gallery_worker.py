"""The steps of gallery_service.py that run in a new process, on this release or on an earlier one."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dvpf_gallery import Gallery

CHUNK_ROWS = 10_000
warnings.filterwarnings("ignore", "Duplicate enrolments")  # LFW has a few


def timed(work: Callable[[], object]) -> dict:
    wall, processor = time.perf_counter(), time.process_time()
    work()
    return {"seconds": time.perf_counter() - wall, "processor": time.process_time() - processor}


def fill(store: str, funnel: str, rows: str, people: int, released: bool) -> dict:
    x = np.load(rows, mmap_mode="r")[:people]
    names = [f"person {number}" for number in range(people)]
    gallery = Gallery(store, funnel)
    chunks = (x[at : at + CHUNK_ROWS] for at in range(0, people, CHUNK_ROWS))
    return timed(lambda: gallery.enrol_many(names, chunks, released=released))


def search(store: str, funnel: str, probes: str) -> dict:
    """The first search loads the templates and calibrates."""
    x = np.load(probes)
    gallery = Gallery(store, funnel)
    times = timed(lambda: gallery.identify(x[0]))
    found = gallery.identify(x)
    return {
        **times,
        "people": [[hit.identity for hit in hits] for hits in found],
        "scores": [[hit.score for hit in hits] for hits in found],
        "threshold": found[0][0].threshold,
    }


def run(step: str, arguments: list, output: str) -> None:
    steps: dict[str, Callable[..., dict]] = {"fill": fill, "search": search}
    Path(output).write_text(json.dumps(steps[step](*arguments)))
