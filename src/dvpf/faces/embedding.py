"""Photos to crops to vectors, a chunk at a time. A photo that cannot be used is skipped with its reason."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from dvpf.data.importers.images import ImageRef, UnreadableImageError, decode
from dvpf.data.labels import FACE_COLUMNS
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, warn
from dvpf.faces.detection import Detections, Detector, align, center_crop
from dvpf.faces.embedder import Embedder
from dvpf.models.image_funnel import to_pixels
from dvpf.statistics.matching import unit

CHUNK_IMAGES = 256
_CHOICES = ("central", "largest", "all", "skip")
_LEAST_IMAGES_TO_COMPARE = 5
# Median cosines. A face model puts strangers near 0; a general one puts any two portraits fairly close.
_ALIKE_FOR_FACES = 0.8
_ALIKE_FOR_OTHERS = 0.98


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray  # uint8 [3, height, width]
    detection: tuple[float, ...] = (np.nan,) * len(FACE_COLUMNS)


@dataclass
class Cropper:
    size: tuple[int, int]
    expects_faces: bool
    landmarks: np.ndarray | None = None
    detector: Detector | None = None
    crop_share: float = 1.0
    faces: str = "central"  # what to do with a photo of several
    _has_warned: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.faces not in _CHOICES:
            raise DvpfError(f"--faces is one of {listing(_CHOICES)}, not {self.faces!r}.")

    def _detected(self, detections: Detections | None) -> list[Crop] | str:
        if detections is None:
            return "the face may be rotated, and which way is up is not clear"
        image = detections.image
        found = detections.faces
        if not found or (len(found) > 1 and self.faces == "skip"):
            return f"{len(found)} faces found" if found else "no face found"
        chosen = found if self.faces == "all" else found[:1]
        if self.faces == "central":
            chosen = [max(found, key=lambda face: face.prominence(image))]
        crops = [to_pixels(align(image, face.landmarks, self.size)) for face in chosen]
        facts = [(*face.box, face.score, detections.turn, len(found)) for face in chosen]
        return list(map(Crop, crops, facts))

    def __call__(self, ref: ImageRef, row: int) -> list[Crop] | str:
        """Return the photo's crops, or why there is none."""
        try:
            image = decode(ref)
        except UnreadableImageError as error:
            return str(error)
        if self.landmarks is not None and np.ptp(self.landmarks[row], axis=0).max() > 1:  # not so for NaN
            return [Crop(to_pixels(align(image, self.landmarks[row], self.size)))]
        if self.landmarks is not None or self.detector is not None:
            return self._detected(self.detector.upright(image) if self.detector else Detections(image, []))
        if self.expects_faces and image.size != self.size[::-1] and not self._has_warned:
            self._has_warned = True
            warn(
                f"Photos of {image.width}x{image.height} were resized without alignment, which ruins a face model's "
                "accuracy. Pass --landmarks or --detector yunet, unless they are aligned crops already."
            )
        return [Crop(to_pixels(center_crop(image, self.size, self.crop_share)))]


@dataclass(frozen=True)
class Embedded:
    vectors: np.ndarray
    rows: np.ndarray  # the photo that each vector is from
    detections: np.ndarray  # for each vector, the FACE_COLUMNS
    reasons: np.ndarray  # for each photo, why it was skipped, or ''


def chunks_of(table: Table) -> Iterator[tuple[int, list[ImageRef]]]:
    """Yield the images in chunks, each after the number of its first row."""
    if table.images is None:
        raise DvpfError(f"{table.name} holds no images. Give an image folder, or a table with an 'image' column.")
    refs = table.images()
    for start in range(0, len(table), CHUNK_IMAGES):
        yield start, list(islice(refs, CHUNK_IMAGES))


def embed_crops(embedder: Embedder, crops: np.ndarray) -> np.ndarray:
    """Return the crops' vectors. With the record's `mirror`, each is averaged with its mirror image's."""
    vectors = embedder.forward(crops).astype(np.float32)
    if embedder.record.get("mirror"):
        vectors = (vectors + embedder.forward(crops[..., ::-1].copy())) / 2
    if not np.isfinite(vectors).all():
        raise DvpfError(f"The backbone {embedder.record['name']} gave NaN or infinite values. Check its weights.")
    return unit(vectors).numpy() if embedder.is_for_faces and not embedder.record.get("keep_length") else vectors


def _warn_if_alike(embedder: Embedder, vectors: np.ndarray) -> None:
    if len(vectors) < _LEAST_IMAGES_TO_COMPARE:
        return
    typical = float(np.median((unit(vectors) @ unit(vectors).T).numpy()[np.triu_indices(len(vectors), 1)]))
    if typical > (_ALIKE_FOR_FACES if embedder.is_for_faces else _ALIKE_FOR_OTHERS):
        warn(
            f"Different images come out nearly alike (a median cosine of {typical:.2f}). Unless they show one person, "
            f"{embedder.record['name']} is getting pixels that it was not made for: check --pixel-range, "
            "--channel-order and the alignment."
        )


def embed_chunk(embedder: Embedder, cropper: Cropper, start: int, refs: list[ImageRef], batch_size: int) -> Embedded:
    results = {row: cropper(ref, row) for row, ref in enumerate(refs, start)}
    crops = [(row, crop) for row, found in results.items() if not isinstance(found, str) for crop in found]
    # Stacked as they lie in memory, channels last, which is also what convolutions run fastest on.
    pixels = [crop.pixels.transpose(1, 2, 0) for _, crop in crops]
    batches = (np.stack(pixels[n : n + batch_size]).transpose(0, 3, 1, 2) for n in range(0, len(pixels), batch_size))
    vectors = np.concatenate([embed_crops(embedder, batch) for batch in batches] or [np.zeros((0, 0), np.float32)])
    if start == 0:
        _warn_if_alike(embedder, vectors)
    return Embedded(
        vectors,
        np.array([row for row, _ in crops], np.int64),
        np.array([crop.detection for _, crop in crops], np.float32).reshape(-1, len(FACE_COLUMNS)),
        np.array([found if isinstance(found, str) else "" for found in results.values()]),
    )
