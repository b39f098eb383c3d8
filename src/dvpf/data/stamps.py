"""Record which backbone and funnel made a file of vectors."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from dvpf.data.atomic import atomic_path, read_json, remove, write_json
from dvpf.errors import DvpfError, refusing, warn
from dvpf.migrations import STAMP_FORMAT, matches_older_fingerprint, stored_stamp, upgrade_stamp
from dvpf_gallery.thresholds import Evidence

METADATA_KEY = "dvpf"
_IN_DESCRIPTION = "dvpf stamp: "


class BackboneRecord(TypedDict):
    name: str
    fingerprint: str | None  # a plain function, or a backbone that is only named, has none
    graph_fingerprint: NotRequired[str]  # of an ONNX file without its side files
    architecture: NotRequired[str | None]
    loss: NotRequired[str | None]
    training_set: NotRequired[str | None]
    pixels: NotRequired[dict[str, Any]]  # the fields of `Pixels`
    mirror: NotRequired[bool]
    keep_length: NotRequired[bool]


class FunnelMark(TypedDict):
    fingerprint: str
    decoded_from: NotRequired[str]  # the funnel's own fingerprint, if the vectors are its decoder's output
    blocks: NotRequired[int]  # only if the vectors are blinded


class Stamp(TypedDict, total=False):
    """What made a file's vectors. It is empty if their origin is unknown."""

    dataset: str
    backbone: BackboneRecord
    funnel: FunnelMark
    evidence: dict  # of that funnel, as `Evidence.to_json` gives it, for searching a small gallery


def is_same_backbone(first: BackboneRecord, second: BackboneRecord) -> bool:
    """Whether the two may be one backbone. One without a fingerprint may be any."""
    if len({first.get("fingerprint"), second.get("fingerprint")} - {None}) < 2:
        return True
    return matches_older_fingerprint(first, second) or matches_older_fingerprint(second, first)


def blocks_of(stamp: Stamp) -> int:
    """Return the number of blocks in which the vectors are blinded, or 0."""
    return stamp["funnel"].get("blocks", 0) if "funnel" in stamp else 0


def sidecar(path: Path) -> Path:
    """Return where the stamp lies for a format that has no room for one."""
    return path / "dvpf.json" if path.is_dir() else path.with_name(path.name + ".dvpf.json")


def file_digest(path: Path, most: int | None = None) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256") if most is None else hashlib.sha256(file.read(most))
    return digest.hexdigest()[:16]


def _size_and_start(path: Path) -> str:
    """Return enough to notice that a file was replaced, without reading all of it."""
    return "" if path.is_dir() else f"{path.stat().st_size}-{file_digest(path, 2**16)}"


def encode_stamp(stamp: Stamp) -> str:
    """Return the stamp as text for a file's own metadata."""
    return json.dumps(stored_stamp(stamp, is_blinded=bool(blocks_of(stamp)), is_sidecar=False))


def decode_stamp(text: str | bytes, source: str | Path) -> Stamp:
    causes = ValueError, TypeError, AttributeError, KeyError
    with refusing(f"{source}: the record of its origin is damaged", "Make the file again.", *causes):
        stamp: Stamp = upgrade_stamp(json.loads(text), source)
        if not isinstance(blocks := blocks_of(stamp), int) or blocks < 0:
            raise ValueError(f"it counts {blocks!r} blocks")
        Evidence.from_json(stamp.get("evidence", {}))
    return stamp


def description_with(text: str, stamp: Stamp) -> str:
    """Return a `Dataset`'s description with its stamp. `datasets` drops other metadata when it maps or saves."""
    return f"{text}\n{_IN_DESCRIPTION}{encode_stamp(stamp)}"


def stamps_in(description: str, source: str) -> list[Stamp]:
    """Return the stamps in a description. Data sets that were concatenated bring one each."""
    return [decode_stamp(text, source) for text in re.findall(f"^{_IN_DESCRIPTION}(.*)", description, re.MULTILINE)]


def _sidecar_record(path: Path) -> dict:
    """Read the record of the file now at `path`. While it is replaced, the sidecar also holds the next file's."""
    record = read_json(sidecar(path), STAMP_FORMAT)
    upcoming = record.pop("next", None)
    return upcoming.get(file_digest(path), record) if isinstance(upcoming, dict) else record


def read_sidecar(path: Path) -> Stamp:
    """Return the stamp that lies beside a file, unless the file has changed since."""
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


def _record_for(path: Path, stamp: Stamp) -> dict:
    return stored_stamp(stamp, is_blinded=bool(blocks_of(stamp)), is_sidecar=True) | {"file": _size_and_start(path)}


@contextmanager
def stamped_path(target: Path, stamp: Stamp) -> Iterator[Path]:
    """Yield a path to write at, as `atomic_path` does, and stamp it. A kill leaves each file with its own stamp."""
    with atomic_path(target) as staged:
        yield staged
        record = _record_for(staged, stamp)
        if staged.is_dir():
            if stamp:
                write_json(sidecar(staged), record)
            return
        if target.is_file():
            old = _record_for(target, {})
            with suppress(DvpfError):  # the old file has no sidecar, or a damaged one
                old = _sidecar_record(target)
            write_json(sidecar(target), {**old, "next": {file_digest(staged): record}})
        elif not target.exists():
            write_json(sidecar(target), record)
    if stamp:
        write_json(sidecar(target), record)
    else:
        remove(sidecar(target))
