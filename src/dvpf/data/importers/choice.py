"""What `--column` chooses: the vectors' name, and endings such as `:float16` that settle an ambiguous file."""

import re
import unicodedata
from dataclasses import dataclass

from dvpf.errors import DvpfError

NUMBER_TYPES = {
    "float16": "<f2",
    "float32": "<f4",
    "float64": "<f8",
    "float32be": ">f4",
    "float64be": ">f8",
    "int8": "i1",
    "uint8": "u1",
}
_ENDINGS = {*NUMBER_TYPES, "rows", "columns", "names", "all", "fractions"}
_VECTOR_WORD = r"(embedding|emb|[xid]?vector|vec|descriptor|encoding|feature|feat|value|template|representation)s?"
_SPLIT_WORD = "(train|val|valid|validation|dev|test|attack|gallery|probes?|query|queries)"
_USUAL_WIDTHS = {128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 2622, 4096}


def caseless(name: str) -> str:
    """One spelling for any letter case, and for accents that are composed or, as macOS may write them, decomposed."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def column_key(name: str) -> str:
    """Column names match whatever their letter case and spacing."""
    return re.sub(r"[\s_\-]+", "_", caseless(name.strip()))


def _parts(name: str) -> list[str]:
    return re.split(r"[./]", column_key(name).strip("/"))


def is_same_field(first: str, second: str) -> bool:
    """Whether one is the end of the other's path, as `face` is of `vector.face`."""
    return all(a == b for a, b in zip(reversed(_parts(first)), reversed(_parts(second)), strict=False))


def names_vectors(name: str) -> bool:
    """Whether a name has one of the words that tools use for vectors, as `faceDescriptor` has."""
    words = column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return re.search(rf"(^|[._/]){_VECTOR_WORD}($|[._/])", words) is not None


def names_a_split(name: str) -> bool:
    return re.search(rf"(^|[._/]){_SPLIT_WORD}($|[._/])", column_key(name)) is not None


def seems_transposed(rows: int, width: int) -> bool:
    return rows in _USUAL_WIDTHS and width not in _USUAL_WIDTHS


def with_every_number(column: str | None) -> str:
    """For vectors in which nothing may be taken for an id or a label."""
    return f"{column or ''}:all"


@dataclass(frozen=True)
class Choice:
    name: str | None = None
    endings: frozenset[str] = frozenset()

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
        return next((kind for name, kind in NUMBER_TYPES.items() if name in self.endings), None)

    @property
    def sets_strays_aside(self) -> bool:
        return "fractions" in self.endings and "all" not in self.endings

    def flag(self, ending: str) -> str:
        """What to type in order to add an ending."""
        return f"--column {':'.join([self.name or '', *sorted(self.endings), ending])}"

    def among(self, names: list[str]) -> list[str]:
        """The names that it may mean: those spelt alike, or else those whose path ends alike."""
        wanted = self.name or "embedding"
        alike = [name for name in names if column_key(name) == column_key(wanted)]
        return alike[:1] or [name for name in names if is_same_field(name, wanted)]
