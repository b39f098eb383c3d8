"""`dvpf embed`"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.atomic import remove
from dvpf.data.file_names import file_names
from dvpf.data.formats.images import content_of
from dvpf.data.formats.writers import Vectors, check_format, write_list, write_vectors
from dvpf.data.joins import join_labels
from dvpf.data.outputs import output_file
from dvpf.data.parts import Parts, Ranks
from dvpf.data.readers import Data, read_labels, read_table
from dvpf.data.stamps import file_digest
from dvpf.data.table import Table
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.faces.backbones import load_embedder
from dvpf.faces.detection import Detector
from dvpf.faces.embedding import Cropper, chunks_of, embed_chunk
from dvpf.faces.landmarks import LANDMARKS, landmarks_of
from dvpf.progress import track


def _write(target: Path, table: Table, parts: Parts, keys: list[str], stamp: dict[str, Any]) -> dict[str, Any]:
    reasons = np.concatenate([parts.load(key, "reasons").astype(object) for key in keys])
    names, kept = file_names(table), table.select(reasons == "")
    skipped = [[int(row) + 1, names[row] if names else "", reasons[row]] for row in np.flatnonzero(reasons != "")]
    if not len(kept):
        raise DvpfError(
            f"No image in {table.name} could be used; the first: {reasons[0]}. Check the images and landmarks."
        )
    width = next(z.shape[1] for key in keys if len(z := parts.load(key, "z")))
    columns = {name: column for name, column in kept.columns.items() if name != LANDMARKS}
    if (
        target.suffix.lower() == ".npy" and columns
    ):  # it cannot hold them, and without them skipped rows would shift labels
        rows = [list(row) for row in zip(*(column.to_pylist() for column in columns.values()), strict=True)]
        write_list(target.with_name(target.name + ".labels.csv"), list(columns), rows)
        columns = {}
    listed = target.with_name(target.name + ".skipped.csv")
    if skipped:
        write_list(listed, ["row", "file", "reason"], skipped)
        warn(f"{len(skipped):,} of {len(table):,} images were skipped. {listed} lists them with the reason.")
    else:
        remove(listed)
    chunks = (z for key in keys if len(z := parts.load(key, "z")))
    write_vectors(target, Vectors(chunks, (len(kept), width), columns, stamp))
    return {
        "rows": len(kept),
        "width": width,
        "skipped": [dict(zip(("row", "file", "reason"), row, strict=True)) for row in skipped],
    }


@explaining_memory
def embed(
    data: Data,
    output: str | os.PathLike[str],
    *,
    backbone: str | os.PathLike[str],
    landmarks: str | os.PathLike[str] | None = None,
    detector: str | None = None,
    labels: Data = None,
    column: str | None = None,
    batch_size: int = 32,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write each usable image's vector, with its columns. Repeated after an interruption, it goes on.

    Args:
        data: An image folder, or a table with images.
        output: The file to write. Its ending sets the format.
        backbone: A face checkpoint, an .onnx face model or a timm name.
        landmarks: A file with five landmarks for each image.
        detector: "yunet", or the path of its ONNX file, to find landmarks with.
        labels: Labels for data that has none: a file, a table or an array.
        column: The column that holds X, if it is not "embedding" or "image".
        batch_size: Images per forward pass.
        overwrite: Replace an earlier output.

    Returns:
        The "rows" and "width" written, and the "skipped" images with their reasons.

    Example:
        >>> dvpf.embed("photos", "faces.parquet", backbone="w600k_r50.onnx", detector="yunet")
    """
    ranks = Ranks()
    check_format(Path(output), ())
    if batch_size < 1:
        raise DvpfError("--batch-size must be at least 1.")
    with output_file(
        output, overwrite, [data, labels, landmarks, backbone, detector], (".labels.csv", ".skipped.csv")
    ) as target:
        table = read_table(data, column=column)
        if labels is not None:
            table = join_labels(table, read_labels(labels), partial=True)
        points = landmarks_of(table, None if landmarks is None else Path(landmarks))
        embedder, finder = load_embedder(backbone), None if detector is None else Detector(detector)
        cropper = Cropper(embedder.image_size, embedder.is_for_faces, points, finder, embedder.crop_share)
        job = json.dumps([embedder.record["fingerprint"], finder and file_digest(finder.path)]).encode()
        parts = Parts(target, hashlib.sha256(job + (b"" if points is None else points.tobytes())).hexdigest()[:16])
        keys = []
        try:
            with track("Embedding", len(table)) as advance:
                for number, (start, refs) in enumerate(chunks_of(table)):
                    # Named by content, so that an image changed since the interruption is embedded anew.
                    digest = hashlib.sha256(b"".join(hashlib.sha256(content_of(ref)).digest() for ref in refs))
                    keys.append(f"{number}-{digest.hexdigest()[:16]}")
                    if ranks.owns(number) and not parts.has(keys[-1]):
                        z, reasons = embed_chunk(embedder, cropper, start, refs, batch_size)
                        parts.save(keys[-1], z=z, reasons=reasons)
                    advance(count=len(refs))
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Repeat the command to go on from here.") from None
        ranks.wait()
        summary = {}
        if ranks.index == 0:
            origin = {key: table.stamp[key] for key in table.stamp.keys() & {"dataset"}}
            summary = _write(target, table, parts, keys, {**origin, "backbone": embedder.record})
            parts.discard()
        ranks.wait()
        return summary
