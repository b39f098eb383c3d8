"""Kaldi's archives of vectors, and its maps such as utt2spk."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.data.importers.arrays import AS_GIVEN, vector_table, with_columns
from dvpf.data.importers.arrow import from_arrow
from dvpf.data.importers.text import first_lines, read_fields, read_text
from dvpf.data.names import Choice
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_OPENS_ENTRY = re.compile(r'[^\s,;"|\[]+ +\[\s*([-+\d.eE]+[\s,]+[-+\d.]|$)')
_ENTRY = re.compile(r"\s*(?:#.*\n\s*)*(\S+)[ \t]+(\[[^\[\]]*\])")
# A key, and then a vector of floats or doubles with its length, or a matrix of one row.
_BINARY_ENTRY = re.compile(rb"(\S+) \0B([FD])(?:V |M \x04\x01\0\0\0)\x04(....)", re.DOTALL)
_MOST_HEAD_BYTES = 4096
_MAP = re.compile(r"(utt|spk)2([a-z]+)")
_MAP_COLUMNS = {"utt": "file", "spk": "identity"}


def is_text_archive(path: Path) -> bool:
    return any(_OPENS_ENTRY.match(line) for line in first_lines(path))


def _read_text_archive(path: Path) -> Table:
    text = read_text(path).rstrip()
    keys = []
    vectors = []
    lines = []
    line = 1
    position = 0
    while position < len(text):
        entry = _ENTRY.match(text, position)
        start = entry.start(1) if entry else len(text) - len(text[position:].lstrip())
        line += text.count("\n", position, start)
        if entry is None:
            raise DvpfError(f"{path}, line {line}: write each entry as 'utterance [ 0.1 0.2 ]'. It may be cut short.")
        if "\n" in entry[2][1:-1].strip():
            raise DvpfError(f"{path}, line {line}: {entry[1]!r} is a matrix, as of frames. Give one vector for each.")
        keys.append(entry[1])
        vectors.append(entry[2])
        lines.append(line)
        line += entry[2].count("\n")
        position = entry.end()
    return from_arrow(str(path), pa.table({"file": keys, "embedding": vectors}), Choice(), lines)


def _read_binary_archive(path: Path) -> Table:
    """Stream a binary archive. The usual library, kaldiio, would load pickles from it."""
    keys = []
    offsets = []
    layouts = set()
    size = path.stat().st_size
    with path.open("rb") as file:
        while (start := file.tell()) < size:
            entry = _BINARY_ENTRY.match(file.read(_MOST_HEAD_BYTES))
            if entry:
                dtype = np.dtype("<f4" if entry[2] == b"F" else "<f8")
                width = int.from_bytes(entry[3], "little")
                layouts.add((dtype, width))
                keys.append(entry[1].decode(errors="replace"))
                offsets.append(start + entry.end())
                file.seek(offsets[-1] + width * dtype.itemsize)
            if entry is None or len(layouts) > 1 or file.tell() > size:
                raise DvpfError(
                    f"{path}: the entry at byte {start:,} is cut short, or is not a vector like those before it. "
                    "Give one uncompressed vector for each utterance, as copy-vector writes them."
                )

    def read(rows: slice) -> np.ndarray:
        with path.open("rb") as file:
            return np.stack([np.fromfile(file, dtype, width, offset=at - file.tell()) for at in offsets[rows]])

    return with_columns(vector_table(str(path), (len(keys), width), read, AS_GIVEN), {"file": keys})


def read_archive(path: Path, _: Choice) -> Table:
    with path.open("rb") as file:
        is_binary = re.match(rb"\S+ \0B", file.read(_MOST_HEAD_BYTES))
    return _read_binary_archive(path) if is_binary else _read_text_archive(path)


def is_map(path: Path) -> bool:
    return _MAP.search(path.name.lower()) is not None


def read_map(path: Path) -> Table:
    """Read a map, whose name says what it maps: `spk2gender` gives the columns `identity` and `gender`."""
    key, value = _MAP.findall(path.name.lower())[0]
    pairs = []
    lines = []
    for line, fields in read_fields(path):
        if len(fields) < 2 or (len(fields) > 2 and value != "utt"):
            raise DvpfError(f"{path}, line {line}: write each line as '{key} {value}', with no other spaces.")
        pairs += [(fields[0], field) for field in fields[1:]]
        lines += [line] * (len(fields) - 1)
    columns = {_MAP_COLUMNS.get(name, name): [pair[n] for pair in pairs] for n, name in enumerate((key, value))}
    return from_arrow(str(path), pa.table(columns), Choice(label_name=value), lines)


def read_maps_in(folder: Path) -> list[Table]:
    """Read the maps of a Kaldi data folder, in the order in which they can be joined."""
    if not (maps := [read_map(folder / name) for name in ("utt2spk", "spk2gender") if (folder / name).is_file()]):
        raise DvpfError(f"{folder} is a folder, and has no utt2spk or spk2gender. Give the label file itself.")
    return maps
