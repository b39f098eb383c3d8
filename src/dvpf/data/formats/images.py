"""Decode photos of any mode and orientation into upright RGB."""

import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dvpf.data.formats.text import natural_order
from dvpf.data.limits import MAX_IMAGE_PIXELS
from dvpf.errors import DvpfError

ImageRef = Path | bytes | np.ndarray | None  # a file, its content, or [height, width, 3] pixels
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
# Named, because some of Pillow's other formats are decoded by running an external program.
_FORMATS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM"]
_CHUNK_PIXELS = 2**20


class UnreadableImageError(DvpfError):
    pass


def is_image_name(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().endswith(tuple(IMAGE_SUFFIXES))


def image_files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    visible = (path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    return sorted(visible, key=lambda path: natural_order(path.as_posix()))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode(ref: ImageRef) -> Image.Image:
    if isinstance(ref, np.ndarray):
        return Image.fromarray(ref)
    if ref is None:
        raise UnreadableImageError("the image is missing")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(io.BytesIO(ref) if isinstance(ref, bytes) else ref, formats=_FORMATS) as image:
                if image.width * image.height > MAX_IMAGE_PIXELS:
                    raise ValueError(f"it has more than {MAX_IMAGE_PIXELS:,} pixels")
                return _to_rgb(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(f"the image is unreadable ({error})") from error


def to_pixels(image: Image.Image, size: tuple[int, int] | None = None) -> np.ndarray:
    """uint8 [3, height, width]"""
    if size is not None and image.size != size[::-1]:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def image_chunks(
    refs: Iterator[ImageRef], size: tuple[int, int] | None, place: Callable[[int], str]
) -> Iterator[np.ndarray]:
    chunk: list[np.ndarray] = []
    shape = None
    for row, ref in enumerate(refs):
        try:
            is_ready = isinstance(ref, np.ndarray) and size in (None, ref.shape[:2])
            pixels = np.asarray(ref).transpose(2, 0, 1) if is_ready else to_pixels(decode(ref), size)
        except UnreadableImageError as error:
            raise DvpfError(f"{place(row)}: {error}. Replace the image or drop that row.") from error
        shape = shape or pixels.shape
        if pixels.shape != shape:
            raise DvpfError(
                f"{place(row)}: the image is {pixels.shape[2]}x{pixels.shape[1]}, the first {shape[2]}x{shape[1]}. "
                "Bring them to one size, or set image_size in the recipe."
            )
        chunk.append(pixels)
        if len(chunk) * pixels[0].size >= _CHUNK_PIXELS:
            yield np.stack(chunk)
            chunk = []
    if chunk:
        yield np.stack(chunk)


def content_of(ref: ImageRef) -> bytes:
    """The bytes behind an image, undecoded; empty if they cannot be read."""
    try:
        if isinstance(ref, Path):
            return ref.read_bytes()
        return ref.tobytes() if isinstance(ref, np.ndarray) else ref or b""
    except OSError:
        return b""
