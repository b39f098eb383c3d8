"""Record which backbone and funnel made a file of vectors."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.atomic import read_json
from dvpf.errors import warn

FORMAT_VERSION = 1
METADATA_KEY = "dvpf"


def sidecar(path: Path) -> Path:
    """Where the stamp lies for a format that has no room for one."""
    return path / "dvpf.json" if path.is_dir() else path.with_name(path.name + ".dvpf.json")


def file_digest(path: Path, most: int | None = None) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256") if most is None else hashlib.sha256(file.read(most))
    return digest.hexdigest()[:16]


def _outline(path: Path) -> str:
    return "" if path.is_dir() else f"{path.stat().st_size}-{file_digest(path, 2**16)}"


def encode_stamp(stamp: dict[str, Any], describes: Path | None = None) -> str:
    return json.dumps(
        {"format_version": FORMAT_VERSION, **stamp, **({"file": _outline(describes)} if describes else {})}
    )


def read_sidecar(path: Path) -> dict[str, Any]:
    if not sidecar(path).exists():
        return {}
    stamp = read_json(sidecar(path), FORMAT_VERSION)
    if stamp.pop("file", "") != _outline(path):
        warn(f"{path} has changed since {sidecar(path).name} was written, so its origin is unknown.")
        return {}
    return stamp


def row_fingerprints(x: np.ndarray) -> np.ndarray:
    """One 64-bit number per row, to tell later whether a funnel has seen that row."""
    flat = x.reshape(len(x), -1)
    if flat.dtype != np.uint8:
        flat = flat + np.float32(0)  # -0.0 and 0.0 are the same number
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in flat)
    return np.frombuffer(b"".join(digests), dtype="<u8")
