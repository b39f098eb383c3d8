"""Open the backbone that goes into one model with a funnel, and run the one that such a model holds."""

import copy
import os
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from dvpf.errors import DvpfError, refusing
from dvpf.faces.backbones import BackboneLike, as_timm_made_it, copy_weights, embedder_for, load_embedder, record_in
from dvpf.faces.embedding import Embedder
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.models.funnel_with_backbone import FunnelWithBackbone
from dvpf.models.release import FunnelBase

_REBUILT_TOLERANCE = 1e-2  # of the largest output; a module may run in half precision
_EXPORT_INSTEAD = "Any other backbone can go into one graph with the funnel, as an ONNX file: `dvpf export --backbone`."


def _as_a_function_ran(module: Any, embedder: Embedder, width: int) -> Backbone:
    """Rebuild a timm module as `embed` runs any module: on face crops, and with its classifier if it has one."""
    family = "edgeface" if module.num_classes else "timm"  # these two differ only in that classifier
    config = BackboneConfig(family=family, architecture=module.pretrained_cfg["architecture"], output_dim=width)
    backbone = Backbone(embedder.pixels.set_in(config)).eval()
    copy_weights(module, backbone.trunk.network)
    crops = np.random.default_rng(0).integers(256, size=(2, 3, *embedder.image_size), dtype=np.uint8)
    expected = embedder.forward(crops)
    found = backbone(torch.from_numpy(crops)).detach().numpy()
    if np.abs(found - expected).max() > _REBUILT_TOLERANCE * np.abs(expected).max():
        raise ValueError("it gives other vectors")
    return backbone


def _from_timm_module(funnel: FunnelBase, module: Any) -> tuple[Backbone, Embedder]:
    """`embed` gives a module other pixels than the same model by name, so only the funnel's record can choose."""
    trained = record_in(funnel)
    if not trained.get("fingerprint"):
        raise DvpfError(
            "The funnel does not record its backbone, so which pixels this timm module had is unknown. For timm's own "
            "preprocessing, give the model's name, or a folder that timm.models.save_for_hf wrote."
        )
    problem = f"This {type(module).__name__} cannot be rebuilt from its timm name, as loading would have to"
    with refusing(problem, _EXPORT_INSTEAD, ValueError, RuntimeError, AssertionError, AttributeError):
        if trained.get("architecture"):  # a module's record has none
            headless = copy.deepcopy(module).cpu().float().eval()
            headless.reset_classifier(0)
            backbone, crop_share = as_timm_made_it(headless)
            backbone.name_or_path = backbone.config.architecture
            backbone, embedder = backbone_for(funnel, backbone)
            return backbone, replace(embedder, crop_share=crop_share)
        embedder = embedder_for(funnel, module)
        return _as_a_function_ran(module, embedder, funnel.input_shape[0]), embedder


def backbone_for(funnel: FunnelBase, source: BackboneLike) -> tuple[Backbone, Embedder]:
    """Return the funnel's backbone as a network that can be saved, with the way in which `embed` runs it."""
    if isinstance(source, torch.nn.Module) and "architecture" in getattr(source, "pretrained_cfg", {}):
        return _from_timm_module(funnel, source)
    is_name = isinstance(source, str | os.PathLike)
    if not isinstance(source, Backbone) and (not is_name or str(source).lower().endswith(".onnx")):
        given = "An ONNX model" if is_name else f"A {type(source).__name__}"
        raise DvpfError(
            f"{given} cannot be saved inside a torch model. Give a face checkpoint, a timm model or a saved backbone. "
            f"{_EXPORT_INSTEAD}"
        )
    embedder = embedder_for(funnel, source)
    return cast(Backbone, embedder.source), embedder


def check_backbone(model: FunnelWithBackbone) -> None:
    """Refuse a model whose backbone is no longer the one that the funnel's figures are about."""
    if not model.has_its_backbone():
        raise DvpfError(
            "The backbone's weights have changed since it was joined to the funnel, which may hide nothing behind it. "
            "Embed with `model.backbone`, and train a funnel on those vectors."
        )


def embedder_in(model: FunnelWithBackbone) -> Embedder:
    """Return the model's own backbone, run as the model runs it."""
    check_backbone(model)
    config = model.config
    embedder = replace(load_embedder(model.backbone), is_for_faces=config.expects_faces, crop_share=config.crop_share)
    return embedder.with_options(mirror=config.mirror, keep_length=not config.unit_embeddings)
