"""`dvpf embed`"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from dvpf.data.atomic import atomic_path, remove
from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.images import LeftOut, content_of, count_by_reason, readable_formats
from dvpf.data.joins import join_labels
from dvpf.data.labels import FACE_COLUMNS, IDENTITY
from dvpf.data.outputs import Parts, output_file
from dvpf.data.readers import Data, read_labels, read_table
from dvpf.data.stamps import Stamp, file_digest
from dvpf.data.table import Table
from dvpf.data.writers import Vectors, check_format, write_list, write_vectors
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.faces.backbones import BackboneLike, load_embedder
from dvpf.faces.detection import LANDMARKS, landmarks_of
from dvpf.faces.embedding import Cropper, Embedder, Pixels, chunks_of, embed_chunk
from dvpf.runtime import process_state, track

_LABELS = ".labels.csv"
_SKIPPED = ".skipped.csv"


def with_folders_as_people(table: Table) -> Table:
    """Return the table with each photo's folder as its identity, and no longer as its label."""
    folders = [PurePosixPath(name.replace("\\", "/")).parent.as_posix() for name in table.files()]
    if "." in folders:
        where = table.place(folders.index("."))
        raise DvpfError(f"{where} is not in a person's folder. Move it, or drop --person-folders.")
    columns = {name: column for name, column in table.columns.items() if name != "label" or table.joins}
    return replace(table, columns={**columns, IDENTITY: as_column(folders)})


def _may_show_faces(table: Table) -> bool:
    if (name := table.stamp.get("dataset")) is None:
        return True
    from dvpf.builders import BUILDERS  # `datasets` is slow to import

    return name not in BUILDERS or BUILDERS[name].shows_faces


def _job(embedder: Embedder, cropper: Cropper) -> str:
    """Hash all that shapes the vectors. A function has no fingerprint, so its answer to one image stands in."""
    probe = np.random.default_rng(0).integers(256, size=(1, 3, *embedder.image_size), dtype=np.uint8)
    digest = hashlib.sha256(b"" if embedder.record["fingerprint"] else embedder.forward(probe).tobytes())
    detector = cropper.detector and file_digest(cropper.detector.path)
    digest.update(json.dumps([embedder.record, cropper.faces, detector]).encode())
    digest.update(b"" if cropper.landmarks is None else cropper.landmarks.tobytes())
    digest.update(" ".join([*sorted(readable_formats()), *FACE_COLUMNS]).encode())  # an extra may be installed since
    return digest.hexdigest()[:16]


def _embed_parts(table: Table, embedder: Embedder, cropper: Cropper, batch_size: int, parts: Parts) -> list[str]:
    """Embed this rank's chunks, unless an interrupted run left them. Return the keys of all the chunks."""
    ranks = process_state()
    keys = []
    with parts.resumable(), track("Embedding", len(table)) as advance:
        for number, (start, refs) in enumerate(chunks_of(table)):
            # Named by content, so that an image changed since the interruption is embedded anew.
            digest = hashlib.sha256(b"".join(hashlib.sha256(content_of(ref)).digest() for ref in refs))
            keys.append(f"{number}-{digest.hexdigest()[:16]}")
            if number % ranks.num_processes == ranks.process_index and not parts.has(keys[-1]):
                parts.save(keys[-1], **vars(embed_chunk(embedder, cropper, start, refs, batch_size)))
            advance(count=len(refs))
    return keys


def _face_columns(rows: np.ndarray, detections: np.ndarray, faces: str) -> dict[str, pa.ChunkedArray]:
    found = dict(zip(FACE_COLUMNS, detections.T.astype(float).round(3), strict=True))
    if crowded := len(np.unique(rows[found["face_count"] > 1])):
        outcome = f"The {faces} one was taken; --faces chooses otherwise."
        if faces == "all":
            outcome = "Each has a row, and each of those rows carries the photo's labels."
        warn(f"{crowded:,} photos show several faces, as the column face_count says. {outcome}")
    if turned := len(np.unique(rows[found["photo_turn"] > 0])):
        warn(f"{turned:,} photos were stored rotated, and were turned upright as the column photo_turn says.")
    columns = {name: as_column(values) for name, values in found.items()}
    return columns | {name: columns[name].cast(pa.int64()) for name in ("photo_turn", "face_count")}


def _list_unused(listed: Path, table: Table, reasons: np.ndarray) -> list[dict[str, Any]]:
    """List the images that gave no vector and then the folder's other files. Return the images, counted from 1."""
    names = table.files() if table.file_column else [""] * len(table)
    skipped = [(row + 1, names[row], reason) for row, reason in enumerate(reasons) if reason]
    header = ["row", "file", "reason"]
    if skipped or table.left_out:
        write_list(listed, header, [*skipped, *((None, one.file, one.reason) for one in table.left_out)])
    else:
        remove(listed)
    if skipped:
        counts = count_by_reason(LeftOut(file or f"row {row}", reason) for row, file, reason in skipped)
        warn(f"{len(skipped):,} of {len(table):,} images were skipped, and {listed} lists them: {counts}.")
    return [dict(zip(header, line, strict=True)) for line in skipped]


def _write(target: Path, table: Table, cropper: Cropper, parts: Parts, keys: list[str], stamp: Stamp) -> dict[str, Any]:
    reasons = np.concatenate([parts.load(key, "reasons").astype(object) for key in keys])
    rows, detections = (np.concatenate([parts.load(key, name) for key in keys]) for name in ("rows", "detections"))
    if not len(rows):
        remedy = "Check the images and landmarks."
        raise DvpfError(f"No image in {table.name} could be used; the first: {reasons[0]}. {remedy}")
    columns = {name: column.take(rows) for name, column in table.columns.items() if name != LANDMARKS}
    if cropper.detector is not None:
        columns |= _face_columns(rows, detections, cropper.faces)
    skipped = _list_unused(target.with_name(target.name + _SKIPPED), table, reasons)
    filled = [key for key in keys if len(parts.load(key, "rows"))]
    width = parts.load(filled[0], "vectors").shape[1]
    chunks = (parts.load(key, "vectors") for key in filled)
    with ExitStack() as afterwards:  # so that a failed write leaves the old labels with the old vectors
        # A .npy cannot hold columns, and without them the skipped rows would shift the labels.
        if target.suffix.lower() == ".npy" and columns:
            staged = afterwards.enter_context(atomic_path(target.with_name(target.name + _LABELS)))
            write_list(staged, list(columns), zip(*(column.to_pylist() for column in columns.values()), strict=True))
            columns = {}
        write_vectors(target, Vectors(chunks, (len(rows), width), columns, stamp))
    return {"rows": len(rows), "width": width, "skipped": skipped, "left_out": list(map(asdict, table.left_out))}


@explaining_memory
def embed(
    data: Data,
    output: str | os.PathLike[str],
    *,
    backbone: BackboneLike,
    landmarks: str | os.PathLike[str] | None = None,
    detector: str | None = None,
    labels: Data = None,
    column: str | None = None,
    batch_size: int = 32,
    overwrite: bool = False,
    faces: str = "central",
    person_folders: bool = False,
    mirror: bool = False,
    keep_length: bool = False,
    pixel_range: str | Sequence[float] | None = None,
    channel_order: str | None = None,
    layout: str | None = None,
) -> dict[str, Any]:
    """Write each usable image's vector, with its columns. Repeated after an interruption, it goes on.

    Args:
        data: An image folder, or a table with images.
        output: The file to write. Its ending sets the format.
        backbone: "sface", a face checkpoint, an .onnx face model, a timm name, or a function from a batch of
            112x112 crops to their vectors.
        landmarks: A file with five landmarks for each image.
        detector: "yunet", or the path of its ONNX file, to find landmarks with. "sface" needs no such argument.
        labels: Labels for data that has none: a file, a table or an array.
        column: The column that holds X, if it is not "embedding" or "image".
        batch_size: Images per forward pass.
        overwrite: Replace an earlier output.
        faces: For a photo of several faces: the "central" one, the "largest", "all", or "skip" the photo.
        person_folders: Write each photo's folder as its `identity`.
        mirror: Average each face's vector with its mirror image's.
        keep_length: Do not scale a face model's vectors to length 1.
        pixel_range: The values of black and white that the backbone takes, such as (0, 255).
        channel_order: "rgb" or "bgr", for the same.
        layout: "nchw" or "nhwc", for an ONNX model or a function.

    Returns:
        The "rows" and "width" written, the "skipped" images and the folder's other files, "left_out", each with
        its reason.

    Example:
        >>> dvpf.embed("photos", "faces.parquet", backbone="w600k_r50.onnx", detector="yunet")
    """
    check_format(Path(output), ())
    if batch_size < 1:
        raise DvpfError("--batch-size must be at least 1.")
    pixels = Pixels.parse(pixel_range, channel_order, layout)
    ranks = process_state()
    with output_file(output, overwrite, [data, labels, landmarks, backbone, detector], (_LABELS, _SKIPPED)) as target:
        table = read_table(data, column=column)
        if labels is not None:
            table = join_labels(table, read_labels(labels, expected_rows=len(table)), partial=True)
        if person_folders:
            table = with_folders_as_people(table)
        points = landmarks_of(table, None if landmarks is None else Path(landmarks))
        embedder = load_embedder(backbone, pixels).with_options(mirror=mirror, keep_length=keep_length)
        expects_faces = embedder.is_for_faces and _may_show_faces(table)
        finder = embedder.detector(detector, expects_faces and points is None)
        cropper = Cropper(embedder.image_size, expects_faces, points, finder, embedder.crop_share, faces)
        parts = Parts(target, _job(embedder, cropper))
        keys = _embed_parts(table, embedder, cropper, batch_size, parts)
        summary = {}
        ranks.wait_for_everyone()
        if ranks.is_main_process:
            stamp = Stamp(dataset=table.stamp["dataset"]) if "dataset" in table.stamp else Stamp()
            stamp["backbone"] = embedder.record
            summary = _write(target, table, cropper, parts, keys, stamp)
            parts.discard()
        ranks.wait_for_everyone()
        return summary
