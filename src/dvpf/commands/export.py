"""`dvpf export`: build the ONNX graph of a funnel, alone or behind its backbone, and check it against torch."""

import copy
import json
import logging
import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.data.atomic import atomic_path
from dvpf.data.labels import read_identities
from dvpf.data.outputs import output_file
from dvpf.data.readers import Data, read_joined
from dvpf.data.splits import groups_of
from dvpf.errors import DvpfError, explaining_memory, refusing, warn
from dvpf.faces.backbones import embedder_for
from dvpf.faces.embedding import Embedder, Pixels, embed_crops
from dvpf.faces.joining import embedder_in
from dvpf.faces.onnx_models import open_session, read_model
from dvpf.inference.evidence import Sample, add_evidence, evidence_of
from dvpf.inference.input_checks import PopulationCheck, accepted_rows, length_limits
from dvpf.inference.loading import FunnelLike, funnel_in, load_network, run_folder_of
from dvpf.inference.releasing import as_input_of
from dvpf.inference.threshold_notice import measure_notice
from dvpf.models.funnel_with_backbone import FunnelWithBackbone
from dvpf.models.parts import ENCODER
from dvpf.models.release import FunnelBase
from dvpf.publishing.attachment import attached_audit, check_gate
from dvpf.training.run_folder import enrolled_rows_of
from dvpf_gallery.fitted import fingerprints_as_text
from dvpf_gallery.scores import aligned, in_blocks

_OPSET = 20
_TOLERANCE = 1e-3  # of the largest output
_BACKBONE_TOLERANCE = 1e-2  # deep networks round more, above all in half precision
_PROBE_ROWS = 5
_LEAST_ROWS = 20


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


def _noise(funnel: FunnelBase, rows: int = 2, seed: int = 0) -> dict[str, Tensor]:
    return {"noise": funnel.draw_noise(rows, seed)} if funnel.config.noise_dim else {}


def _open_backbone(path: Path) -> tuple[Any, int]:
    """Read a backbone with one output, in an operator set that torch can also write, and return both."""
    import onnx

    model = read_model(path)
    del model.graph.output[1:]
    opset = next(one.version for one in model.opset_import if one.domain in ("", "ai.onnx"))
    if opset < _OPSET:
        with refusing(f"{path} cannot be brought to ONNX operator set {_OPSET}", "Export it again.", RuntimeError):
            model = onnx.version_converter.convert_version(model, _OPSET)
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


def _accepting_every_row(model: Any) -> Any:
    """Return a copy whose input check has no limits, so that made-up rows can test the rest of the graph."""
    from onnx import numpy_helper

    model = copy.deepcopy(model)
    for tensor in model.graph.initializer:
        if tensor.name.endswith("input_check.limits"):
            tensor.CopyFrom(numpy_helper.from_array(np.full(tensor.dims, np.inf, np.float32), tensor.name))
    return model


def _onnx_model(funnel: FunnelBase, embedder: Embedder | None, normalize: bool) -> Any:
    """Build the graph from `x` and, if the funnel is random, `noise` to `z`, which is NaN for a refused row."""
    if embedder is None:
        x = funnel.example_input(2, torch.Generator().manual_seed(0))
        return _trace(_Graph(nn.Identity(), funnel, False, normalize), {"x": x, **_noise(funnel)}, "z", _OPSET)
    unit_input = embedder.gives_unit_vectors
    if isinstance(embedder.source, Path):
        return _behind_onnx(embedder.source, embedder, _Graph(_AsRows(), funnel, unit_input, normalize))
    if embedder.source is None:
        raise DvpfError("A function cannot be exported as a backbone. Export it to ONNX yourself, and give that file.")
    graph = _Graph(copy.deepcopy(embedder.source).cpu(), funnel, unit_input, normalize)
    return _trace(graph, {"x": torch.rand(2, 3, *embedder.image_size), **_noise(funnel)}, "z", _OPSET)


def _metadata(funnel: FunnelBase, enrolled_rows: np.ndarray | None) -> dict[str, str]:
    """Return all that a program without torch must know to check the graph's inputs and compare its outputs."""
    return {
        "fingerprint": funnel.fingerprint(),
        "thresholds": json.dumps(funnel.audited_thresholds() or None),
        "impostors": json.dumps(evidence_of(funnel).to_json()["impostors"]),
        "blocks": str(funnel.config.blocks),
        "backbone": json.dumps((funnel.config.provenance or {}).get("backbone")),
        "lengths": json.dumps(length_limits(funnel)),
        "enrolled": json.dumps(funnel.config.enrolled),
        "enrolled_rows": json.dumps(None if enrolled_rows is None else fingerprints_as_text(enrolled_rows)),
    }


def _warn_of_enrolled(output: Path, people: int, knows_rows: bool) -> None:
    warn(
        f"This funnel was fitted on {people:,} people of a gallery, and tells who they are. Only you can read "
        f"{output}. Guard it as you guard the gallery, and do not ship it to clients."
    )
    if not knows_rows:
        warn(
            "A gallery on this graph will count all its people as unknown, and none as fitted. To have them counted, "
            "export the run's own folder, without a backbone."
        )


def _measure_on(funnel: FunnelBase, data: Data, column: str | None, identity: str | None) -> None:
    """Measure the funnel's evidence. Rows unlike its training rows are refused, or it would vouch for another model."""
    if funnel.config.enrolled and funnel.measured("impostors"):
        raise DvpfError(
            "This funnel has its impostor scores. Those among the rows that it was fitted on are lower, and would let "
            "strangers match. Leave out --data."
        )
    table = read_joined(data, column)
    if table is None or len(table) < _LEAST_ROWS:
        raise DvpfError(f"--data needs at least {_LEAST_ROWS} rows, and ideally the thousands that trained the funnel.")
    table = as_input_of(funnel, table)
    people = groups_of(read_identities([table], identity), len(table))
    sample = Sample.of(table, np.arange(len(table)), people)
    if not funnel.takes_images:
        is_filled = sample.x.any(1)
        sample = Sample(sample.x[is_filled], sample.people[is_filled])
        population = PopulationCheck(funnel, sample.people)
        population.add(sample.x)
        is_accepted = len(sample.x) and accepted_rows(funnel, sample.x).mean() > 0.5
        if not is_accepted or population.warnings(table.name):
            raise DvpfError(
                f"The rows of {table.name} are unlike those that trained this funnel. Give those as --data."
            )
    add_evidence(funnel, sample)


def relative_difference(z: np.ndarray, expected: np.ndarray, blocks: int, tolerance: float) -> float:
    """Return the largest difference over the largest output. Rounding may flip a block that starts near zero."""
    scale = np.abs(expected).max()
    if blocks:
        may_flip = np.abs(in_blocks(expected, blocks)[..., 0]) <= tolerance * scale
        z = np.where(may_flip.repeat(z.shape[1] // blocks, 1), aligned(z, expected, blocks=blocks), z)
    return float(np.abs(z - expected).max() / scale)


@torch.no_grad()
def _difference(graph: Any, funnel: FunnelBase, embedder: Embedder | None, normalize: bool, tolerance: float) -> float:
    """Return the `relative_difference` between the graph and what `embed` and `apply` give."""
    session = open_session(_accepting_every_row(graph))
    generator = torch.Generator().manual_seed(1)
    batch = session.get_inputs()[0].shape[0]
    rows = batch if isinstance(batch, int) else _PROBE_ROWS
    given = x = funnel.example_input(rows, generator)
    if embedder is not None:
        coarse = torch.rand(rows, 3, 8, 8, generator=generator)
        crops = (255 * F.interpolate(coarse, embedder.image_size, mode="bilinear")).byte()
        given = crops / 255
        x = torch.from_numpy(embed_crops(embedder, crops.numpy()))
    noise = _noise(funnel, rows, seed=1)
    expected = funnel.blind(funnel.unguarded(x, noise=noise.get("noise"), normalize=normalize)).numpy()
    (z,) = session.run(None, {name: value.numpy() for name, value in {"x": given, **noise}.items()})
    return relative_difference(z, expected, funnel.config.blocks, tolerance)


def _parts(source: Any, backbone: str | os.PathLike[str] | None) -> tuple[FunnelBase, Embedder | None]:
    """Return a copy of the funnel in the graph's number type, and the backbone that goes before it."""
    loaded = load_network(source, ENCODER) if isinstance(source, str | os.PathLike) else source
    funnel = copy.deepcopy(funnel_in(loaded, source)).cpu().float().eval()
    if not isinstance(loaded, FunnelWithBackbone):
        return funnel, None if backbone is None else embedder_for(funnel, backbone)
    if backbone is not None:
        raise DvpfError("This model holds its backbone already. Leave out --backbone.")
    return funnel, embedder_in(loaded)


@explaining_memory
def export(
    funnel: FunnelLike,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    backbone: str | os.PathLike[str] | None = None,
    normalize: bool = False,
    data: Data = None,
    column: str | None = None,
    identity: str | None = None,
    allow_failed_gate: bool = False,
) -> float:
    """Write a funnel as ONNX, provided that the graph agrees with torch.

    The graph works in float32. It takes `x` and, if the funnel is random, `noise`: new numbers from `secure_noise`
    for every call. It gives a row of NaN, which matches nothing, for a failed embedding and for one that the funnel
    does not accept. The graph of a funnel that was trained with `enrolled` tells who those people are, so guard it as
    you guard their gallery.

    Args:
        funnel: A run folder, a Hub id or a loaded funnel. A model from `with_backbone` brings its backbone.
        output: The .onnx file to write.
        overwrite: Replace an earlier output.
        backbone: Put this backbone in the graph too. `x` is then aligned crops, as RGB from 0 to 1.
        normalize: Scale each release to length 1.
        data: The training rows, for a funnel that lacks its impostor scores or its input check because an earlier
            release trained it or its weights have changed. Both are measured on them. The fingerprint stays.
        column: The column of `data` that holds X, if it is not "embedding" or "image".
        identity: The column of `data` that names the person, if it is not "identity".
        allow_failed_gate: Export it although its attached audit did not pass its gate.

    Returns:
        The largest difference from torch, relative to the largest output.

    Example:
        >>> dvpf.export("runs/gender", "gender.onnx")
    """
    import onnx

    if Path(output).suffix != ".onnx":
        raise DvpfError(f"{output}: end the output's name in .onnx.")
    with output_file(output, overwrite, [backbone, data]) as target, atomic_path(target) as staged:
        model, embedder = _parts(funnel, backbone)
        attached_audit(model, run_folder_of(model))  # refuses one that is damaged or half attached
        check_gate(model, allow_failed_gate)
        if data is not None:
            _measure_on(model, data, column, identity)
        if embedder is not None:  # the graph sees each crop once, without its mirror image
            embedder = replace(embedder, record={**embedder.record, "mirror": False})
        graph = _onnx_model(model, embedder, normalize)
        enrolled_rows = enrolled_rows_of(model) if model.config.enrolled and embedder is None else None
        onnx.helper.set_model_props(graph, _metadata(model, enrolled_rows))
        tolerance = _TOLERANCE if embedder is None else _BACKBONE_TOLERANCE
        difference = _difference(graph, model, embedder, normalize, tolerance)
        if not difference <= tolerance:
            raise DvpfError(
                f"The ONNX graph differs from torch by {difference:.2g}, so it was not written. Upgrade onnxscript."
            )
        onnx.save_model(graph, staged, format="protobuf")
    if not model.measured("impostors"):
        warn(
            "No impostor scores were measured on this funnel's weights, so a small gallery will refuse to decide. Give "
            "the training rows as --data."
        )
    if enrolled := model.config.enrolled:
        _warn_of_enrolled(target, enrolled["people"], enrolled_rows is not None)
    for message in measure_notice(model):
        warn(message)
    return difference
