"""ONNX face models, as they are shipped."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.stamps import BackboneRecord, file_digest
from dvpf.errors import DvpfError, refusing, warn
from dvpf.faces.detection import TEMPLATE_SIDE
from dvpf.faces.embedding import Embedder, Pixels, describe_backbone
from dvpf_gallery.runtime import import_onnxruntime

_OPENING_NODES = 8
NUMBER_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_ERRORS_ONLY = 3
_RUNTIME_ERROR = Exception  # ONNX Runtime's errors have no other base


def read_model(path: Path) -> Any:
    """Load a model without the weights that some files list as inputs, or the unused inputs that quantising leaves."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    needed = {name for node in graph.node for name in node.input} - {tensor.name for tensor in graph.initializer}
    for entry in [entry for entry in graph.input if entry.name not in needed]:
        graph.input.remove(entry)
    model.ir_version = max(model.ir_version, 4)  # before that, weights had to be listed as inputs
    return model


def open_session(model: Any) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    # Azure's provider calls a remote service, and no image may leave the machine.
    providers = [name for name in onnxruntime.get_available_providers() if name != "AzureExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


def _opening_arithmetic(graph: Any, entry: str) -> dict[str, float | None]:
    """Return what is done to the pixels before the first layer, each with its constant's size if that is known."""
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    found: dict[str, float | None] = {}
    for _ in range(_OPENING_NODES):
        node = next((node for node in graph.node if entry in node.input and node.op_type != "Shape"), None)
        if node is None or node.op_type in ("Conv", "Gemm", "MatMul", "QLinearConv", "ConvInteger"):
            break
        tensor = next((constants[name] for name in node.input if name in constants and constants[name].data_type), None)
        size = None if tensor is None else float(np.abs(numpy_helper.to_array(tensor)).max(initial=0))
        found.setdefault(node.op_type, size)
        entry = node.output[0]
    return found


def _pixel_range(graph: Any, entry: str) -> tuple[float, float]:
    """Return the range that the graph takes. As in InsightFace, one that opens with Sub and Mul scales its pixels."""
    steps = _opening_arithmetic(graph, entry)
    subtracts = steps.get("Sub")
    if (subtracts or 0) > 2 or (steps.get("Div") or 0) > 2 or (steps.get("Mul") or 1) < 0.1:
        return 0.0, 255.0
    if "Sub" in steps and steps.keys() & {"Mul", "Div"}:
        return (0.0, 255.0) if subtracts is None else (0.0, 1.0)
    return -1.0, 1.0


def _side_files(part: Any) -> Iterator[str]:
    """Yield the files that hold tensors, which may lie in a model's graph, in a node, or in a node's own graph."""
    if hasattr(part, "external_data"):
        yield from (entry.value for entry in part.external_data if entry.key == "location")
        return
    for field, value in part.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _side_files(inner)


def _describe(path: Path, pixels: Pixels) -> BackboneRecord:
    import onnx

    graph_digest = file_digest(path)
    record = describe_backbone(str(path), pixels.fingerprint_with(graph_digest), None)
    record["pixels"] = asdict(pixels)  # so that `export` and `verify` feed it alike
    if side_files := sorted(set(_side_files(onnx.load(path, load_external_data=False)))):
        digests = [graph_digest, *(file_digest(path.parent / name) for name in side_files)]
        record["graph_fingerprint"] = pixels.fingerprint_with(graph_digest)
        record["fingerprint"] = pixels.fingerprint_with(hashlib.sha256("".join(digests).encode()).hexdigest()[:16])
    return record


def onnx_embedder(path: Path, asked: Pixels) -> Embedder:
    remedy = "Export it again, or copy its side files with it."
    with refusing(f"{path} is not an ONNX model with one image input", remedy, _RUNTIME_ERROR):
        model = read_model(path)
        session = open_session(model)
        (entry,) = session.get_inputs()
        batch, *sides = entry.shape
        number_type = NUMBER_TYPES[entry.type]
    is_channels_last = len(sides) == 3 and sides[2] == 3 and sides[0] != 3
    inferred = (0.0, 255.0) if number_type is np.uint8 else _pixel_range(model.graph, entry.name)
    pixels = asked.otherwise(Pixels(inferred, "rgb", "nhwc" if is_channels_last else "nchw"))
    channels = sides.pop(-1 if pixels.layout == "nhwc" else 0) if len(sides) == 3 else 0
    if isinstance(channels, int) and channels != 3:
        problem = f"{path} takes {entry.shape}, which is not three colour channels as {pixels.layout}"
        raise DvpfError(f"{problem}. Check --layout.")

    def forward(crops: np.ndarray) -> np.ndarray:
        x = pixels.convert(crops).astype(number_type)
        size = batch if isinstance(batch, int) and batch > 0 else len(x)
        padded = np.concatenate([x, np.zeros((-len(x) % size, *x.shape[1:]), x.dtype)])
        remedy = "Check that it is a face recognition model, and --layout."
        with refusing(f"{path} failed on crops of shape {x.shape[1:]}", remedy, _RUNTIME_ERROR):
            parts = (session.run(None, {entry.name: part})[0] for part in np.split(padded, len(padded) // size))
            return np.concatenate([part.reshape(size, -1) for part in parts])[: len(x)]

    height, width = (side if isinstance(side, int) and side > 0 else TEMPLATE_SIDE for side in sides)
    record = _describe(path, pixels)
    if record["loss"] == "magface" and asked == Pixels() and inferred == (-1, 1):
        warn(
            f"{path.name} gets RGB from -1 to 1, and MagFace was trained on BGR from 0 to 1. Unless the graph converts "
            "them, pass --pixel-range 0,1 --channel-order bgr."
        )
    return Embedder(forward, (height, width), is_for_faces=True, record=record, pixels=pixels, source=path)
