"""An iResNet or timm model behind its own preprocessing, whole or cut at a layer."""

import importlib
from collections import OrderedDict
from typing import Any, Self

import torch
from torch import Tensor, nn

from .base import DvpfConfig, DvpfModel
from .layers import as_unit_images

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
LAYERS = ("stem", "stage1", "stage2", "stage3", "stage4", "embedding")
_WIDTHS = (64, 128, 256, 512)
_FAMILIES = ("arcface", "adaface", "edgeface", "timm")


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, projects: bool) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.PReLU(outputs),
            nn.Conv2d(outputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut: nn.Module = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()
        if projects:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x) + self.shortcut(x)


def iresnet(depth: int, family: str, last_layer: str | None, embedding_dim: int) -> nn.Sequential:
    """Build an iResNet for 112x112 faces, up to `last_layer`. ArcFace's and AdaFace's differ in the first shortcut."""
    layers = [nn.Sequential(nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64))]
    for inputs, width, count in zip((64, *_WIDTHS), _WIDTHS, BLOCKS_PER_STAGE[depth], strict=False):
        first = Block(inputs, width, 2, projects=inputs != width or family == "arcface")
        layers.append(nn.Sequential(first, *(Block(width, width, 1, projects=False) for _ in range(count - 1))))
    head = nn.Linear(512 * 7 * 7, embedding_dim), nn.BatchNorm1d(embedding_dim, affine=family == "arcface")
    layers.append(nn.Sequential(nn.BatchNorm2d(512), nn.Flatten(), *head))
    kept = LAYERS[: LAYERS.index(last_layer or LAYERS[-1]) + 1]
    return nn.Sequential(OrderedDict(zip(kept, layers, strict=False)))


class BackboneConfig(DvpfConfig):
    model_type = "dvpf_backbone"

    family: str = "arcface"  # the layout of the weights: "arcface", "adaface", "edgeface" or "timm"
    architecture: str = "iresnet50"
    last_layer: str | None = None
    output_dim: int = 512
    image_size: list[int] | tuple[int, ...] = (112, 112)
    channel_order: str = "rgb"
    mean: list[float] | tuple[float, ...] = (0.5, 0.5, 0.5)
    std: list[float] | tuple[float, ...] = (0.5, 0.5, 0.5)

    def check(self) -> None:
        self.require_sizes("output_dim", "image_size")
        self.require(self.family in _FAMILIES, "family", f"one of {_FAMILIES}")
        self.require(self.channel_order in ("rgb", "bgr"), "channel_order", "'rgb' or 'bgr'")
        # A prefix such as hf-hub: would make timm download when a saved funnel is loaded.
        self.require(self.architecture.replace("_", "").isalnum(), "architecture", "a bare model name")
        if self.family in ("arcface", "adaface"):
            names = [f"iresnet{depth}" for depth in BLOCKS_PER_STAGE]
            self.require(self.architecture in names, "architecture", f"one of {names}")
            self.require(self.last_layer in (None, *LAYERS), "last_layer", f"one of {list(LAYERS)}")

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in BackboneConfig.__annotations__}


def _timm_network(architecture: str, last_layer: str | None, outputs: int) -> nn.Module:
    timm = importlib.import_module("timm")  # by name, so that funnels without it load where it is absent
    with torch.device("cpu"):  # some timm constructors read tensor values, which the meta device lacks
        if last_layer is None:
            network = timm.create_model(architecture, num_classes=outputs)
        else:
            names = [layer["module"] for layer in timm.create_model(architecture).feature_info]
            if last_layer not in names:
                raise ValueError(f"{architecture} cannot be cut at {last_layer!r}. Choose one of {names}.")
            network = timm.create_model(architecture, features_only=True, out_indices=[names.index(last_layer)])
    for module in network.modules():  # a buffer that is not saved would load as garbage
        module._non_persistent_buffers_set.clear()
    return network


class Trunk(nn.Module):
    """RGB floats from 0 to 1, [n, 3, *image_size] -> [n, output_dim]."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.flips = config.channel_order == "bgr"
        self.mean = config.mean
        self.std = config.std
        if config.family in ("edgeface", "timm"):  # EdgeFace's embedding is timm's classifier layer
            outputs = config.output_dim if config.family == "edgeface" else 0
            self.network = _timm_network(config.architecture, config.last_layer, outputs)
        else:
            depth = int(config.architecture.removeprefix("iresnet"))
            self.network = iresnet(depth, config.family, config.last_layer, config.output_dim)

    def train(self, mode: bool = True) -> Self:
        # Fine-tuning keeps the pretrained BatchNorm statistics: small batches spoil them, and ranks would differ.
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - x.new_tensor(self.mean)[:, None, None]) / x.new_tensor(self.std)[:, None, None]
        features = self.network((x.flip(1) if self.flips else x).to(next(self.parameters()).dtype))
        if isinstance(features, list):
            features = features[0]
            if "NHWC" in str(getattr(self.network, "output_fmt", "")):
                features = features.permute(0, 3, 1, 2)
        return features.mean((2, 3)) if features.ndim == 4 else features


class Backbone(DvpfModel):
    """x: RGB [n, 3, height, width], uint8 or floats from 0 to 1 -> [n, output_dim]."""

    config_class = BackboneConfig

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.trunk = Trunk(config)
        self.post_init()

    def forward(self, x: Tensor) -> Tensor:
        return self.trunk(as_unit_images(x, self.config.image_size))
