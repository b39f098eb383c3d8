"""`dvpf export`"""

import copy
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from dvpf.data.atomic import atomic_path
from dvpf.data.labels import read_identities
from dvpf.data.outputs import output_file
from dvpf.data.readers import Data, read_joined
from dvpf.data.splits import groups_of
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.faces.backbones import embedder_for
from dvpf.faces.embedder import Embedder
from dvpf.faces.embedding import embed_crops
from dvpf.faces.onnx_models import open_session
from dvpf.inference.evidence import Sample, add_evidence, evidence_of
from dvpf.inference.input_checks import PopulationCheck, accepted_rows, length_limits
from dvpf.inference.loading import FunnelLike, load_funnel, run_folder_of
from dvpf.inference.releasing import as_input_of
from dvpf.inference.threshold_notice import measure_notice
from dvpf.models.release import FunnelBase
from dvpf.publishing.attachment import attached_audit, check_gate
from dvpf.publishing.exporting import accepting_every_row, onnx_model
from dvpf_gallery.scores import aligned, in_blocks
from dvpf_gallery.thresholds import Evidence

_TOLERANCE = 1e-3  # of the largest output
_BACKBONE_TOLERANCE = 1e-2  # deep networks round more, above all in half precision
_PROBE_ROWS = 5
_LEAST_ROWS = 20


def _metadata(funnel: FunnelBase, evidence: Evidence) -> dict[str, str]:
    """Return all that a program without torch must know to check the graph's inputs and compare its outputs."""
    return {
        "fingerprint": funnel.fingerprint(),
        "thresholds": json.dumps(funnel.audited_thresholds() or None),
        "impostors": json.dumps(evidence.to_json()["impostors"]),
        "blocks": str(funnel.config.blocks),
        "backbone": json.dumps((funnel.config.provenance or {}).get("backbone")),
        "lengths": json.dumps(length_limits(funnel)),
    }


def _measure_on(funnel: FunnelBase, data: Data, column: str | None, identity: str | None) -> None:
    """Measure the funnel's evidence. Rows unlike its training rows are refused, or it would vouch for another model."""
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


def _difference(graph: Any, funnel: FunnelBase, embedder: Embedder | None, normalize: bool, tolerance: float) -> float:
    """Return the `relative_difference` between the graph and what `embed` and `apply` give."""
    session = open_session(accepting_every_row(graph))
    generator = torch.Generator().manual_seed(1)
    batch = session.get_inputs()[0].shape[0]
    rows = batch if isinstance(batch, int) else _PROBE_ROWS
    given = x = funnel.example_input(rows, generator)
    if embedder is not None:
        coarse = torch.rand(rows, 3, 8, 8, generator=generator)
        crops = (255 * F.interpolate(coarse, embedder.image_size, mode="bilinear")).byte()
        given = crops / 255
        x = torch.from_numpy(embed_crops(embedder, crops.numpy()))
    noise = {"noise": funnel.draw_noise(rows, seed=1)} if funnel.config.noise_dim else {}
    expected = funnel.blind(funnel.unguarded(x, noise=noise.get("noise"), normalize=normalize)).numpy()
    (z,) = session.run(None, {name: value.numpy() for name, value in {"x": given, **noise}.items()})
    return relative_difference(z, expected, funnel.config.blocks, tolerance)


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

    The graph takes `x` and, if the funnel is random, `noise`: new numbers from `secure_noise` for every call.
    It gives a row of NaN, which matches nothing, for a failed embedding and for one that the funnel does not accept.

    Args:
        funnel: A run folder, a Hub id or a loaded funnel.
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
        model = copy.deepcopy(load_funnel(funnel)).cpu().eval()
        attached_audit(model, run_folder_of(funnel))  # refuses one that is damaged or half attached
        check_gate(model, allow_failed_gate)
        if data is not None:
            _measure_on(model, data, column, identity)
        embedder = None
        if backbone is not None:  # the graph sees each crop once, without its mirror image
            embedder = embedder_for(model, backbone)
            embedder = replace(embedder, record={**embedder.record, "mirror": False})
        graph = onnx_model(model, embedder, normalize)
        evidence = evidence_of(model)
        onnx.helper.set_model_props(graph, _metadata(model, evidence))
        tolerance = _TOLERANCE if embedder is None else _BACKBONE_TOLERANCE
        difference = _difference(graph, model, embedder, normalize, tolerance)
        if not difference <= tolerance:
            raise DvpfError(
                f"The ONNX graph differs from torch by {difference:.2g}, so it was not written. Upgrade onnxscript."
            )
        onnx.save_model(graph, staged, format="protobuf")
    if not evidence.impostors:
        warn(
            "No impostor scores were measured on this funnel's weights, so a small gallery will refuse to decide. Give "
            "the training rows as --data."
        )
    for message in measure_notice(model):
        warn(message)
    return difference
