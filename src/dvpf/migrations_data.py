"""The format versions of stamps, and what earlier releases recorded of a backbone."""

from collections.abc import Mapping
from typing import Any

from dvpf.errors import DvpfError, warn

STAMP_FORMAT = 2
_PLAIN_STAMP_FORMAT = 1  # of vectors that are not blinded, which every release can read
# Earlier releases took MagFace for ArcFace. They fed it these, and stored no `pixels` in its record.
UNRECORDED_PIXELS: dict[str, Any] = {"range": (-1.0, 1.0), "channel_order": "rgb", "layout": "nchw"}


def check_version(source: object, version: int, newest: int) -> None:
    if version > newest:
        raise DvpfError(f"{source} has format {version}; this dvpf reads up to {newest}. Upgrade dvpf.")


def stored_stamp(stamp: Mapping[str, Any], is_blinded: bool, is_sidecar: bool) -> Any:
    """Return the stamp in the oldest format that can hold it."""
    record = {"format_version": STAMP_FORMAT if is_blinded else _PLAIN_STAMP_FORMAT, **stamp}
    # Releases of format 1 check the version in a sidecar only. A list stops them before they score by cosine.
    return [record] if is_blinded and not is_sidecar else record


def upgrade_stamp(stored: Any, source: object) -> Any:
    """Return today's stamp from a stored one of any format."""
    (record,) = stored if isinstance(stored, list) else [stored]
    check_version(source, int(record.pop("format_version", _PLAIN_STAMP_FORMAT)), STAMP_FORMAT)
    return record


def matches_older_fingerprint(backbone: Mapping[str, Any], older: Mapping[str, Any]) -> bool:
    """Whether `older` is this ONNX model as earlier releases recorded it, without its side files. If so, warn."""
    if is_match := backbone.get("graph_fingerprint") == older["fingerprint"]:
        warn(
            f"An earlier dvpf recorded only the graph of {older['name']}, and not the weights in its side files. "
            "Make sure that the weights are the same."
        )
    return is_match
