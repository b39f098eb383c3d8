"""Funnels for images: how they read pictures, and the Gaussian encoder (φ)."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .backbone import BackboneConfig, Trunk
from .layers import LOG_VARIANCE_RANGE, as_unit_images, conv_layers, mlp
from .pictures import to_pixels, upright_rgb
from .release import FunnelBase, ReleaseConfig

_OFF_THE_SCALE = 8  # floats run from 0 to 1; those that run to 255, or 16-bit pixels, go far beyond this


class ImageConfig(ReleaseConfig):
    image_size: list[int] | tuple[int, ...] = (28, 28)  # height, width

    def check(self) -> None:
        super().check()
        self.require_sizes("image_size")
        self.require(len(self.image_size) == 2, "image_size", "[height, width]")


class PictureFunnel(FunnelBase):
    """x: RGB [n, 3, height, width], uint8 or floats from 0 to 1 -> z: [n, latent_dim]."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (3, *self.config.image_size)

    def example_input(self, rows: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.rand(rows, *self.input_shape, generator=generator)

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


class ImageFunnelConfig(ImageConfig):
    model_type = "dvpf_image_funnel"

    channels: list[int] | tuple[int, ...] = (64, 128)
    trunk: dict[str, Any] | None = None  # a BackboneConfig's settings, in place of the convolutions

    def check(self) -> None:
        super().check()
        self.require_sizes("channels")
        self.require(len(self.channels) > 0, "channels", "at least one width")


class ImageFunnel(PictureFunnel):
    """Convolutions, or a backbone to fine-tune, and then an MLP."""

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

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [] if self.config.trunk is None else list(self.features[0].parameters())

    def set_backbone(self, backbone: Any) -> None:
        self.features[0].load_state_dict(backbone.trunk.state_dict())

    def posterior(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.head(self.dropout(self.features(prepared))).chunk(2, 1)
        return mean, (self.log_variance + spread).clamp(*LOG_VARIANCE_RANGE)
