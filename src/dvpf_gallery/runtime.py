"""ONNX Runtime and threads, used so that nothing is sent anywhere and a forked child still works."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from dvpf_gallery.forks import holding_forks_back

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read as the runtime loads, whoever loads it

THREADS = min(os.cpu_count() or 1, 8)

T = TypeVar("T")
U = TypeVar("U")


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime without the telemetry that its official builds send by default."""
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
        onnxruntime.disable_telemetry_events()  # in case it was loaded before this package
    return onnxruntime


@holding_forks_back()
def open_session(graph: Path | bytes) -> Any:
    onnxruntime = import_onnxruntime()  # here, because listing and deleting need none
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a forked child would wait for ever for the runtime's own threads
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def in_threads(work: Callable[[T], U], parts: Sequence[T]) -> list[U]:
    """Do the work on each part. The threads end with the call, so that a fork inherits none."""
    if len(parts) < 2 or not threading.main_thread().is_alive():  # once that has ended, no pool takes work
        return list(map(work, parts))
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, parts))
