"""Photos to crops to vectors, a chunk at a time. A photo that cannot be used is skipped with its reason."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from PIL import Image

from dvpf.data.formats.images import ImageRef, UnreadableImageError, decode, to_pixels
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn
from dvpf.faces.alignment import align, center_crop
from dvpf.faces.backbones import Embedder
from dvpf.faces.detection import Detector

CHUNK_IMAGES = 256


@dataclass
class Cropper:
    size: tuple[int, int]
    expects_faces: bool
    landmarks: np.ndarray | None = None
    detector: Detector | None = None
    crop_share: float = 1.0
    _has_warned: bool = field(default=False, init=False)

    def _crop(self, image: Image.Image, row: int) -> Image.Image | None:
        points = None if self.landmarks is None or np.isnan(self.landmarks[row]).any() else self.landmarks[row]
        if points is None and self.detector is not None:
            points = self.detector(image)
        if points is not None and np.ptp(points, axis=0).max() > 1:
            return align(image, points, self.size)
        if self.landmarks is not None or self.detector is not None:
            return None
        if self.expects_faces and image.size != self.size[::-1] and not self._has_warned:
            self._has_warned = True
            warn(
                f"Photos of {image.width}x{image.height} were resized without alignment, which ruins a face model's "
                "accuracy. Pass --landmarks or --detector yunet, unless they are aligned crops already."
            )
        return center_crop(image, self.size, self.crop_share)

    def __call__(self, ref: ImageRef, row: int) -> np.ndarray | str:
        """uint8 [3, *size], or why there is none."""
        try:
            crop = self._crop(decode(ref), row)
        except UnreadableImageError as error:
            return str(error)
        return "no face found" if crop is None else to_pixels(crop)


def chunks_of(table: Table) -> Iterator[tuple[int, list[ImageRef]]]:
    """(first row, images)"""
    if table.images is None:
        raise DvpfError(f"{table.name} holds no images. Give an image folder, or a table with an 'image' column.")
    refs, start = table.images(), 0
    while chunk := list(islice(refs, CHUNK_IMAGES)):
        yield start, chunk
        start += len(chunk)


def embed_chunk(
    embedder: Embedder, cropper: Cropper, start: int, refs: list[ImageRef], batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Vectors of the usable images, and for every image its reason to be skipped, or ''."""
    crops = [cropper(ref, row) for row, ref in enumerate(refs, start)]
    usable = [crop.transpose(1, 2, 0) for crop in crops if not isinstance(crop, str)]
    # Stacked as they lie in memory, channels last, which is also what convolutions run fastest on.
    batches = (np.stack(usable[n : n + batch_size]).transpose(0, 3, 1, 2) for n in range(0, len(usable), batch_size))
    vectors = np.concatenate([embedder.forward(batch) for batch in batches] or [np.zeros((0, 0))]).astype(np.float32)
    if not np.isfinite(vectors).all():
        raise DvpfError(f"The backbone {embedder.record['name']} gave NaN or infinite values. Check its weights.")
    if embedder.is_for_faces:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors, np.array([crop if isinstance(crop, str) else "" for crop in crops])
