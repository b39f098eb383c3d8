import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_mean_colour(path, scaling=None, channels_last=False, batch=1, gain=1, **saving):
    """Like the quantised SFace, it lists its weights and one unused tensor as inputs."""
    weights = {"weights": gain * np.eye(3, dtype=np.float32)}
    nodes, entry = [], "data"
    if scaling:
        weights |= {"shift": np.float32(scaling[0]), "scale": np.float32(scaling[1])}
        nodes = [helper.make_node("Sub", ["data", "shift"], ["a"]), helper.make_node("Mul", ["a", "scale"], ["b"])]
        entry = "b"
    nodes += [
        helper.make_node("ReduceMean", [entry], ["mean"], axes=[1, 2] if channels_last else [2, 3], keepdims=0),
        helper.make_node("MatMul", ["mean", "weights"], ["embedding"]),
    ]
    shapes = {"unused": [3], "weights": [3, 3], "data": [batch, 112, 112, 3] if channels_last else [batch, 3, 112, 112]}
    graph = helper.make_graph(
        nodes,
        "face",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, [batch, 3])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)]), path, **saving)
    return path
