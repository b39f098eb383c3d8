"""ONNX Runtime without the telemetry that its official builds send by default."""

import os
from types import ModuleType

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read as the runtime loads, whoever loads it


def import_onnxruntime() -> ModuleType:
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
        onnxruntime.disable_telemetry_events()  # in case it was loaded before this package
    return onnxruntime
