"""Turn a picture of any mode and orientation into upright 8-bit RGB. A saved image funnel reads pictures with it."""

import re
from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps

_BITS_PER_SAMPLE = 258  # a TIFF tag
_LEAST_SPAN = 0.25  # of the way from black to white; a picture that spans less is stretched
_OUTLYING_PERCENT = 0.5  # at each end, so that dead and hot pixels do not set the range


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _black_and_white(values: np.ndarray, is_float: bool) -> tuple[float, float]:
    """Return the usual scale that holds the values if they make use of it, and otherwise their own range."""
    low, high = np.percentile(values, [_OUTLYING_PERCENT, 100 - _OUTLYING_PERCENT])
    if low == high:
        low, high = values.min(), values.max()
    whites = (1, 255, 65_535) if is_float else (255, 65_535)
    white = next((white for white in whites if low >= 0 and high <= white), None)
    if white is not None and (high - low >= _LEAST_SPAN * white or low == high):
        return 0, white
    return low, high if high > low else low + 1


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Stretch deep grey, of which infrared and depth cameras use a small part. A pixel without a value is black."""
    values = np.asarray(image, np.float32)
    is_known = np.isfinite(values)
    if not is_known.any():
        raise ValueError("none of its floating-point pixels has a value")
    black, white = _black_and_white(values[is_known], image.mode == "F")
    shares = (np.where(is_known, values, black) - black) / (white - black)
    return Image.fromarray((255 * shares.clip(0, 1)).round().astype(np.uint8))


def _is_deep_colour(image: Image.Image) -> bool:
    """Say whether Pillow will keep only the upper 8 of 16 bits. It shows only until the pixels are loaded."""
    if _is_deep_grey(image):
        return False
    has_deep_samples = np.max(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, 8)) > 8
    return bool(has_deep_samples or re.search(r";16[BLN]|SGI16|'RGB', 65535", str(getattr(image, "tile", ""))))


def _is_flat(image: Image.Image) -> bool:
    return bool(np.ptp(np.asarray(image.convert("RGB"))) < _LEAST_SPAN * 255)


def upright_rgb(image: Image.Image) -> Image.Image:
    may_lose_contrast = _is_deep_colour(image)
    image = ImageOps.exif_transpose(image)
    if may_lose_contrast and _is_flat(image):
        raise ValueError("its 16-bit colours fill too little of their range; scale them to 8 bits")
    if _is_deep_grey(image):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _middle(shape: tuple[int, int], size: tuple[int, int], share: float) -> tuple[float, float, float, float]:
    """Return the box that is cropped. `ImageOps.fit` lacks timm's shares above 1."""
    height, width = shape
    scale = share * min(height / size[0], width / size[1])
    left, top = (width - scale * size[1]) / 2, (height - scale * size[0]) / 2
    return max(left, 0), max(top, 0), min(width - left, width), min(height - top, height)


def center_crop(image: Image.Image, size: tuple[int, int], share: float) -> Image.Image:
    """Return the middle `share` of the image at (height, width)."""
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC, _middle(image.size[::-1], size, share))


@lru_cache(8)
def crop_matrices(shape: tuple[int, int], size: tuple[int, int], share: float) -> tuple[np.ndarray, ...]:
    """Return the matrices with which `down.T @ pixels @ across` is `center_crop`: what it makes of the identity."""
    left, top, right, bottom = _middle(shape, size, share)
    matrices = []
    for side, count, start, end in zip(shape, size, (top, left), (bottom, right), strict=True):
        identity = Image.fromarray(np.eye(side, dtype=np.float32))
        matrices.append(np.asarray(identity.resize((count, side), Image.Resampling.BICUBIC, (start, 0, end, side))))
    return tuple(matrices)


def to_pixels(image: Image.Image, size: tuple[int, int] | None = None) -> np.ndarray:
    """Return the picture as uint8 [3, height, width]."""
    if size is not None and image.size != size[::-1]:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1)
