"""Any backbone as a function from crops to vectors, and the pixels that it wants."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from dvpf.data.stamps import BackboneRecord
from dvpf.errors import DvpfError
from dvpf.faces.detection import TEMPLATE_SIDE
from dvpf.inference.releasing import evaluating
from dvpf.models.backbone import BackboneConfig
from dvpf.models.base import checksum_of

_TRAINING_SETS = re.compile(r"webface\d+m|ms1mv\d|glint360k|casia|vgg2|w600k|in\d+k", re.IGNORECASE)
_LOSSES = re.compile(r"arcface|adaface|cosface|magface|elasticface|sphereface|sface", re.IGNORECASE)


@dataclass(frozen=True)
class Pixels:
    """How a model takes its images. None leaves a setting to be found out."""

    range: tuple[float, float] | None = None
    channel_order: str | None = None
    layout: str | None = None

    @classmethod
    def parse(cls, pixel_range: str | Sequence[float] | None, channel_order: str | None, layout: str | None) -> Self:
        if channel_order not in (None, "rgb", "bgr") or layout not in (None, "nchw", "nhwc"):
            raise DvpfError("--channel-order is rgb or bgr, and --layout is nchw or nhwc.")
        if pixel_range is None:
            return cls(None, channel_order, layout)
        with suppress(TypeError, ValueError):
            low, high = map(float, pixel_range.split(",") if isinstance(pixel_range, str) else pixel_range)
            if -np.inf < low < high < np.inf:
                return cls((low, high), channel_order, layout)
        meaning = "the value of black and of white, such as 0,255 or -1,1"
        raise DvpfError(f"--pixel-range is {meaning}; not {pixel_range!r}.")

    def otherwise(self, found: "Pixels") -> "Pixels":
        """Return these settings, with each that was left open taken from `found`."""
        return replace(found, **{name: value for name, value in vars(self).items() if value is not None})

    def convert(self, crops: np.ndarray) -> np.ndarray:
        """Convert from uint8 RGB [n, 3, height, width]."""
        low, high = self.range or (-1, 1)
        x = crops[:, ::-1] if self.channel_order == "bgr" else crops
        x = x.transpose(0, 2, 3, 1) if self.layout == "nhwc" else x
        return np.ascontiguousarray(x, np.float32) * np.float32((high - low) / 255) + np.float32(low)

    def set_in(self, config: BackboneConfig) -> BackboneConfig:
        """Return a copy of the config, whose network gets these pixels."""
        settings = config.settings()
        settings["channel_order"] = self.channel_order or config.channel_order
        if self.range is not None:
            low, high = self.range
            settings |= {"mean": [-low / (high - low)] * 3, "std": [1 / (high - low)] * 3}
        return BackboneConfig(**settings)

    def fingerprint_with(self, fingerprint: str) -> str:
        """Return the weights' fingerprint, changed unless these are the usual pixels. Others give other vectors."""
        settings = self.range, self.channel_order
        if settings == (USUAL_PIXELS.range, USUAL_PIXELS.channel_order):
            return fingerprint
        return hashlib.sha256(f"{fingerprint}{settings}".encode()).hexdigest()[:16]


USUAL_PIXELS = Pixels((-1.0, 1.0), "rgb", "nchw")


@dataclass(frozen=True)
class Embedder:
    """A backbone as a function from uint8 RGB [n, 3, *image_size] to float32 [n, width]."""

    forward: Callable[[np.ndarray], np.ndarray]
    image_size: tuple[int, int]
    is_for_faces: bool
    record: BackboneRecord
    crop_share: float = 1.0  # of an unaligned image's shorter side
    pixels: Pixels = USUAL_PIXELS
    source: torch.nn.Module | Path | None = None  # to export: a network that takes RGB from 0 to 1, or an ONNX file

    def with_options(self, *, mirror: bool, keep_length: bool) -> "Embedder":
        """Return the embedder with the options that are on added to its record."""
        record = self.record.copy()
        if mirror:
            record["mirror"] = True
        if keep_length:
            record["keep_length"] = True
        return replace(self, record=record)


def describe_backbone(name: str, fingerprint: str | None, architecture: str | None) -> BackboneRecord:
    """Return a backbone's record. It has a loss or a training set only if the name gives one: weights do not."""
    path = Path(name)
    telling = f"{path.parent.name}/{path.name}" if path.stem in ("backbone", "model") else path.name
    losses = {found.lower() for found in _LOSSES.findall(telling)}
    training_set = _TRAINING_SETS.search(telling)
    return {
        "name": path.name if path.exists() else name,
        "fingerprint": fingerprint,
        "architecture": architecture,
        "loss": losses.pop() if len(losses) == 1 else None,
        "training_set": training_set[0] if training_set else None,
    }


def from_callable(function: Callable[[Any], Any], asked: Pixels) -> Embedder:
    """Wrap a torch module, which is given a tensor, or any other function, which is given an array."""
    pixels = asked.otherwise(USUAL_PIXELS)
    name = getattr(function, "__name__", type(function).__name__)
    module = function if isinstance(function, torch.nn.Module) else None

    def forward(crops: np.ndarray) -> np.ndarray:
        x = pixels.convert(crops)
        if module is None:
            found = function(x)
        else:
            with evaluating(module):
                found = module(torch.from_numpy(x).to(next(module.parameters(), torch.zeros(()))))
        found = found[0] if isinstance(found, tuple) else found  # AdaFace also returns the lengths
        vectors = np.asarray(found.detach().float().cpu() if isinstance(found, torch.Tensor) else found, np.float32)
        if vectors.ndim < 2 or len(vectors) != len(x):
            remedy = "Return one vector for each."
            raise DvpfError(f"The backbone {name} gave shape {vectors.shape} for {len(x)} images. {remedy}")
        return vectors.reshape(len(x), -1)

    fingerprint = None
    if module is not None:
        state = module.state_dict()
        weights = {key: v for key, v in state.items() if isinstance(v, torch.Tensor) and not v.is_quantized}
        fingerprint = pixels.fingerprint_with(checksum_of(weights)[:16])
    record = describe_backbone(name, fingerprint, None)
    record["pixels"] = asdict(pixels)
    return Embedder(forward, (TEMPLATE_SIDE, TEMPLATE_SIDE), is_for_faces=True, record=record, pixels=pixels)
