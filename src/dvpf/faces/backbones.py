"""Open a backbone by name or path: a face checkpoint, an ONNX face model, any timm model or a function.

InsightFace, MagFace, AdaFace, CVLface and EdgeFace checkpoints become a `Backbone`. Nothing in them is run.
"""

import copy
import os
import pickle
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from dvpf.data.importers.huggingface import download, hub_name
from dvpf.data.importers.text import HDF5, starts_with
from dvpf.data.stamps import BackboneRecord, is_same_backbone
from dvpf.errors import DvpfError, refusing, warn
from dvpf.faces.embedding import USUAL_PIXELS, Embedder, Pixels, describe_backbone, from_callable
from dvpf.faces.onnx_models import onnx_embedder
from dvpf.faces.published import SFACE, YUNET
from dvpf.inference.loading import load_network
from dvpf.migrations import UNRECORDED_PIXELS
from dvpf.models.backbone import BLOCKS_PER_STAGE, Backbone, BackboneConfig
from dvpf.models.base import fingerprint_of, weights_under
from dvpf.models.release import FunnelBase
from dvpf.runtime import process_device

_ARCFACE_BLOCK = {"bn1": "residual.0", "conv1": "residual.1", "bn2": "residual.2", "prelu": "residual.3"}
_ARCFACE_BLOCK |= {"conv2": "residual.4", "bn3": "residual.5", "downsample": "shortcut"}
_ARCFACE_ENDS = {"conv1": "stem.0", "bn1": "stem.1", "prelu": "stem.2"}
_ARCFACE_ENDS |= {"bn2": "embedding.0", "fc": "embedding.2", "features": "embedding.3"}
_ADAFACE_HEAD = {"0": "embedding.0", "3": "embedding.2", "4": "embedding.3"}
_EDGENEXT_BY_STEM = {24: "edgenext_xx_small", 32: "edgenext_x_small", 48: "edgenext_small", 80: "edgenext_base"}
_EDGENEXT_LAYER = "stages.0.blocks.0.conv_dw.weight"
_MAGFACE_PIXELS = Pixels((0.0, 1.0), "bgr")
_MAGFACE_EXTRA_EPS = 1e-5  # its batch norm adds 2e-5 to each variance, and torch's adds 1e-5
_PACKED = "._packed_params._packed_params"
_OTHER_FRAMEWORKS = {"dat": "dlib", "caffemodel": "Caffe", "params": "MXNet", "t7": "Lua Torch", "mlmodel": "Core ML"}
_OTHER_FRAMEWORKS |= dict.fromkeys(("pb", "tflite", "meta", "index", "data", "keras", "h5"), "TensorFlow")
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".onnx")
_TIMM_NAME = re.compile(r"[\w.-]+")  # of a model in timm's own list, such as resnet18.a1_in1k
BackboneLike = str | os.PathLike[str] | Callable[[Any], Any]


class _Unused:
    """Stands in for the classes that a training checkpoint names beside its weights."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def _as_floats(entries: dict[str, Any]) -> dict[str, Tensor]:
    """Return the tensors, with each dynamically quantised layer as an ordinary weight and bias."""
    tensors = {key: value for key, value in entries.items() if isinstance(value, Tensor)}
    for key in [key for key in entries if key.endswith(_PACKED)]:
        layer = key.removesuffix(_PACKED)
        weight, bias = entries[key]
        del tensors[f"{layer}.scale"], tensors[f"{layer}.zero_point"]
        tensors |= {f"{layer}.weight": weight.dequantize(), **({} if bias is None else {f"{layer}.bias": bias})}
    return tensors


def _from_edgeface(path: Path, weights: dict[str, Tensor]) -> Backbone:
    for layer in [key.removesuffix(".linear1.weight") for key in weights if key.endswith(".linear1.weight")]:
        # The low-rank releases hold each linear layer as two factors.
        weights[f"{layer}.weight"] = weights.pop(f"{layer}.linear2.weight") @ weights.pop(f"{layer}.linear1.weight")
        if f"{layer}.linear2.bias" in weights:
            weights[f"{layer}.bias"] = weights.pop(f"{layer}.linear2.bias")
    remedy = "Export it to ONNX and give that file."
    with refusing(f"{path} is not an EdgeFace checkpoint", remedy, KeyError, RuntimeError):
        architecture = _EDGENEXT_BY_STEM[len(weights["stem.0.weight"])]
        width = len(weights["head.fc.weight"])
        backbone = Backbone(BackboneConfig(family="edgeface", architecture=architecture, output_dim=width))
        backbone.trunk.network.load_state_dict(weights)
    return backbone.eval()


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        names = []
        with suppress(ValueError, RuntimeError):  # the format before zip files cannot be listed
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        # Lightning keeps its callbacks and arguments in the file. They are read as inert placeholders.
        with (
            torch.serialization.safe_globals([(type("Unused", (_Unused,), {}), name) for name in names]),
            warnings.catch_warnings(action="ignore"),  # torch's own deprecations, for quantised weights
        ):
            content = torch.load(path, map_location="cpu", weights_only=True)
        return _as_floats(content.get("state_dict", content))
    except pickle.UnpicklingError as error:
        problem = f"{path} is not a PyTorch state dict, or holds pickled code, which is never run"
        raise DvpfError(f"{problem}. Save its state_dict alone, or give an ONNX file.") from error
    except Exception as error:  # a damaged archive fails in many ways
        raise DvpfError(f"{path} is not a readable checkpoint ({str(error)[:200]}). Download it again.") from error


def _from_arcface(key: str) -> str:
    if block := re.fullmatch(r"layer(\d)\.(\d+)\.(\w+)\.(.+)", key):
        return f"stage{block[1]}.{block[2]}.{_ARCFACE_BLOCK[block[3]]}.{block[4]}"
    layer, _, rest = key.partition(".")
    return f"{_ARCFACE_ENDS[layer]}.{rest}"


def _from_adaface(key: str, depth: int) -> str:
    part, index, rest = key.split(".", 2)
    if part == "body":
        places = [(stage, n) for stage, count in enumerate(BLOCKS_PER_STAGE[depth], 1) for n in range(count)]
        stage, block = places[int(index)]
        return f"stage{stage}.{block}.{rest.replace('res_layer', 'residual').replace('shortcut_layer', 'shortcut')}"
    return f"stem.{index}.{rest}" if part == "input_layer" else f"{_ADAFACE_HEAD[index]}.{rest}"


def _refuse_other_frameworks(path: Path) -> None:
    suffix = path.name.lower().removesuffix(".bz2").rpartition(".")[2]
    framework = "Keras" if starts_with(path, HDF5) else _OTHER_FRAMEWORKS.get(suffix.partition("-")[0])
    if framework:
        remedy = f"Convert it to ONNX, or embed the photos with {framework} and give dvpf the vectors."
        raise DvpfError(f"{path} is a {framework} model, which dvpf cannot run. {remedy}")


def _is_magface(path: Path, prefix: str, asked: Pixels) -> bool:
    """Whether it is MagFace, which has ArcFace's layers under `features.`. Asking for ArcFace's pixels denies that."""
    if (asked.range, asked.channel_order) == (USUAL_PIXELS.range, USUAL_PIXELS.channel_order):
        return False
    return "features" in prefix.split(".") or describe_backbone(str(path), None, None)["loss"] == "magface"


def _from_iresnet(path: Path, tensors: dict[str, Tensor], asked: Pixels) -> Backbone:
    anchors = {"input_layer.0.weight": "adaface", "features.running_mean": "arcface"}
    found = ((key.removesuffix(end), family) for key in tensors for end, family in anchors.items() if key.endswith(end))
    prefix, family = next(found, ("", ""))
    tensors = weights_under(prefix, tensors)
    blocks = {match[0] for key in tensors if (match := re.match(r"(layer\d|body)\.\d+\.", key))}
    depth = next((depth for depth, counts in BLOCKS_PER_STAGE.items() if sum(counts) == len(blocks)), None)
    if not family or depth is None:
        raise KeyError("no iResNet layers")
    weights = {_from_arcface(k) if family == "arcface" else _from_adaface(k, depth): v for k, v in tensors.items()}
    # AdaFace's own release was trained on BGR. CVLface's, whose layers lie under `net.`, on RGB.
    order = "bgr" if family == "adaface" and not prefix.endswith("net.") else "rgb"
    width = len(weights["embedding.2.weight"])
    config = BackboneConfig(family=family, architecture=f"iresnet{depth}", channel_order=order, output_dim=width)
    if family == "arcface" and _is_magface(path, prefix, asked):
        config = _MAGFACE_PIXELS.set_in(config)
        weights |= {key: v.float() + _MAGFACE_EXTRA_EPS for key, v in weights.items() if key.endswith("running_var")}
    backbone = Backbone(config)
    backbone.trunk.network.load_state_dict(weights)
    return backbone.eval()


def convert_checkpoint(path: Path, asked: Pixels | None = None) -> Backbone:
    """Return the checkpoint as a backbone that feeds it the pixels that it was trained on."""
    _refuse_other_frameworks(path)
    tensors = _read_tensors(path)
    if edgenext := [key.removesuffix(_EDGENEXT_LAYER) for key in tensors if key.endswith(f"model.{_EDGENEXT_LAYER}")]:
        return _from_edgeface(path, weights_under(edgenext[0], tensors))
    problem = f"{path} is not EdgeFace, or an ArcFace, MagFace or AdaFace iResNet-18, 34, 50 or 100"
    with refusing(problem, "Export other face models to ONNX and give that file.", KeyError, ValueError, RuntimeError):
        return _from_iresnet(path, tensors, asked or Pixels())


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
    remedy = "Give a checkpoint, an .onnx file, or a name such as sface or timm/resnet18.a1_in1k."
    with refusing(problem, remedy, Exception):  # timm passes on whatever the Hub client raises
        network: Any = timm.create_model(source, pretrained=True, num_classes=0).eval()
    return as_timm_made_it(network)


def as_timm_made_it(network: Any) -> tuple[Backbone, float]:
    """Return a timm model without its classifier, and with the preprocessing that it was published with."""
    import timm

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
    copy_weights(network, backbone.trunk.network)
    return backbone.eval(), data["crop_pct"]


def copy_weights(source: torch.nn.Module, target: torch.nn.Module) -> None:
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
    if name.endswith(".onnx") or SFACE.find(name):
        remedy = "Run `dvpf embed` with it, and train on the vectors."
        raise DvpfError(f"{name}: an ONNX model cannot be fine-tuned. {remedy}")
    whole = _open(name)[0]
    size = list(image_size) if image_size and whole.config.family == "timm" else whole.config.image_size
    settings = whole.config.settings() | {"last_layer": last_layer, "image_size": size}
    try:
        cut = Backbone(BackboneConfig(**settings)).eval()
        copy_weights(whole.trunk.network, cut.trunk.network)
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
    if sface := SFACE.find(name):
        return replace(onnx_embedder(sface, pixels), own_detector=YUNET.name)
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
        record["pixels"] = asdict(asked)  # so that `export` and `verify` feed it alike
    device = process_device()
    torch.nn.Module.to(backbone, device, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]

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


def record_in(funnel: FunnelBase) -> BackboneRecord:
    return cast(BackboneRecord, (funnel.config.provenance or {}).get("backbone") or {})


def embedder_for(funnel: FunnelBase, source: BackboneLike) -> Embedder:
    """Return the backbone, run as it was for the funnel's training rows. Another backbone is refused."""
    return embedder_behind(record_in(funnel), funnel.input_shape, source)


def embedder_behind(trained: BackboneRecord, input_shape: tuple[int, ...], source: BackboneLike) -> Embedder:
    """Return the backbone, run as its record `trained` says, for a funnel that takes rows of `input_shape`."""
    embedder = _as_trained(trained, source)
    width = embedder.forward(np.zeros((1, 3, *embedder.image_size), np.uint8)).shape[1]
    if input_shape != (width,):
        problem = f"{embedder.record['name']} gives vectors of width {width}, and the funnel takes {input_shape}"
        raise DvpfError(f"{problem}. Give the backbone that it was trained behind.")
    return embedder.with_options(mirror=bool(trained.get("mirror")), keep_length=bool(trained.get("keep_length")))
