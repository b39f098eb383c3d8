"""What the names in a file stand for: files, people or coordinates."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np

from dvpf.errors import DvpfError

_VECTOR_WORD = r"(embedding|emb|[xid]?vector|vec|descriptor|encoding|feature|feat|value|template|representation)s?"
_SPLIT_WORD = "(train|val|valid|validation|dev|test|attack|gallery|probes?|query|queries)"
AUDIO_SUFFIXES = (".wav", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".sph")
_COORDINATE = re.compile(r"([cdefvxz]|dim|col|column|pc|emb\w*|feat\w*|vec\w*|descriptor|encoding)_?\d+")
_Parts = tuple[str, ...]
FILE_COLUMNS = ("file", "file_name", "filename", "path", "image_id", "photo")
# The endings that mark a name as an image's. A file with another ending is judged by its content.
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".bmp", ".dib"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx", ".tif", ".tiff", ".psd", ".qoi", ".tga"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".pcx"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx", ".tif", ".tiff", ".psd", ".qoi", ".tga"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".pcx"}


def caseless(name: str) -> str:
    """One spelling for any letter case, and for accents that are composed or, as macOS may write them, decomposed."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def column_key(name: str) -> str:
    """Column names match whatever their letter case and spacing."""
    return re.sub(r"[\s_\-]+", "_", caseless(name.strip()))


def _field_path(name: str) -> list[str]:
    return re.split(r"[./]", column_key(name).strip("/"))


def is_same_field(first: str, second: str) -> bool:
    """Whether one is the end of the other's path, as `face` is of `vector.face`."""
    return all(a == b for a, b in zip(reversed(_field_path(first)), reversed(_field_path(second)), strict=False))


def names_vectors(name: str) -> bool:
    """Whether a name has one of the words that tools use for vectors, as `faceDescriptor` has."""
    words = column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return re.search(rf"(^|[._/]){_VECTOR_WORD}($|[._/])", words) is not None


def names_a_split(name: str) -> bool:
    return re.search(rf"(^|[._/]){_SPLIT_WORD}($|[._/])", column_key(name)) is not None


def is_file_name(cell: object) -> bool:
    """Of a photo or a recording."""
    return is_image_name(cell) or (isinstance(cell, str) and cell.strip().lower().endswith(AUDIO_SUFFIXES))


def key_column_name(first_key: str) -> str:
    """The column for names that each stand before their vectors."""
    return "file" if is_file_name(first_key) else "identity"


def numbers_coordinates(names: Sequence[str]) -> bool:
    """Whether most are named like `e0` or `dim_12`."""
    return sum(_COORDINATE.fullmatch(column_key(name)) is not None for name in names) > len(names) / 2


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(caseless(name.strip().replace("\\", "/")))


def _stem(path: PurePosixPath) -> _Parts:
    """Without a photo's or recording's ending, and with a numbered file as its number, so that 000012.jpg is 12."""
    parts = (path.with_suffix("") if path.suffix in IMAGE_SUFFIXES or path.suffix in AUDIO_SUFFIXES else path).parts
    return (*parts[:-1], parts[-1].lstrip("0") or "0") if parts and parts[-1].isdecimal() else parts


def _utterance_names(path: PurePosixPath) -> list[_Parts]:
    """Kaldi's recipes name the recording id1/video/001.wav as id1-video-001."""
    parts = path.with_suffix("").parts if path.suffix in AUDIO_SUFFIXES else ()
    return [("-".join(parts[start:]),) for start in range(len(parts) - 1)]


class _Names:
    def __init__(self, present: Sequence[str]) -> None:
        self._exact: dict[_Parts, list[int]] = defaultdict(list)
        self._stems: dict[_Parts, list[int]] = defaultdict(list)
        self._tails: dict[_Parts, list[int]] = defaultdict(list)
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


def is_image_name(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().endswith(tuple(IMAGE_SUFFIXES))


def names_a_key(name: str) -> bool:
    return column_key(name).split("_")[-1] in ("id", "key", "index")


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which 10 comes after 9."""
    return [(len(part.lstrip("0")), part) if part.isdigit() else (10**6, part) for part in re.findall(r"\d+|\D+", name)]


def best_match(wanted: Sequence[str], lists: Iterable[list[str]]) -> list[str]:
    """Return the list that holds most of the wanted names."""
    keys = {key for path in map(_path, wanted) for key in (_stem(path), *_utterance_names(path))}
    return max(lists, key=lambda names: len(keys.intersection(_stem(_path(name)) for name in names)))
