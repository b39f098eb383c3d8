"""Rows for `dvpf gallery` from any table, or from photos. No embedding is written to disk on the way."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from dvpf.commands.embed import with_folders_as_people
from dvpf.data.importers.arrow import as_column
from dvpf.data.labels import IDENTITY
from dvpf.data.names import IMAGE_SUFFIXES
from dvpf.data.readers import read_table
from dvpf.data.stamps import BackboneRecord
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn
from dvpf.faces.backbones import embedder_behind
from dvpf.faces.detection import LANDMARKS, Detector, landmarks_of
from dvpf.faces.embedding import Cropper, Embedder, chunks_of, embed_chunk
from dvpf.runtime import track
from dvpf_gallery.files import Rows
from dvpf_gallery.funnel import Funnel

_BATCH_SIZE = 32
_SHOWN_PHOTOS = 5


def _embedder(table: Table, funnel: Funnel, backbone: str | None) -> Embedder:
    if backbone is None or len(funnel.input_shape) != 1:
        raise DvpfError(
            f"{table.name} holds photos. Give the --backbone that the funnel was trained behind, and a --funnel that "
            "was exported without it."
        )
    return embedder_behind(cast(BackboneRecord, funnel.backbone or {}), funnel.input_shape, backbone)


def _embedded(
    photos: Table, embedder: Embedder, finder: Detector | None, width: int, mask: np.ndarray
) -> Iterator[np.ndarray]:
    """Embed the photos that the mask selects, in chunks. One that cannot be used gives a row of NaN."""
    table = photos.select(mask)
    names = table.files() if table.file_column else [f"row {row + 1}" for row in np.flatnonzero(mask)]
    points = landmarks_of(table, None)
    cropper = Cropper(embedder.image_size, embedder.is_for_faces, points, finder, embedder.crop_share)
    skipped, crowded = [], []
    with track("Embedding", len(table)) as advance:
        for start, refs in chunks_of(table):
            part = embed_chunk(embedder, cropper, start, refs, _BATCH_SIZE)
            skipped += [f"{names[row]} ({reason})" for row, reason in enumerate(part.reasons, start) if reason]
            crowded += [names[row] for row in part.rows[part.detections[:, -1] > 1]]
            vectors = np.full((len(refs), width), np.nan, np.float32)
            vectors[part.rows - start] = part.vectors.reshape(-1, width)
            advance(count=len(refs))
            yield vectors
    if len(skipped) == len(photos):
        raise DvpfError(f"No photo could be used: {'; '.join(skipped[:_SHOWN_PHOTOS])}. Give another.")
    if skipped:
        warn(f"{len(skipped):,} of {len(table):,} photos were skipped, such as {'; '.join(skipped[:_SHOWN_PHOTOS])}.")
    if crowded:
        shown = ", ".join(crowded[:_SHOWN_PHOTOS])
        warn(f"The central face was taken from {len(crowded):,} photos that show several, such as {shown}.")


def read_rows(
    source: str,
    funnel: Funnel,
    column: str | None,
    identity: str | None,
    backbone: str | None,
    detector: str | None,
    labels: str | None = None,
    person_folders: bool = False,
    on_demand: bool = False,
) -> Rows:
    """Read the rows. With `on_demand`, photos are left to the result's `embed`."""
    path = Path(source).expanduser()
    identity = identity or IDENTITY
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        table = Table(source, 1, {"file": as_column([source])}, images=lambda: iter([path]))
    else:
        table = read_table(source, column=column, labels=labels, label_name=identity)
        table = with_folders_as_people(table) if person_folders else table
    identities = table.column(identity).to_pylist() if table.find(identity) else None
    files = table.files() if table.file_column else None
    if table.images is None:
        return Rows(table.name, table.chunks(), identities, files, table.stamp)
    embedder = _embedder(table, funnel, backbone)
    finder = embedder.detector(detector, not table.find(LANDMARKS))
    embed = partial(_embedded, table, embedder, finder, funnel.input_shape[0])
    if on_demand:
        return Rows(table.name, (), identities, files, embed=embed)
    vectors = np.concatenate(list(embed(np.ones(len(table), bool))))
    rows = np.flatnonzero(~np.isnan(vectors[:, 0]))
    identities, files = (values and [values[row] for row in rows] for values in (identities, files))
    return Rows(table.name, [vectors[rows]], identities, files)
