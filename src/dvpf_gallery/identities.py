"""Identities as the stores keep them: bytes that no collation, encoding or number type can alter.

A key holds an identity exactly as it was first given. Keys with one *spelling* name one person.
"""

import operator
import re
import unicodedata
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from dvpf_gallery.errors import GalleryError

Identity = str | int

_MOST_BYTES = 1000  # PostgreSQL indexes no much longer key
_TEXT = b"s"
_NUMBER = b"i"
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_UNKNOWN = {"-1", "unknown", "null", "n/a", "#n/a", "<na>", "?"}
_PLAINLY_TIDY = re.compile(rb"s(?![-0-9]+\.0)[!-~]+(?: [!-~]+)*")  # ASCII words, and no number with decimals
_WHOLE_NUMBER = re.compile(rb"0|-?[1-9][0-9]*")
_DECIMAL_ZEROS = re.compile(r"^(-?[0-9]+)\.0+$")  # pandas writes 7 as 7.0 once a column has a gap


def _tidy(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    text = " ".join(text.split())
    return _DECIMAL_ZEROS.sub(r"\1", text) if text.endswith("0") else text


def stands_for_unknown(text: str) -> bool:
    """Say whether this is what tools write for a person or a class that is not known. "Nan" is somebody's name."""
    return text.casefold() in _UNKNOWN or text in ("nan", "NaN", "NAN")


def names_nobody(spelling: bytes) -> bool:
    return stands_for_unknown(spelling[1:].decode(errors="surrogatepass"))


def key_of(identity: Any) -> bytes:
    if isinstance(identity, UUID):
        identity = str(identity)
    key = None
    if isinstance(identity, str) and identity.strip():
        key = _TEXT + identity.encode(errors="surrogatepass")
    elif not isinstance(identity, bool):
        try:  # noqa: SIM105, since `suppress` would take longer than all the rest
            key = _NUMBER + b"%d" % operator.index(identity)
        except TypeError:
            pass
    if key is None:
        raise GalleryError(f"{identity!r:.60} cannot name a person. Give a whole number, or text that is not blank.")
    if len(key[1:]) > _MOST_BYTES:
        raise GalleryError(f"The identity {identity!r:.60}... is too long. Keep it within {_MOST_BYTES:,} bytes.")
    return key


def _class_names(column: Any) -> list[str] | None:
    feature = getattr(column, "features", None)
    if feature is None and hasattr(column, "source"):  # the column of a streamed data set
        feature = (column.source.features or {}).get(column.column_name)
    return getattr(feature, "names", None)


def keys_of(identities: Iterable[Any]) -> list[bytes]:
    """Return the keys. A `ClassLabel` column gives its names, since its codes mean other people in another file."""
    if isinstance(identities, str | bytes) or not isinstance(identities, Iterable):
        raise GalleryError(f"Give a list of identities, not {identities!r:.60}.")
    if names := _class_names(identities):
        identities = names_of_codes(identities, names)
    return [key_of(identity) for identity in identities]


def names_of_codes(codes: Iterable[int | None], names: list[str]) -> list[str | None]:
    return [names[code] if code is not None and 0 <= code < len(names) else None for code in codes]


def identity_of(key: bytes) -> Identity:
    return int(key[1:]) if key.startswith(_NUMBER) else key[1:].decode(errors="surrogatepass")


def spelling_of(key: bytes) -> bytes:
    """Return a key's spelling: one for 7 and "7", and for names that differ only in spaces or Unicode composition."""
    if _PLAINLY_TIDY.fullmatch(key):
        return key
    if key.startswith(_NUMBER):
        return _TEXT + key[1:]
    return _TEXT + _tidy(key[1:].decode(errors="surrogatepass")).encode(errors="surrogatepass")


def filed_under(key: bytes) -> bytes:
    """Return what a store indexes the key by. For all but untidy text that is the key itself."""
    return key if key.startswith(_NUMBER) else spelling_of(key)


def places_to_look(key: bytes) -> set[bytes]:
    """Return wherever a key of this spelling may be filed. A store of format 1 files each key under itself."""
    spelling = spelling_of(key)
    return {key, spelling, _NUMBER + spelling[1:]} if _WHOLE_NUMBER.fullmatch(spelling, 1) else {key, spelling}
