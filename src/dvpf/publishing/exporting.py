"""ONNX graphs of a funnel, alone or behind its backbone."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.errors import DvpfError
from dvpf.faces.embedder import Embedder, Pixels
from dvpf.faces.onnx_models import read_model
from dvpf.models.release import FunnelBase

_OPSET = 20


class _Graph(nn.Module):
    def __init__(self, backbone: nn.Module, funnel: FunnelBase, unit_input: bool, unit_output: bool) -> None:
        super().__init__()
        self.backbone = backbone
        self.funnel = funnel
        self.unit_input = unit_input
        self.unit_output = unit_output

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        x = self.backbone(x)
        given = F.normalize(x) if self.unit_input else x
        # The gallery and other callers cannot be told of a refusal, but a row of NaN matches nothing.
        z = self.funnel.blind(self.funnel.unguarded(given, noise=noise, normalize=self.unit_output))
        return self.funnel.guard(z, self.funnel.accepts(given))


class _Converter(nn.Module):
    """RGB from 0 to 1 -> the pixels that an ONNX backbone takes."""

    def __init__(self, pixels: Pixels, dtype: torch.dtype) -> None:
        super().__init__()
        self.pixels = pixels
        self.number_type = dtype

    def forward(self, x: Tensor) -> Tensor:
        low, high = self.pixels.range or (-1, 1)
        x = (x.flip(1) if self.pixels.channel_order == "bgr" else x) * (high - low) + low
        x = x.permute(0, 2, 3, 1) if self.pixels.layout == "nhwc" else x
        return (x if self.number_type.is_floating_point else x.round()).to(self.number_type)


class _AsRows(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1).float()


def _trace(module: nn.Module, inputs: dict[str, Tensor], output: str, opset: int) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    rows = torch.export.Dim("rows")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the exporter's own deprecations
        program: Any = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[output],
            dynamic_shapes=tuple({0: rows} for _ in inputs),
            opset_version=opset,
            verbose=False,
        )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with local paths
    return program.model_proto


def _noise(funnel: FunnelBase) -> dict[str, Tensor]:
    return {"noise": funnel.draw_noise(2, seed=0)} if funnel.config.noise_dim else {}


def _open_backbone(path: Path) -> tuple[Any, int]:
    """Read a backbone with one output, in an operator set that torch can also write, and return both."""
    import onnx

    model = read_model(path)
    del model.graph.output[1:]
    opset = next(one.version for one in model.opset_import if one.domain in ("", "ai.onnx"))
    try:
        model = onnx.version_converter.convert_version(model, _OPSET) if opset < _OPSET else model
    except RuntimeError as error:
        raise DvpfError(
            f"{path} cannot be brought to ONNX operator set {_OPSET} ({error}). Export it again."
        ) from error
    return onnx.compose.add_prefix(model, "backbone/"), max(opset, _OPSET)


def _behind_onnx(path: Path, embedder: Embedder, graph: _Graph) -> Any:
    """Join three graphs: the conversion of pixels, an ONNX backbone, and the funnel."""
    import onnx

    backbone, opset = _open_backbone(path)
    entry = backbone.graph.input[0]
    exit_ = backbone.graph.output[0]
    taken, given = (
        torch.from_numpy(np.zeros(1, onnx.helper.tensor_dtype_to_np_dtype(one.type.tensor_type.elem_type))).dtype
        for one in (entry, exit_)
    )
    before = _trace(_Converter(embedder.pixels, taken), {"x": torch.rand(2, 3, *embedder.image_size)}, "pixels", opset)
    width = graph.funnel.input_shape[0]
    shape = [side.dim_value or width for side in exit_.type.tensor_type.shape.dim[1:]] or graph.funnel.input_shape
    after = _trace(graph, {"embedding": torch.rand(2, *shape).to(given), **_noise(graph.funnel)}, "z", opset)
    before = onnx.compose.add_prefix(before, "pixels/", rename_inputs=False, rename_outputs=False)
    if batch := entry.type.tensor_type.shape.dim[0].dim_value:  # a backbone with a fixed batch fixes the whole graph's
        for value in (*before.graph.input, *after.graph.input, *after.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = batch
    for part in (before, backbone, after):
        part.ir_version = max(one.ir_version for one in (before, backbone, after))
        del part.metadata_props[:]
    joined = onnx.compose.merge_models(before, backbone, [("pixels", entry.name)])
    return onnx.compose.merge_models(joined, after, [(exit_.name, "embedding")])


def accepting_every_row(model: Any) -> Any:
    """Return a copy whose input check has no limits, so that made-up rows can test the rest of the graph."""
    from onnx import numpy_helper

    model = copy.deepcopy(model)
    for tensor in model.graph.initializer:
        if tensor.name.endswith("input_check.limits"):
            tensor.CopyFrom(numpy_helper.from_array(np.full(tensor.dims, np.inf, np.float32), tensor.name))
    return model


def onnx_model(funnel: FunnelBase, embedder: Embedder | None, normalize: bool) -> Any:
    """Build the graph from `x` and, if the funnel is random, `noise` to `z`, which is NaN for a refused row."""
    if embedder is None:
        x = funnel.example_input(2, torch.Generator().manual_seed(0))
        return _trace(_Graph(nn.Identity(), funnel, False, normalize), {"x": x, **_noise(funnel)}, "z", _OPSET)
    unit_input = embedder.is_for_faces and not embedder.record.get("keep_length")
    if isinstance(embedder.source, Path):
        return _behind_onnx(embedder.source, embedder, _Graph(_AsRows(), funnel, unit_input, normalize))
    if embedder.source is None:
        raise DvpfError("A function cannot be exported as a backbone. Export it to ONNX yourself, and give that file.")
    graph = _Graph(copy.deepcopy(embedder.source).cpu(), funnel, unit_input, normalize)
    return _trace(graph, {"x": torch.rand(2, 3, *embedder.image_size), **_noise(funnel)}, "z", _OPSET)
