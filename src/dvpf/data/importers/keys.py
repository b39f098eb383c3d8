"""What the names in a file stand for: files, people or coordinates."""

import re
from collections.abc import Sequence

from dvpf.data.importers.choice import column_key
from dvpf.data.importers.images import is_image_name

AUDIO_SUFFIXES = (".wav", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".sph")
_COORDINATE = re.compile(r"([cdefvxz]|dim|col|column|pc|emb\w*|feat\w*|vec\w*|descriptor|encoding)_?\d+")


def is_file_name(cell: object) -> bool:
    """Of a photo or a recording."""
    return is_image_name(cell) or (isinstance(cell, str) and cell.strip().lower().endswith(AUDIO_SUFFIXES))


def key_column_name(first_key: str) -> str:
    """The column for names that each stand before their vectors."""
    return "file" if is_file_name(first_key) else "identity"


def numbers_coordinates(names: Sequence[str]) -> bool:
    """Whether most are named like `e0` or `dim_12`."""
    return sum(_COORDINATE.fullmatch(column_key(name)) is not None for name in names) > len(names) / 2
