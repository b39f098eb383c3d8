"""The binary forms of pgvector's types, each of which begins with its own size."""

import numpy as np

_HEAD_BYTES = 4


def pgvector_numbers(content: bytes) -> np.ndarray | None:
    """Of a `vector` or a `halfvec`: two bytes of width, two of zeros, and big-endian floats."""
    width = int.from_bytes(content[:2])
    number_type = {4 * width: ">f4", 2 * width: ">f2"}.get(len(content) - _HEAD_BYTES)
    if not width or number_type is None or any(content[2:_HEAD_BYTES]):
        return None
    return np.frombuffer(content, number_type, offset=_HEAD_BYTES).astype(np.float32)


def is_sparse_or_bits(content: bytes) -> bool:
    """Whether it is a `sparsevec` or a `bit` string."""
    width, filled, unused = (int.from_bytes(content[start : start + 4]) for start in (0, 4, 8))
    is_sparse = not unused and filled <= width and len(content) == 12 + 8 * filled
    return width > 0 and (is_sparse or len(content) == _HEAD_BYTES + (width + 7) // 8)
