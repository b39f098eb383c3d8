"""Decode photos of any mode and orientation into upright RGB."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from dvpf.data.limits import MAX_IMAGE_PIXELS
from dvpf.errors import DvpfError, missing_extra
from dvpf.models.pictures import to_pixels, upright_rgb

ImageRef = Path | bytes | np.ndarray | None  # a file, its content, or [height, width, 3] pixels
# The endings that mark a name as an image's. A file with another ending is judged by its content.
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".bmp", ".dib"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx", ".tif", ".tiff", ".psd", ".qoi", ".tga"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".pcx"}
# Pillow runs an external program for EPS, which IPTC can hold. It recognises the others and cannot decode them.
_NOT_PHOTOS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
_HEIC_STARTS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")  # after four bytes of length
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_CHUNK_PIXELS = 2**20


class UnreadableImageError(DvpfError):
    pass


def is_image_name(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().endswith(tuple(IMAGE_SUFFIXES))


@cache
def _load_plugins() -> None:
    Image.init()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()


def readable_formats() -> list[str]:
    _load_plugins()
    return [name for name in Image.ID if name not in _NOT_PHOTOS]


@contextmanager
def _opened(ref: Path | bytes, formats: list[str]) -> Iterator[Image.Image]:
    with (
        warnings.catch_warnings(action="ignore"),  # about its size, which is checked here, and its metadata
        Image.open(io.BytesIO(ref) if isinstance(ref, bytes) else ref, formats=formats) as image,
    ):
        yield image


def is_image_file(path: Path) -> bool:
    """By its ending, even if it is damaged, or else by its first bytes."""
    if is_image_name(path.name):
        return True
    formats = readable_formats()
    named = Image.registered_extensions().get(path.suffix.lower())
    # A format without a signature would claim files of other kinds.
    formats = [name for name in formats if Image.OPEN[name][1] is not None or name == named]
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return False
        with _opened(path, formats):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # each of Pillow's plugins fails in its own way
        return False


def _why_unidentified(content: bytes) -> str:
    if content.startswith(_HEIC_STARTS, 4) and "HEIF" not in readable_formats():
        return str(missing_extra("a HEIC photo", "heic"))
    if content.startswith(_TIFF_STARTS):
        return "the image is unreadable (a damaged TIFF, or one of 32-bit or floating-point colours; save it in 8 bits)"
    return "the image is unreadable (it is damaged, or in no format that Pillow opens)"


def decode(ref: ImageRef) -> Image.Image:
    if isinstance(ref, np.ndarray):
        return Image.fromarray(ref)
    if ref is None:
        raise UnreadableImageError("the image is missing")
    try:
        with _opened(ref, readable_formats()) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(f"it has more than {MAX_IMAGE_PIXELS:,} pixels")
            return upright_rgb(image)
    except UnidentifiedImageError as error:
        raise UnreadableImageError(_why_unidentified(content_of(ref))) from error
    except MemoryError:
        raise
    except Exception as error:  # as above
        raise UnreadableImageError(f"the image is unreadable ({error})") from error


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
