"""Products of matrices of bytes. NumPy has no fast one, so they are a graph of one node in ONNX Runtime."""

from functools import cache
from typing import Any

import numpy as np

from dvpf_gallery.forks import holding_forks_back
from dvpf_gallery.runtime import open_session

_UINT8, _INT8, _INT32 = 2, 3, 6  # ONNX's numbers for them


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Encode numbered fields as a protocol buffer. Every number and length here fits one byte."""
    return b"".join(
        bytes([number << 3, value]) if isinstance(value, int) else bytes([number << 3 | 2, len(value)]) + value
        for number, value in fields
    )


def _tensor(name: bytes, kind: int) -> bytes:
    return _message((1, name), (2, _message((1, _message((1, kind))))))


@cache
def _session() -> Any:
    """Write the graph by the field numbers of onnx.proto, since a gallery is installed without `onnx`."""
    inputs = {b"a": _UINT8, b"b": _INT8, b"z": _UINT8}
    node = _message(*((1, name) for name in inputs), (2, b"y"), (4, b"MatMulInteger"))
    declared = [(11, _tensor(name, kind)) for name, kind in inputs.items()]
    graph = _message((1, node), (2, b"product"), *declared, (12, _tensor(b"y", _INT32)))
    return open_session(_message((1, 7), (7, graph), (8, _message((2, 13)))))  # format 7, with operator set 13


def integer_product(first: np.ndarray, second: np.ndarray, zero: int) -> np.ndarray:
    """Return `(first - zero) @ second` in int32, for stacks of uint8 and of int8 matrices.

    It is exact while all numbers are within 127 of 0. Beyond that, some processors' sums of two products saturate.
    """
    with holding_forks_back():
        return _session().run(["y"], {"a": first, "b": second, "z": np.array(zero, np.uint8)})[0]
