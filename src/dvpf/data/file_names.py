"""Find rows by file name, however the two sides write their paths."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from dvpf.data.importers.choice import caseless
from dvpf.data.importers.images import IMAGE_SUFFIXES
from dvpf.data.importers.keys import AUDIO_SUFFIXES, is_file_name
from dvpf.data.table import Table
from dvpf.errors import DvpfError

FILE_COLUMNS = ("file", "file_name", "filename", "path", "image_id", "photo")

Parts = tuple[str, ...]


def file_column(table: Table) -> str | None:
    """A column with one of the usual names, or else the first that holds names of photos or recordings."""
    named = (table.find(name) for name in FILE_COLUMNS if table.find(name))
    return next(named, None) or next((name for name, c in table.columns.items() if is_file_name(c[0].as_py())), None)


def file_names(table: Table, required: bool = False) -> list[str] | None:
    column = file_column(table) or ("file" if required else None)
    return None if column is None else [str(name) for name in table.column(column).to_pylist()]


def names_like(table: Table, wanted: Sequence[str]) -> list[str]:
    """The table's file names or, where it has none, the column of text that holds most of the wanted names."""
    texts = [name for name, column in table.columns.items() if column.type in (pa.string(), pa.large_string())]
    if file_column(table) or not texts:
        return file_names(table, required=True) or []
    keys = {key for path in map(_path, wanted) for key in (_stem(path), *_utterance_names(path))}
    columns = [[str(name) for name in table.columns[name].to_pylist()] for name in texts]
    return max(columns, key=lambda names: len(keys.intersection(_stem(_path(name)) for name in names)))


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(caseless(name.strip().replace("\\", "/")))


def _stem(path: PurePosixPath) -> Parts:
    """Without a photo's or recording's ending, and with a numbered file as its number, so that 000012.jpg is 12."""
    parts = (path.with_suffix("") if path.suffix in IMAGE_SUFFIXES or path.suffix in AUDIO_SUFFIXES else path).parts
    return (*parts[:-1], parts[-1].lstrip("0") or "0") if parts and parts[-1].isdecimal() else parts


def _utterance_names(path: PurePosixPath) -> list[Parts]:
    """Kaldi's recipes name the recording id1/video/001.wav as id1-video-001."""
    parts = path.with_suffix("").parts if path.suffix in AUDIO_SUFFIXES else ()
    return [("-".join(parts[start:]),) for start in range(len(parts) - 1)]


class _Names:
    def __init__(self, present: Sequence[str]) -> None:
        self._exact: dict[Parts, list[int]] = defaultdict(list)
        self._stems: dict[Parts, list[int]] = defaultdict(list)
        self._tails: dict[Parts, list[int]] = defaultdict(list)
        for position, path in enumerate(map(_path, present)):
            stem = _stem(path)
            self._exact[path.parts].append(position)
            self._stems[stem].append(position)
            for start in range(1, len(stem)):
                self._tails[stem[start:]].append(position)
            for name in _utterance_names(path):
                self._tails[name].append(position)

    def find(self, path: PurePosixPath) -> list[int]:
        """The closest kind of match that there is. One path may be the tail of the other."""
        stem = _stem(path)
        ends = [*_utterance_names(path), *(stem[start:] for start in range(1, len(stem)))]
        shorter = next((self._stems[end] for end in ends if end in self._stems), [])
        return self._exact.get(path.parts) or self._stems.get(stem) or [*self._tails.get(stem, []), *shorter]


def locate(wanted: Iterable[str], present: Sequence[str], source: str) -> np.ndarray:
    """Each wanted name's position in `present`, or -1."""
    names = _Names(present)
    positions = []
    taken: dict[int, PurePosixPath] = {}
    for name in wanted:
        found = names.find(path := _path(name))
        if len(found) > 1:
            raise DvpfError(f"{source} has {len(found)} rows for the file {name!r}. Keep one, or give fuller paths.")
        if found and taken.setdefault(found[0], path) != path:
            raise DvpfError(
                f"{source} has one row, {present[found[0]]!r}, for both {str(taken[found[0]])!r} and {name!r}. "
                "Give it fuller paths, so that each file has its own row."
            )
        positions.append(found[0] if found else -1)
    return np.array(positions, dtype=np.int64)
