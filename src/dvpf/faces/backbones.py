"""Open a backbone by name or path: an iResNet checkpoint, an ONNX face model or any timm model."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dvpf.data.stamps import file_digest
from dvpf.errors import DvpfError, missing_extra
from dvpf.faces.checkpoints import convert_checkpoint
from dvpf.loading import load_network, looks_like_hub_id
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.releasing import best_device

_TRAINING_SETS = re.compile(r"webface\d+m|ms1mv\d|glint360k|casia|vgg2|w600k|in\d+k", re.IGNORECASE)
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".onnx")


@dataclass(frozen=True)
class Embedder:
    """uint8 RGB [n, 3, *image_size] -> float32 [n, width]"""

    forward: Callable[[np.ndarray], np.ndarray]
    image_size: tuple[int, int]
    is_for_faces: bool
    record: dict[str, Any]
    crop_share: float = 1.0  # of an unaligned image's shorter side


def _record(name: str, fingerprint: str, architecture: str | None, loss: str | None) -> dict[str, Any]:
    shown = Path(name).name if Path(name).exists() else name
    training_set = _TRAINING_SETS.search(name)
    return {
        "name": shown,
        "fingerprint": fingerprint,
        "architecture": architecture,
        "loss": loss,
        "training_set": training_set[0] if training_set else None,
    }


def _describe(name: str, backbone: Backbone) -> dict[str, Any]:
    config = backbone.config
    digest = hashlib.sha256(config.channel_order.encode())
    for _, weights in sorted(backbone.state_dict().items()):
        digest.update(weights.float().numpy().tobytes())
    return _record(
        name, digest.hexdigest()[:16], config.architecture, None if config.family == "timm" else config.family
    )


def _from_timm(name: str) -> tuple[Backbone, float]:
    import timm

    try:
        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
        network: Any = timm.create_model(source, pretrained=True, num_classes=0).eval()
    except Exception as error:  # timm passes on whatever the Hub client raises
        raise DvpfError(
            f"The backbone {name!r} is not a file here, and timm could not load it ({str(error)[:200]}). "
            "Give a checkpoint, an .onnx file, or a name such as timm/resnet18.a1_in1k."
        ) from error
    data = timm.data.resolve_model_data_config(network)
    with torch.no_grad():
        width = network(torch.zeros(1, *data["input_size"])).shape[1]
    config = BackboneConfig(
        family="timm",
        architecture=network.pretrained_cfg["architecture"],
        output_dim=width,
        image_size=list(data["input_size"][1:]),
        mean=list(data["mean"]),
        std=list(data["std"]),
    )
    backbone = Backbone(config)
    _copy_weights(network, backbone.trunk.network)
    return backbone.eval(), data["crop_pct"]


def _copy_weights(source: torch.nn.Module, target: torch.nn.Module) -> None:
    # Feature extractors in timm flatten nested layers and join their names with underscores.
    weights = {key.replace(".", "_"): v for key, v in (*source.named_buffers(), *source.state_dict().items())}
    try:
        target.load_state_dict(
            {key: weights[key.removeprefix("model.").replace(".", "_")] for key in target.state_dict()}
        )
    except (KeyError, RuntimeError) as error:
        raise DvpfError(
            f"This backbone cannot be rebuilt in that form ({str(error)[:200]}). Use it whole, at its own size."
        ) from error


def _open(name: str) -> tuple[Backbone, float]:
    path = Path(name)
    if path.is_file():
        return convert_checkpoint(path), 1.0
    if (path / "config.json").is_file() and b"dvpf_backbone" in (path / "config.json").read_bytes():
        return load_network(path), 1.0
    if "cvlface" in name.lower() and (path.is_dir() or looks_like_hub_id(name)):
        return convert_checkpoint(
            path / "model.safetensors" if path.is_dir() else download(name, "model.safetensors")
        ), 1.0
    if (path / "saved_model.pb").is_file():
        return convert_checkpoint(path / "saved_model.pb"), 1.0  # which explains that it is TensorFlow's
    if path.suffix in _CHECKPOINT_SUFFIXES:
        raise DvpfError(f"The backbone {name} does not exist. Check the path.")
    return _from_timm(name)


def download(repo: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file))
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(
            f"Could not download {file} from {repo} ({type(error).__name__}). Fetch it yourself and give its path."
        ) from error


def load_trainable_backbone(
    source: str | os.PathLike[str], last_layer: str | None, image_size: Sequence[int] | None
) -> tuple[Backbone, dict[str, Any]]:
    """A backbone to fine-tune, cut after `last_layer`, and the record of where it came from."""
    name = os.fspath(source)
    if name.endswith(".onnx"):
        raise DvpfError(
            f"{name}: an ONNX model cannot be fine-tuned. Run `dvpf embed` with it, and train on the vectors."
        )
    whole = _open(name)[0]
    size = list(image_size) if image_size and whole.config.family == "timm" else whole.config.image_size
    try:
        cut = Backbone(
            BackboneConfig(**{**whole.config.settings(), "last_layer": last_layer, "image_size": size})
        ).eval()
        _copy_weights(whole.trunk.network, cut.trunk.network)
        with torch.no_grad():
            cut.config.output_dim = cut(torch.zeros(1, 3, *size)).shape[1]
    except (ValueError, RuntimeError, AssertionError, AttributeError) as error:
        raise DvpfError(f"{name} cannot be used with this --backbone-layer and image size: {error}") from error
    return cut, _describe(name, whole)


def _onnx_embedder(path: Path) -> Embedder:
    try:
        import onnxruntime
    except ImportError as error:
        raise missing_extra("An ONNX backbone", "onnx") from error
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        (entry,) = session.get_inputs()
        batch, channels, height, width = entry.shape
    except Exception as error:  # onnxruntime's errors derive from Exception directly
        raise DvpfError(
            f"{path} is not an ONNX model with one image input ({str(error)[:200]}). Export it again."
        ) from error
    if channels != 3:
        raise DvpfError(f"{path} takes {entry.shape}. Export it to take RGB as [n, 3, height, width].")

    def forward(pixels: np.ndarray) -> np.ndarray:
        x = (pixels.astype(np.float32) / 127.5 - 1).astype(np.float16 if "float16" in entry.type else np.float32)
        parts = np.split(x, len(x)) if batch == 1 else [x]
        return np.concatenate([session.run(None, {entry.name: part})[0] for part in parts]).reshape(len(x), -1)

    size = (height, width) if isinstance(height, int) and isinstance(width, int) else (112, 112)
    return Embedder(forward, size, True, _record(str(path), file_digest(path), None, None))


def load_embedder(source: str | os.PathLike[str]) -> Embedder:
    name = os.fspath(source)
    if name.endswith(".onnx") and Path(name).is_file():
        return _onnx_embedder(Path(name))
    backbone, crop_share = _open(name)
    record, device = _describe(name, backbone), best_device()
    torch.nn.Module.to(backbone, device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(pixels: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return np.asarray(backbone(torch.from_numpy(pixels).to(device)).cpu())

    height, width = backbone.config.image_size
    return Embedder(forward, (height, width), backbone.config.family != "timm", record, crop_share)
