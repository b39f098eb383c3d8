"""What a file's first bytes say it is, so that a refusal can name the true cause."""

from pathlib import Path

SQLITE = b"SQLite format 3\0"
HDF5 = b"\x89HDF"


def starts_with(path: Path, *signatures: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(16).startswith(signatures)


def is_pickle(path: Path) -> bool:
    return starts_with(path, *(bytes([0x80, protocol]) for protocol in range(2, 6)))
