"""Rows for `dvpf gallery` from any table, or from photos. No embedding is written to disk on the way."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from dvpf.commands.embed import with_folders_as_people
from dvpf.data.file_names import file_names
from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.images import IMAGE_SUFFIXES
from dvpf.data.labels import IDENTITY
from dvpf.data.readers import read_table
from dvpf.data.stamps import BackboneRecord
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn
from dvpf.faces.backbones import embedder_behind
from dvpf.faces.detection import Detector
from dvpf.faces.embedding import Cropper, chunks_of, embed_chunk
from dvpf.faces.landmarks import landmarks_of
from dvpf.progress import track
from dvpf_gallery.files import Rows
from dvpf_gallery.funnel import Funnel

_BATCH_SIZE = 32
_SHOWN_PHOTOS = 5


@dataclass(frozen=True)
class Reading:
    column: str | None = None
    identity: str | None = None
    labels: str | None = None
    backbone: str | None = None
    detector: str | None = None
    person_folders: bool = False


def _table(source: str, reading: Reading) -> Table:
    path = Path(source).expanduser()
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        return Table(source, 1, {"file": as_column([source])}, images=lambda: iter([path]))
    table = read_table(source, column=reading.column, labels=reading.labels, label_name=reading.identity or IDENTITY)
    return with_folders_as_people(table) if reading.person_folders else table


def _embedded(table: Table, funnel: Funnel, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """The vectors, and the row that each is from."""
    if reading.backbone is None or len(funnel.input_shape) != 1:
        raise DvpfError(
            f"{table.name} holds photos. Give the --backbone that the funnel was trained behind, and a --funnel that "
            "was exported without it."
        )
    embedder = embedder_behind(cast(BackboneRecord, funnel.backbone or {}), funnel.input_shape, reading.backbone)
    detector = None if reading.detector is None else Detector(reading.detector)
    points = landmarks_of(table, None)
    cropper = Cropper(embedder.image_size, embedder.is_for_faces, points, detector, embedder.crop_share)
    parts = []
    with track("Embedding", len(table)) as advance:
        for start, refs in chunks_of(table):
            parts.append(embed_chunk(embedder, cropper, start, refs, _BATCH_SIZE))
            advance(count=len(refs))
    names = file_names(table) or [f"row {row + 1}" for row in range(len(table))]
    reasons = np.concatenate([part.reasons for part in parts])
    skipped = [f"{names[row]} ({reason})" for row, reason in enumerate(reasons) if reason]
    if len(skipped) == len(table):
        raise DvpfError(f"No photo could be used: {'; '.join(skipped[:_SHOWN_PHOTOS])}. Give another.")
    if skipped:
        warn(f"{len(skipped):,} of {len(table):,} photos were skipped, such as {'; '.join(skipped[:_SHOWN_PHOTOS])}.")
    if crowded := [names[row] for part in parts for row in part.rows[part.detections[:, -1] > 1]]:
        shown = ", ".join(crowded[:_SHOWN_PHOTOS])
        warn(f"The central face was taken from {len(crowded):,} photos that show several, such as {shown}.")
    filled = [part for part in parts if len(part.rows)]
    return np.concatenate([part.vectors for part in filled]), np.concatenate([part.rows for part in filled])


def read_rows(source: str, funnel: Funnel, reading: Reading) -> Rows:
    table = _table(source, reading)
    column = table.find(reading.identity or IDENTITY)
    identities = table.column(column).to_pylist() if column else None
    files = file_names(table)
    if table.images is None:
        return Rows(table.name, table.chunks(), identities, files, table.stamp)
    vectors, rows = _embedded(table, funnel, reading)
    identities, files = (values and [values[row] for row in rows] for values in (identities, files))
    return Rows(table.name, [vectors], identities, files)
