"""`dvpf export`"""

import copy
import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dvpf.data.atomic import atomic_path
from dvpf.data.outputs import output_file
from dvpf.errors import DvpfError, explaining_memory, missing_extra
from dvpf.loading import FunnelLike, load_funnel
from dvpf.models.release import FunnelBase

_TOLERANCE = 1e-3  # of the largest output


class _Graph(nn.Module):
    def __init__(self, funnel: FunnelBase) -> None:
        super().__init__()
        self.funnel = funnel

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.funnel.release(*self.funnel.encode(x), noise)


def _example(funnel: FunnelBase, rows: int) -> dict[str, Tensor]:
    x = funnel.example_input(rows, torch.Generator().manual_seed(rows))
    return {"x": x, **({"noise": funnel.draw_noise(rows, seed=rows)} if funnel.config.noise_dim else {})}


@explaining_memory
def export(funnel: FunnelLike, output: str | os.PathLike[str], *, overwrite: bool = False) -> float:
    """Write a funnel as ONNX, provided that the graph agrees with torch.

    The graph takes `x` and, if the funnel is random, `noise`: fresh standard normal numbers for every call.

    Args:
        funnel: A run folder, a Hub id or a loaded funnel.
        output: The .onnx file to write.
        overwrite: Replace an earlier output.

    Returns:
        The largest difference from torch, relative to the largest output.

    Example:
        >>> dvpf.export("runs/gender", "gender.onnx")
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise missing_extra("ONNX export", "onnx") from error
    if Path(output).suffix != ".onnx":
        raise DvpfError(f"{output}: end the output's name in .onnx.")
    with output_file(output, overwrite) as target:
        model = copy.deepcopy(load_funnel(funnel)).cpu()
        graph, traced, probe = _Graph(model).eval(), _example(model, 2), _example(model, 5)
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # the exporter's own deprecations
            rows = torch.export.Dim("rows")
            shapes = {name: {0: rows} for name in traced}
            program: Any = torch.onnx.export(
                graph,
                tuple(traced.values()),
                input_names=list(traced),
                output_names=["z"],
                dynamic_shapes=shapes,
                verbose=False,
            )
            expected = graph(**probe).numpy()
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with local paths
        program.model.metadata_props.update(
            fingerprint=model.fingerprint(), thresholds=json.dumps(model.config.thresholds)
        )
        with atomic_path(target) as staged:
            program.save(staged, external_data=False)
            session = onnxruntime.InferenceSession(staged, providers=["CPUExecutionProvider"])
            (z,) = session.run(None, {name: value.numpy() for name, value in probe.items()})
            difference = float(np.abs(z - expected).max() / np.abs(expected).max())
            if not difference <= _TOLERANCE:
                raise DvpfError(
                    f"The ONNX graph differs from torch by {difference:.2g}, so it was not written. Upgrade onnxscript."
                )
        return difference
