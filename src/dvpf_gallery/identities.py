"""Identities as the stores keep them: bytes that no collation, encoding or number type can alter."""

from numbers import Integral

from dvpf_gallery.errors import GalleryError

Identity = str | int

_MOST_BYTES = 1000  # PostgreSQL indexes no much longer key
_TEXT = b"s"
_NUMBER = b"i"


def key_of(identity: object) -> bytes:
    if isinstance(identity, str) and identity.strip():
        key = _TEXT + identity.encode(errors="surrogatepass")
    elif isinstance(identity, Integral) and not isinstance(identity, bool):
        key = _NUMBER + b"%d" % int(identity)
    else:
        raise GalleryError(f"{identity!r:.60} cannot name a person. Give a whole number, or text that is not blank.")
    if len(key[1:]) > _MOST_BYTES:
        raise GalleryError(f"The identity {identity!r:.60}... is too long. Keep it within {_MOST_BYTES:,} bytes.")
    return key


def identity_of(key: bytes) -> Identity:
    return int(key[1:]) if key.startswith(_NUMBER) else key[1:].decode(errors="surrogatepass")
