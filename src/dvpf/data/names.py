"""Match the names of columns and files however they are spelt, and read what `--column` chooses."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from dvpf.errors import DvpfError

FILE_COLUMNS = ("file", "file_name", "filename", "path", "image_id", "photo")
# The endings that mark a name as an image's. A file with another ending is judged by its content.
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".bmp", ".dib"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx", ".tif", ".tiff", ".psd", ".qoi", ".tga"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".pcx"}
_AUDIO_SUFFIXES = (".wav", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".sph")
_MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *_AUDIO_SUFFIXES)
_VECTOR_WORD = r"(embedding|emb|[xid]?vector|vec|descriptor|encoding|feature|feat|value|template|representation)s?"
_SPLIT_WORD = "(train|val|valid|validation|dev|test|attack|gallery|probes?|query|queries)"
_COORDINATE = re.compile(r"([cdefvxz]|dim|col|column|pc|emb\w*|feat\w*|vec\w*|descriptor|encoding)_?\d+")

_PathParts = tuple[str, ...]
_NUMBER_TYPES = {
    "float16": "<f2",
    "float32": "<f4",
    "float64": "<f8",
    "float32be": ">f4",
    "float64be": ">f8",
    "int8": "i1",
    "uint8": "u1",
}
_ENDINGS = {*_NUMBER_TYPES, "rows", "columns", "names", "all", "fractions"}


def caseless(name: str) -> str:
    """Return one spelling for any letter case, and for accents that are composed or, as on macOS, decomposed."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def column_key(name: str) -> str:
    """Return the spelling by which column names match, whatever their letter case and spacing."""
    return re.sub(r"[\s_\-]+", "_", caseless(name.strip()))


def natural_order(name: str) -> list[tuple[int, str]]:
    """Return a sort key under which 10 comes after 9."""
    return [(len(part.lstrip("0")), part) if part.isdigit() else (10**6, part) for part in re.findall(r"\d+|\D+", name)]


def is_same_field(first: str, second: str) -> bool:
    """Whether one is the end of the other's path, as `face` is of `vector.face`."""
    paths = (reversed(re.split(r"[./]", column_key(name).strip("/"))) for name in (first, second))
    return all(one == other for one, other in zip(*paths, strict=False))


def names_vectors(name: str) -> bool:
    """Whether a name has one of the words that tools use for vectors, as `faceDescriptor` has."""
    words = column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return re.search(rf"(^|[._/]){_VECTOR_WORD}($|[._/])", words) is not None


def names_a_split(name: str) -> bool:
    return re.search(rf"(^|[._/]){_SPLIT_WORD}($|[._/])", column_key(name)) is not None


def names_a_key(name: str) -> bool:
    return column_key(name).split("_")[-1] in ("id", "key", "index")


def are_coordinate_names(names: Sequence[str]) -> bool:
    """Whether most are like `e0` or `dim_12`."""
    return sum(_COORDINATE.fullmatch(column_key(name)) is not None for name in names) > len(names) / 2


def is_file_name(cell: object) -> bool:
    """Whether the cell names a photo or a recording."""
    return isinstance(cell, str) and cell.strip().lower().endswith(_MEDIA_SUFFIXES)


def key_column_name(first_key: str) -> str:
    """Return the column for names that each stand before their vectors."""
    return "file" if is_file_name(first_key) else "identity"


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(caseless(name.strip().replace("\\", "/")))


def _stem(path: PurePosixPath) -> _PathParts:
    """Drop a photo's or recording's ending and a numbered file's zeros, so that 000012.jpg is 12."""
    parts = (path.with_suffix("") if path.suffix in _MEDIA_SUFFIXES else path).parts
    return (*parts[:-1], parts[-1].lstrip("0") or "0") if parts and parts[-1].isdecimal() else parts


def _utterance_names(path: PurePosixPath) -> list[_PathParts]:
    """Return the names that Kaldi's recipes give a recording: id1-video-001 for id1/video/001.wav."""
    parts = path.with_suffix("").parts if path.suffix in _AUDIO_SUFFIXES else ()
    return [("-".join(parts[start:]),) for start in range(len(parts) - 1)]


def _short_forms(path: PurePosixPath) -> list[_PathParts]:
    """Return the other names that the file may go by: its utterance's, and the tails of its path."""
    stem = _stem(path)
    return [*_utterance_names(path), *(stem[start:] for start in range(1, len(stem)))]


def locate(wanted: Iterable[str], present: Sequence[str], source: str) -> np.ndarray:
    """Return each wanted file's position in `present`, or -1. The closest kind of match that there is counts."""
    by_path: dict[_PathParts, list[int]] = defaultdict(list)
    by_stem: dict[_PathParts, list[int]] = defaultdict(list)
    by_short_form: dict[_PathParts, list[int]] = defaultdict(list)
    for position, path in enumerate(map(_path, present)):
        by_path[path.parts].append(position)
        by_stem[_stem(path)].append(position)
        for form in _short_forms(path):
            by_short_form[form].append(position)

    positions = []
    taken: dict[int, PurePosixPath] = {}
    for name in wanted:
        path = _path(name)
        if not (found := by_path.get(path.parts) or by_stem.get(_stem(path))):
            shorter = next((by_stem[form] for form in _short_forms(path) if form in by_stem), [])
            found = [*by_short_form.get(_stem(path), []), *shorter]
        if len(found) > 1:
            raise DvpfError(f"{source} has {len(found)} rows for the file {name!r}. Keep one, or give fuller paths.")
        if found and taken.setdefault(found[0], path) != path:
            raise DvpfError(
                f"{source} has one row, {present[found[0]]!r}, for both {str(taken[found[0]])!r} and {name!r}. "
                "Give it fuller paths, so that each file has its own row."
            )
        positions.append(found[0] if found else -1)
    return np.array(positions, dtype=np.int64)


def best_match(wanted: Sequence[str], lists: Iterable[list[str]]) -> list[str]:
    """Return the list that holds most of the wanted names."""
    keys = {key for path in map(_path, wanted) for key in (_stem(path), *_utterance_names(path))}
    return max(lists, key=lambda names: len(keys.intersection(_stem(_path(name)) for name in names)))


@dataclass(frozen=True)
class Choice:
    """What to read from a source: the vectors that `--column` names, or labels alone."""

    name: str | None = None
    endings: frozenset[str] = frozenset()  # such as :float16, which settle an ambiguous file
    label_name: str | None = None  # set if labels alone are wanted; a lone unnamed column takes it
    expected_rows: int | None = None  # of labels; it tells a lone number at the top from the header that pandas writes

    @classmethod
    def of(cls, column: str | None) -> "Choice":
        parts = (column or "").split(":")
        endings = set()
        while len(parts) > 1 and parts[-1] in _ENDINGS:
            endings.add(parts.pop())
        if len(parts) > 1 and not parts[0]:
            raise DvpfError(f"--column has no ending ':{parts[-1]}'. Use one of :{', :'.join(sorted(_ENDINGS))}.")
        return cls(":".join(parts) or None, frozenset(endings))

    @property
    def number_type(self) -> str | None:
        return next((kind for name, kind in _NUMBER_TYPES.items() if name in self.endings), None)

    @property
    def sets_ids_aside(self) -> bool:
        return "fractions" in self.endings and "all" not in self.endings

    def keeping_all(self) -> "Choice":
        """Return this choice for vectors in which nothing may be taken for an id or a label."""
        return replace(self, endings=self.endings | {"all"})

    def flag(self, ending: str) -> str:
        """Return what to type in order to add an ending."""
        return f"--column {':'.join([self.name or '', *sorted(self.endings), ending])}"

    def among(self, names: list[str]) -> list[str]:
        """Return the names that it may mean: one spelt alike, or else those whose path ends alike."""
        wanted = self.name or "embedding"
        alike = [name for name in names if column_key(name) == column_key(wanted)]
        return alike[:1] or [name for name in names if is_same_field(name, wanted)]
