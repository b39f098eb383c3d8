"""Parsed JSON, without the wrappings that JavaScript and databases put around numbers and bytes."""

import math
from pathlib import Path
from typing import Any

from dvpf.data.importers.packed import is_encoded
from dvpf.data.importers.text import is_number
from dvpf.data.importers.vectors import is_printed_vector
from dvpf.data.limits import MAX_NESTING
from dvpf.errors import DvpfError

JsonObject = dict[str, Any]  # as parsed, before its form is known
_WIDTH_OF_TEXT = 16  # which is not parsed yet: more than a box or landmarks, less than any embedding
_CONTAINERS = {list, dict}


def too_deep(path: Path) -> DvpfError:
    return DvpfError(f"{path} has lists or objects nested more than {MAX_NESTING} deep. Export flatter records.")


def _is_numeric(value: object) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and is_number(value))


def is_typed_array(value: object) -> bool:
    """JavaScript saves a Float32Array as {"0": 0.1, "1": 0.2}, and a NaN in it as null."""
    if not isinstance(value, dict) or len(value) < 2 or "0" not in value:
        return False
    has_numbers = all(cell is None or _is_numeric(cell) for cell in value.values())
    return has_numbers and all(str(n) in value for n in range(len(value)))


def _is_buffer(value: dict[str, object]) -> bool:
    content = value.get("data")
    is_bytes = isinstance(content, list) and all(type(byte) is int and 0 <= byte < 256 for byte in content)
    return value.get("type") == "Buffer" and is_bytes


def _tensor_rows(value: JsonObject) -> list[Any] | None:
    """A tensor is saved as its shape and its numbers in one flat list."""
    shape = value.get("shape", value.get("dims"))
    numbers = value.get("data")
    if not (isinstance(shape, list) and isinstance(numbers, list) and vector_width(numbers)):
        return None
    if not all(type(size) is int and size > 0 for size in shape) or math.prod(shape) != len(numbers):
        return None
    width = next((size for size in reversed(shape) if size > 1), 1)
    return [numbers[start : start + width] for start in range(0, len(numbers), width)]


def unwrapped(value: Any, path: Path, depth: int = 0) -> Any:
    """With typed arrays as lists, Node's buffers as bytes, and MongoDB's {"$oid": "…"} as the value inside."""
    if type(value) not in _CONTAINERS:
        return value
    if depth >= MAX_NESTING:
        raise too_deep(path)
    if isinstance(value, list):
        is_flat = _CONTAINERS.isdisjoint(map(type, value))
        return value if is_flat else [unwrapped(item, path, depth + 1) for item in value]
    if is_typed_array(value):
        return [value[str(n)] for n in range(len(value))]
    if _is_buffer(value):
        return bytes(value["data"])
    inner = {key: unwrapped(item, path, depth + 1) for key, item in value.items()}
    if rows := _tensor_rows(inner):
        return {**{key: item for key, item in inner.items() if key not in ("shape", "dims")}, "data": rows}
    return next(iter(inner.values())) if len(inner) == 1 and next(iter(inner)).startswith("$") else inner


def vector_width(value: object) -> int:
    """0 for anything but one vector."""
    if isinstance(value, list):
        return len(value) if _is_numeric(first_filled(value)) else 0
    is_text = isinstance(value, str) and (is_printed_vector(value) or (len(value) >= 64 and is_encoded(value)))
    return _WIDTH_OF_TEXT if is_text or isinstance(value, bytes) else 0


def first_filled(values: list[Any]) -> Any:
    return next((value for value in values if value not in (None, [], {})), None)
