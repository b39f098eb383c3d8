"""Open a backbone by name or path: a face checkpoint, an ONNX face model, any timm model or a function."""

import copy
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from dvpf.data.importers.huggingface import download, hub_name
from dvpf.data.refusals import refusing
from dvpf.data.stamps import BackboneRecord, is_same_backbone
from dvpf.errors import DvpfError, warn
from dvpf.faces.checkpoints import convert_checkpoint
from dvpf.faces.embedder import Embedder, Pixels, describe_backbone, from_callable
from dvpf.faces.onnx_models import onnx_embedder
from dvpf.inference.loading import load_network
from dvpf.migrations_data import UNRECORDED_PIXELS
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.models.base import fingerprint_of
from dvpf.models.release import FunnelBase
from dvpf.runtime import process_device

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".onnx")
_TIMM_NAME = re.compile(r"[\w.-]+")  # of a model in timm's own list, such as resnet18.a1_in1k

BackboneLike = str | os.PathLike[str] | Callable[[Any], Any]


def _expanded(source: str | os.PathLike[str]) -> str:
    """Expand a leading ~. No other name becomes a path, which on Windows would turn a Hub id's / into a backslash."""
    name = os.fspath(source)
    return str(Path(name).expanduser()) if name.startswith("~") else name


def _describe(name: str, backbone: Backbone, other_range: str = "") -> BackboneRecord:
    config = backbone.config
    fingerprint = fingerprint_of(backbone.state_dict(), config.channel_order + other_range, with_names=False)
    return describe_backbone(name, fingerprint, config.architecture)


def _from_timm(name: str, source: str) -> tuple[Backbone, float]:
    import timm

    problem = f"The backbone {name!r} is not a file here, and timm could not load it"
    remedy = "Give a checkpoint, an .onnx file, or a name such as timm/resnet18.a1_in1k."
    with refusing(problem, remedy, Exception):  # timm passes on whatever the Hub client raises
        network: Any = timm.create_model(source, pretrained=True, num_classes=0).eval()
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
    names = {key: key.removeprefix("model.").replace(".", "_") for key in target.state_dict()}
    remedy = "Use it whole, at its own size."
    with refusing("This backbone cannot be rebuilt in that form", remedy, KeyError, RuntimeError):
        target.load_state_dict({key: weights[name] for key, name in names.items()})


def _open(name: str, pixels: Pixels | None = None) -> tuple[Backbone, float]:
    """Return the backbone, and the share of an unaligned image that it should see."""
    path = Path(name)
    if path.is_file():
        return convert_checkpoint(path, pixels), 1.0
    if (path / "config.json").is_file() and b"dvpf_backbone" in (path / "config.json").read_bytes():
        return load_network(path), 1.0
    if (path / "saved_model.pb").is_file():
        return convert_checkpoint(path / "saved_model.pb"), 1.0  # which explains that it is TensorFlow's
    is_cvlface = "cvlface" in name.lower()
    if path.is_dir() and is_cvlface:
        return convert_checkpoint(path / "model.safetensors"), 1.0
    if path.is_dir():
        return _from_timm(name, f"local-dir:{name}")
    if path.suffix not in _CHECKPOINT_SUFFIXES:
        if _TIMM_NAME.fullmatch(name):
            return _from_timm(name, name)
        if (repository := hub_name(name)) and is_cvlface:
            return convert_checkpoint(download(repository, "model.safetensors")), 1.0
        if repository:
            return _from_timm(name, f"hf-hub:{repository}")
    raise DvpfError(f"The backbone {name} does not exist. Check the path.")


def load_trainable_backbone(
    source: str | os.PathLike[str], last_layer: str | None, image_size: Sequence[int] | None
) -> tuple[Backbone, BackboneRecord]:
    """Return a backbone to fine-tune, cut after `last_layer`, and the record of where it came from."""
    name = _expanded(source)
    if name.endswith(".onnx"):
        remedy = "Run `dvpf embed` with it, and train on the vectors."
        raise DvpfError(f"{name}: an ONNX model cannot be fine-tuned. {remedy}")
    whole = _open(name)[0]
    size = list(image_size) if image_size and whole.config.family == "timm" else whole.config.image_size
    settings = whole.config.settings() | {"last_layer": last_layer, "image_size": size}
    try:
        cut = Backbone(BackboneConfig(**settings)).eval()
        _copy_weights(whole.trunk.network, cut.trunk.network)
        with torch.no_grad():
            cut.config.output_dim = cut(torch.zeros(1, 3, *size)).shape[1]
    except (ValueError, RuntimeError, AssertionError, AttributeError) as error:
        raise DvpfError(f"{name} cannot be used with this --backbone-layer and image size: {error}") from error
    return cut, _describe(name, whole)


def load_embedder(source: BackboneLike, pixels: Pixels | None = None) -> Embedder:
    pixels = pixels or Pixels()
    if isinstance(source, Backbone):
        return _torch_embedder(source.name_or_path or "a backbone", copy.deepcopy(source).cpu().eval(), 1.0, pixels)
    if callable(source):
        return from_callable(source, pixels)
    name = _expanded(source)
    if name.lower().endswith(".onnx") and Path(name).is_file():
        return onnx_embedder(Path(name), pixels)
    return _torch_embedder(name, *_open(name, pixels), pixels)


def _torch_embedder(name: str, backbone: Backbone, crop_share: float, asked: Pixels) -> Embedder:
    """Wrap a network. Pixels that are asked for overrule its own, and change its fingerprint only if they differ."""
    if asked.layout == "nhwc":
        raise DvpfError(f"{name} takes its channels first. --layout is for ONNX models and functions.")
    own = cast(BackboneConfig, backbone.config)
    config = asked.set_in(own)
    is_rescaled = not np.allclose([config.mean, config.std], [own.mean, own.std])
    if is_rescaled or config.channel_order != own.channel_order:
        weights = backbone.state_dict()
        backbone = Backbone(config).eval()
        backbone.load_state_dict(weights)
    record = _describe(name, backbone, str(asked.range) if is_rescaled else "")
    if asked != Pixels():
        record["pixels"] = asked.record()  # so that `export` and `verify` feed it alike
    device = process_device()
    torch.nn.Module.to(backbone, device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(crops: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return np.asarray(backbone(torch.from_numpy(crops).to(device)).cpu())

    height, width = backbone.config.image_size
    return Embedder(forward, (height, width), own.family != "timm", record, crop_share, source=backbone)


def _as_trained(trained: BackboneRecord, source: BackboneLike) -> Embedder:
    """Load the backbone with the pixels that it had for the funnel, which fits no other vectors."""
    stored = trained.get("pixels")
    pixels = Pixels.parse(stored["range"], stored["channel_order"], stored["layout"]) if stored else None
    embedder = load_embedder(source, pixels)
    if is_same_backbone(trained, embedder.record):
        return embedder
    if not stored and isinstance(embedder.source, Backbone):
        embedder = load_embedder(source, Pixels(**UNRECORDED_PIXELS))
        if is_same_backbone(trained, embedder.record):
            warn(
                f"The funnel was trained behind {trained['name']} with RGB from -1 to 1, so it gets those again. They "
                "are not the pixels that it was made for: embed and train again for its full accuracy."
            )
            return embedder
    name = getattr(source, "__name__", type(source).__name__) if callable(source) else Path(source).name
    problem = f"The funnel was trained behind {trained['name']}, and would hide nothing behind {name}"
    raise DvpfError(f"{problem}. Give that backbone.")


def embedder_for(funnel: FunnelBase, source: BackboneLike) -> Embedder:
    """Return the backbone, run as it was for the funnel's training rows. Another backbone is refused."""
    trained = cast(BackboneRecord, (funnel.config.provenance or {}).get("backbone") or {})
    return embedder_behind(trained, funnel.input_shape, source)


def embedder_behind(trained: BackboneRecord, input_shape: tuple[int, ...], source: BackboneLike) -> Embedder:
    """Do as `embedder_for`, from the record of the backbone that an exported funnel was `trained` behind."""
    embedder = _as_trained(trained, source)
    width = embedder.forward(np.zeros((1, 3, *embedder.image_size), np.uint8)).shape[1]
    if input_shape != (width,):
        problem = f"{embedder.record['name']} gives vectors of width {width}, and the funnel takes {input_shape}"
        raise DvpfError(f"{problem}. Give the backbone that it was trained behind.")
    return embedder.with_options(mirror=bool(trained.get("mirror")), keep_length=bool(trained.get("keep_length")))
