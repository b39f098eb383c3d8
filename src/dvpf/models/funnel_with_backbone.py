"""A funnel behind its backbone, as one model from pictures to Z."""

import os
import warnings
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .backbone import Backbone, BackboneConfig
from .base import DvpfConfig, fingerprint_of
from .blinded_funnel import BlindedFunnel  # noqa: F401  (saved code holds only the funnels that it imports)
from .holder import FunnelHolder
from .own_funnel import OwnVectorFunnel  # noqa: F401
from .own_parts import part_from, record_of
from .parts import ENCODER
from .pictures import center_crop, crop_matrices, to_pixels, upright_rgb
from .release import FunnelBase, Seed, as_tensor

_FLOAT_RANGE = (-0.25, 1.25)  # 0 to 1, with room for what resizing overshoots


def _is_one_picture(x: Any) -> bool:
    return isinstance(x, Image.Image | str | os.PathLike) or getattr(x, "ndim", 0) == 3


class FunnelWithBackboneConfig(DvpfConfig):
    """The settings of a `FunnelWithBackbone`, which `funnel.with_backbone` fills in."""

    model_type = "dvpf_funnel_with_backbone"

    funnel: dict[str, Any] | None = None  # the funnel's settings, with its `model_type`
    trunk: dict[str, Any] | None = None  # a BackboneConfig's settings
    backbone_name: str | None = None
    backbone_hash: str | None = None  # of the weights that the funnel was joined to
    crop_share: float = 1.0  # of a picture's shorter side
    expects_faces: bool = False  # aligned ones
    mirror: bool = False  # each embedding is averaged with its mirror image's
    unit_embeddings: bool = False

    def check(self) -> None:
        self.require(self.crop_share > 0, "crop_share", "above zero")


class FunnelWithBackbone(FunnelHolder):
    """Pictures -> z: [n, latent_dim], as `dvpf.embed` and then the funnel give it. It does not detect or align faces.

    Example:
        >>> model = funnel.with_backbone("timm/resnet18.a1_in1k")
        >>> z = model(["ada.jpg", "bob.jpg"]).z
    """

    config_class = FunnelWithBackboneConfig

    def __init__(self, config: FunnelWithBackboneConfig, encoder: nn.Module | None = None) -> None:
        """`encoder` is for a funnel around a module of the user's, whose code is not saved."""
        super().__init__(config)
        if config.funnel is None or config.trunk is None:
            raise ValueError("This config lacks its `funnel` or `trunk`. Make the model with `funnel.with_backbone`.")
        self.backbone = Backbone(BackboneConfig(**config.trunk))
        self.funnel: FunnelBase = part_from(config.funnel, "funnel", **({} if encoder is None else {ENCODER: encoder}))
        self.post_init()

    def crop_of(self, picture: Any) -> Tensor:
        """Return what the backbone sees of a PIL image, a path or an RGB array: floats from 0 to 1, [3, *size]."""
        if isinstance(picture, str | os.PathLike):
            with Image.open(picture) as opened:
                return self.crop_of(opened)
        size = tuple(self.backbone.config.image_size)
        if isinstance(picture, Image.Image):
            image = upright_rgb(picture)
            self._warn_unless_aligned(image.size[::-1])
            return torch.from_numpy(to_pixels(center_crop(image, size, self.config.crop_share)) / np.float32(255))
        x = as_tensor(picture)
        if x.ndim != 3 or 3 not in (x.shape[0], x.shape[2]):
            remedy = "Give vectors to its `funnel`."
            raise ValueError(
                f"This model takes RGB pictures of shape [3, height, width], not {list(x.shape)}. {remedy}"
            )
        x = x if x.shape[0] == 3 else x.permute(2, 0, 1)
        if x.dtype == torch.uint8:
            return self.crop_of(Image.fromarray(x.permute(1, 2, 0).cpu().numpy()))
        return self._crop_floats(x.float())

    def _crop_floats(self, x: Tensor) -> Tensor:
        """Crop in torch, so that gradients reach the picture."""
        if x.min() < _FLOAT_RANGE[0] or x.max() > _FLOAT_RANGE[1]:
            raise ValueError(
                f"These pixels run from {x.min():.3g} to {x.max():.3g}. Give uint8, or floats from 0 to 1: the model "
                "normalises them itself."
            )
        shape, size = (x.shape[1], x.shape[2]), tuple(self.backbone.config.image_size)
        self._warn_unless_aligned(shape)
        down, across = (torch.tensor(matrix).to(x) for matrix in crop_matrices(shape, size, self.config.crop_share))
        return (down.T @ (x @ across).clamp(0, 1)).clamp(0, 1)

    def _warn_unless_aligned(self, shape: tuple[int, ...]) -> None:
        height, width = self.backbone.config.image_size
        if self.config.expects_faces and shape != (height, width):
            problem = "Photos were resized without alignment, which ruins a face model's accuracy"
            warnings.warn(f"{problem}. Give aligned crops of {width}x{height}.", stacklevel=1)

    def embed_crops(self, crops: Tensor) -> Tensor:
        """Return the raw embeddings, from which nothing has been hidden yet."""
        crops = crops.to(self.device)
        x = self.backbone(crops).float()
        if self.config.mirror:
            x = (x + self.backbone(crops.flip(3))) / 2
        return nn.functional.normalize(x) if self.config.unit_embeddings else x

    def _embed(self, x: Any) -> Tensor:
        if _is_one_picture(x):
            return self._embed([x])[0]
        if not (crops := [self.crop_of(picture).to(self.device) for picture in x]):
            return torch.zeros(0, *self.funnel.input_shape)
        return self.embed_crops(torch.stack(crops))

    def forward(
        self,
        x: Any,
        seed: Seed = None,
        noise: Tensor | None = None,
        normalize: bool = False,
        return_dict: bool | None = None,
    ) -> Any:
        """Release one vector per picture, or one for a single picture, under the funnel's guards.

        A picture is a PIL image, a path, or RGB of any size as uint8 or floats from 0 to 1.
        """
        with self.funnel.gradients_for(x):
            return self.funnel(self._embed(x), seed, noise, normalize, return_dict)

    def accepts(self, x: Any) -> Tensor:
        """Say whether the funnel releases each picture's embedding."""
        with torch.no_grad():
            return self.funnel.accepts(self._embed(x))

    def backbone_hash(self) -> str:
        """Hash the weights as float16, since rounding to that hardly moves a score."""
        return fingerprint_of({name: weights.half() for name, weights in self.backbone.state_dict().items()}, "")

    def has_its_backbone(self) -> bool:
        """Say whether the backbone is unchanged. Nothing that was measured on the funnel holds behind another."""
        return bool(self.backbone_hash() == self.config.backbone_hash)

    def fingerprint(self) -> str:
        """Return the funnel's, unless the backbone's weights have changed."""
        own = self.funnel.fingerprint()
        return own if self.has_its_backbone() else fingerprint_of({}, own + self.backbone_hash())

    def threshold(self, fmr: float | str = 1e-3) -> float:
        """Return the funnel's audited threshold at that false match rate."""
        if not self.has_its_backbone():
            raise ValueError(
                "The backbone's weights have changed, so the funnel's thresholds do not hold. Train again."
            )
        return self.funnel.threshold(fmr)

    def describe_parts(self) -> None:
        self.config.funnel = record_of(self.funnel)
