"""Convert InsightFace, MagFace, AdaFace, CVLface and EdgeFace checkpoints to a `Backbone`. Nothing in them is run."""

import pickle
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from dvpf.data.importers.text import HDF5, starts_with
from dvpf.data.refusals import refusing
from dvpf.errors import DvpfError
from dvpf.faces.embedder import USUAL_PIXELS, Pixels, describe_backbone
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.models.iresnet import BLOCKS_PER_STAGE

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


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _from_iresnet(path: Path, tensors: dict[str, Tensor], asked: Pixels) -> Backbone:
    anchors = {"input_layer.0.weight": "adaface", "features.running_mean": "arcface"}
    found = ((key.removesuffix(end), family) for key in tensors for end, family in anchors.items() if key.endswith(end))
    prefix, family = next(found, ("", ""))
    tensors = _under(prefix, tensors)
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
        return _from_edgeface(path, _under(edgenext[0], tensors))
    problem = f"{path} is not EdgeFace, or an ArcFace, MagFace or AdaFace iResNet-18, 34, 50 or 100"
    with refusing(problem, "Export other face models to ONNX and give that file.", KeyError, ValueError, RuntimeError):
        return _from_iresnet(path, tensors, asked or Pixels())
