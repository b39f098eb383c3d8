"""Record which backbone and funnel made a file of vectors."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np

from dvpf.data.atomic import atomic_path, read_json, remove
from dvpf.errors import DvpfError, warn
from dvpf_gallery.evidence import Evidence

FORMAT_VERSION = 2
_PLAIN_VERSION = 1  # of vectors that are not blinded, which every release can read
METADATA_KEY = "dvpf"


class PixelRecord(TypedDict):
    range: tuple[float, float] | None
    channel_order: str | None
    layout: str | None


class BackboneRecord(TypedDict):
    name: str
    fingerprint: str | None  # a plain function, or a backbone that is only named, has none
    graph_fingerprint: NotRequired[str]  # of an ONNX file without its side files: all that earlier releases stored
    architecture: NotRequired[str | None]
    loss: NotRequired[str | None]
    training_set: NotRequired[str | None]
    pixels: NotRequired[PixelRecord]
    mirror: NotRequired[bool]
    keep_length: NotRequired[bool]


class FunnelMark(TypedDict):
    fingerprint: str
    decoded_from: NotRequired[str]  # the funnel's own fingerprint, if the vectors are its decoder's output
    blocks: NotRequired[int]  # only if the vectors are blinded


class Stamp(TypedDict, total=False):
    """As it is stored. It is empty for vectors of unknown origin."""

    dataset: str
    backbone: BackboneRecord
    funnel: FunnelMark
    evidence: dict  # of that funnel, as `Evidence.to_json` gives it, for searching a small gallery


def is_same_backbone(first: BackboneRecord, second: BackboneRecord) -> bool:
    """A backbone without a fingerprint may be any."""
    if len({first.get("fingerprint"), second.get("fingerprint")} - {None}) < 2:
        return True
    for newer, older in ((first, second), (second, first)):
        if newer.get("graph_fingerprint") == older["fingerprint"]:
            warn(
                f"An earlier dvpf recorded only the graph of {older['name']}, and not the weights in its side files. "
                "Make sure that the weights are the same."
            )
            return True
    return False


def blocks_of(stamp: Stamp) -> int:
    """0 unless the stamp says that the vectors are blinded."""
    return stamp["funnel"].get("blocks", 0) if "funnel" in stamp else 0


def sidecar(path: Path) -> Path:
    """Where the stamp lies for a format that has no room for one."""
    return path / "dvpf.json" if path.is_dir() else path.with_name(path.name + ".dvpf.json")


def file_digest(path: Path, most: int | None = None) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256") if most is None else hashlib.sha256(file.read(most))
    return digest.hexdigest()[:16]


def _size_and_start(path: Path) -> str:
    """Enough to notice that a file was replaced, without reading all of it."""
    return "" if path.is_dir() else f"{path.stat().st_size}-{file_digest(path, 2**16)}"


def encode_stamp(stamp: Stamp, describes: Path | None = None) -> str:
    """For the metadata of a file, or for the sidecar of the file that it `describes`."""
    is_blinded = bool(blocks_of(stamp))
    record = {"format_version": FORMAT_VERSION if is_blinded else _PLAIN_VERSION, **stamp}
    if describes:
        return json.dumps({**record, "file": _size_and_start(describes)})
    # Releases of format 1 check the version in a sidecar only. A list stops them before they score by cosine.
    return json.dumps([record] if is_blinded else record)


def decode_stamp(text: str | bytes, source: str | Path) -> Stamp:
    try:
        stored = json.loads(text)
        (record,) = stored if isinstance(stored, list) else [stored]
        version = int(record.pop("format_version", _PLAIN_VERSION))
        blocks = blocks_of(record) if version <= FORMAT_VERSION else 0
        if not isinstance(blocks, int) or blocks < 0:
            raise ValueError(f"it counts {blocks!r} blocks")
        Evidence.from_json(record.get("evidence", {}) if version <= FORMAT_VERSION else {})
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise DvpfError(f"{source}: the record of its origin is damaged ({error}). Make the file again.") from error
    if version > FORMAT_VERSION:
        raise DvpfError(f"{source} has format {version}; this dvpf reads up to {FORMAT_VERSION}. Upgrade dvpf.")
    return cast(Stamp, record)


def _sidecar_record(path: Path) -> dict:
    """While a file is being replaced, its sidecar also holds the next record, under the digest of the next file."""
    record = read_json(sidecar(path), FORMAT_VERSION)
    upcoming = record.pop("next", None)
    return upcoming.get(file_digest(path), record) if isinstance(upcoming, dict) else record


def read_sidecar(path: Path) -> Stamp:
    if not sidecar(path).exists():
        return {}
    record = _sidecar_record(path)
    has_changed = record.pop("file", "") != _size_and_start(path)
    stamp = decode_stamp(json.dumps(record), sidecar(path))
    if not has_changed:
        return stamp
    changed = f"{path} has changed since {sidecar(path).name} was written"
    if blocks_of(stamp):
        raise DvpfError(
            f"{changed}, which says that its vectors are blinded and need their own score. Release them again or, if "
            f"they are other vectors, delete {sidecar(path).name}."
        )
    warn(f"{changed}, so its origin is unknown.")
    return {}


def _write_sidecar(path: Path, text: str) -> None:
    with atomic_path(sidecar(path)) as staged:
        staged.write_text(text, encoding="utf-8")


@contextmanager
def stamped_path(target: Path, stamp: Stamp) -> Iterator[Path]:
    """As `atomic_path`, with a sidecar that is right for the old file or the new one wherever a kill leaves them."""
    with atomic_path(target) as staged:
        yield staged
        text = encode_stamp(stamp, staged)
        if staged.is_dir():
            if stamp:
                _write_sidecar(staged, text)
            return
        if target.is_file():
            record = json.loads(encode_stamp({}, target))
            with suppress(DvpfError):  # the old file has no sidecar, or a damaged one
                record = _sidecar_record(target)
            _write_sidecar(target, json.dumps({**record, "next": {file_digest(staged): json.loads(text)}}))
        elif not target.exists():
            _write_sidecar(target, text)
    if stamp:
        _write_sidecar(target, text)
    else:
        remove(sidecar(target))


def row_fingerprints(x: np.ndarray) -> np.ndarray:
    """One 64-bit number per row, to tell later whether a funnel has seen that row."""
    flat = x.reshape(len(x), -1)
    if flat.dtype != np.uint8:
        flat = flat + np.float32(0)  # -0.0 and 0.0 are the same number
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in flat)
    return np.frombuffer(b"".join(digests), dtype="<u8")
