"""The Gaussian encoder for images (φ), and how a picture of any mode and orientation becomes upright 8-bit RGB."""

import re
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from .backbone import BackboneConfig, Trunk
from .layers import LOG_VARIANCE_RANGE, as_unit_images, conv_layers, mlp
from .release import FunnelBase, ReleaseConfig

_BITS_PER_SAMPLE = 258  # a TIFF tag
_LEAST_SPAN = 0.25  # of the way from black to white; a picture that spans less is stretched
_OUTLYING_PERCENT = 0.5  # at each end, so that dead and hot pixels do not set the range
_OFF_THE_SCALE = 8  # floats run from 0 to 1; those that run to 255, or 16-bit pixels, go far beyond this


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


def to_pixels(image: Image.Image, size: tuple[int, int] | None = None) -> np.ndarray:
    """Return the picture as uint8 [3, height, width]."""
    if size is not None and image.size != size[::-1]:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1)


class ImageFunnelConfig(ReleaseConfig):
    model_type = "dvpf_image_funnel"

    image_size: list[int] | tuple[int, ...] = (28, 28)  # height, width
    channels: list[int] | tuple[int, ...] = (64, 128)
    trunk: dict[str, Any] | None = None  # a BackboneConfig's settings, in place of the convolutions

    def check(self) -> None:
        super().check()
        self.require_sizes("image_size", "channels")
        self.require(len(self.image_size) == 2, "image_size", "[height, width]")
        self.require(len(self.channels) > 0, "channels", "at least one width")


class ImageFunnel(FunnelBase):
    """x: RGB [n, 3, height, width], uint8 or floats from 0 to 1 -> z: [n, latent_dim]."""

    config_class = ImageFunnelConfig

    def __init__(self, config: ImageFunnelConfig) -> None:
        super().__init__(config)
        if config.trunk is None:
            self.features, width = conv_layers((3, *config.image_size), config.channels)
        else:
            trunk = BackboneConfig(**config.trunk)
            self.features = nn.Sequential(Trunk(trunk), nn.LayerNorm(trunk.output_dim))
            width = trunk.output_dim
        self.dropout = nn.Dropout(config.dropout)
        self.head = mlp(width, config.hidden_sizes, 2 * config.latent_dim, config.dropout)
        self.log_variance = nn.Parameter(torch.zeros(config.latent_dim))
        self.post_init()

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (3, *self.config.image_size)

    def example_input(self, rows: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.rand(rows, *self.input_shape, generator=generator)

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [] if self.config.trunk is None else list(self.features[0].parameters())

    def set_backbone(self, backbone: Any) -> None:
        self.features[0].load_state_dict(backbone.trunk.state_dict())

    def pixels_of(self, picture: Any) -> np.ndarray:
        """Read a PIL image or a path as `dvpf apply` does."""
        if isinstance(picture, Image.Image):
            return to_pixels(upright_rgb(picture), tuple(self.config.image_size)).copy()
        with Image.open(picture) as image:
            return self.pixels_of(image)

    def _passes_check(self, x: Tensor) -> Tensor:
        return super()._passes_check(x) if x.dtype == torch.uint8 else x.flatten(1).float().amax(1) < _OFF_THE_SCALE

    def prepare(self, x: Tensor) -> Tensor:
        return as_unit_images(x, self.config.image_size)

    def restore(self, decoded: Tensor) -> Tensor:
        return (decoded.sigmoid() * 255).round().to(torch.uint8)

    def posterior(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.head(self.dropout(self.features(prepared))).chunk(2, 1)
        return mean, (self.log_variance + spread).clamp(*LOG_VARIANCE_RANGE)
