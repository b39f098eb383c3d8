"""Five-point alignment to the template that ArcFace and AdaFace were trained on."""

import numpy as np
from PIL import Image

# Eyes, nose and mouth corners, left to right in a 112x112 crop.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
TEMPLATE_SIDE = 112


def align(image: Image.Image, landmarks: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Rotate, scale and shift so that `landmarks` [5, 2] come closest to the template, scaled to (height, width)."""
    # As complex numbers a similarity is w = a·z + b. Pillow puts pixel centres at halves.
    z = (landmarks + 0.5) @ [1, 1j]
    w = (TEMPLATE + 0.5) * min(size) / TEMPLATE_SIDE @ [1, 1j]
    a = np.vdot(z - z.mean(), w - w.mean()) / np.vdot(z - z.mean(), z - z.mean())
    inverse = 1 / a
    offset = z.mean() - w.mean() / a
    if (factor := int(abs(inverse) / 2)) > 1:  # bilinear sampling alone would alias a very large face
        image = image.reduce(factor)
        inverse = inverse / factor
        offset = offset / factor
    coefficients = inverse.real, -inverse.imag, offset.real, inverse.imag, inverse.real, offset.imag
    return image.transform((size[1], size[0]), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)


def center_crop(image: Image.Image, size: tuple[int, int], share: float) -> Image.Image:
    scale = share * min(image.height / size[0], image.width / size[1])
    left, top = (image.width - scale * size[1]) / 2, (image.height - scale * size[0]) / 2
    box = max(left, 0), max(top, 0), min(image.width - left, image.width), min(image.height - top, image.height)
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC, box)
