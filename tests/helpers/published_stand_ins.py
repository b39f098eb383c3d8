"""SFace, YuNet and FairFace, laid out on the stand-in Hub as their repositories are."""

import io
from types import SimpleNamespace

import numpy as np
import yaml
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy import ndimage

from dvpf.faces.detection import TEMPLATE

SFACE = "opencv/face_recognition_sface"
CLASSES = {
    "age": ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"],
    "gender": ["Male", "Female"],
    "race": ["East Asian", "Indian", "Black", "White", "Middle Eastern", "Latino_Hispanic", "Southeast Asian"],
}


class BrightSquares:
    """In YuNet's place: a bright square of 10 to 300 pixels is a face."""

    def setInputSize(self, size): ...

    def detect(self, pixels):
        boxes = [
            (x.start, y.start, x.stop - x.start, y.stop - y.start)
            for y, x in ndimage.find_objects(ndimage.label(pixels[..., 0] > 128)[0])
        ]
        rows = [[*box, *(TEMPLATE / 112 * box[2] + box[:2]).ravel(), 0.95] for box in boxes if 10 <= box[2] <= 300]
        return 1, np.float32(rows) if rows else None


def portrait(x, margin=0):
    """Draw 32 numbers of about length 1 as a square that `BrightSquares` finds, in its red and green patches."""
    patches = np.dstack([*(127.5 + 200 * x.reshape(2, 4, 4)).clip(0, 255), np.full((4, 4), 255)])
    pixels = patches.repeat(14, 0).repeat(14, 1).astype(np.uint8)
    return Image.fromarray(np.pad(pixels, [(margin, margin), (margin, margin), (0, 0)]))


def _face_model():
    """Read those numbers back. Like SFace, it takes one crop, scales its own pixels and lists weights as inputs."""
    weights = {"shift": np.float32(127.5), "scale": np.float32(1 / 128), "kept": np.eye(48, 32, dtype=np.float32)}
    nodes = [
        helper.make_node("Sub", ["data", "shift"], ["centred"]),
        helper.make_node("Mul", ["centred", "scale"], ["scaled"]),
        helper.make_node("AveragePool", ["scaled"], ["patches"], kernel_shape=[28, 28], strides=[28, 28]),
        helper.make_node("Flatten", ["patches"], ["flat"]),
        helper.make_node("MatMul", ["flat", "kept"], ["fc1"]),
    ]
    shapes = {"data": [1, 3, 112, 112], **{name: value.shape for name, value in weights.items()}, "fc1": [1, 32]}
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items())
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "sface", inputs, [output], tensors)
    return helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)]).SerializeToString()


def _shard(rows):
    import datasets

    labels = {name: datasets.ClassLabel(names=names) for name, names in CLASSES.items()}
    features = datasets.Features({"image": datasets.Image(), **labels, "service_test": datasets.Value("bool")})
    columns = {name: rows[name] for name in CLASSES}
    columns |= {"image": list(map(portrait, rows["embedding"])), "service_test": [True] * len(rows["embedding"])}
    datasets.Dataset.from_dict(columns, features).to_parquet(content := io.BytesIO())
    return content.getvalue()


def publish(hub, monkeypatch, cache, train, validation):
    """Publish all three. The rows of FairFace's two splits have an embedding to draw, and class numbers."""
    import datasets
    from huggingface_hub import constants

    monkeypatch.setattr("cv2.FaceDetectorYN", SimpleNamespace(create=lambda *_: BrightSquares()))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache / "hub"))
    settings = {"HF_ENDPOINT": hub.url, "HF_DATASETS_CACHE": cache, "DOWNLOADED_DATASETS_PATH": cache / "downloads"}
    settings |= {"HF_UPDATE_DOWNLOAD_COUNTS": False, "USE_PARQUET_EXPORT": False}  # these would ask other hosts
    for name, value in settings.items():
        monkeypatch.setattr(datasets.config, name, value)
    splits = {"train": train, "validation": validation}
    configs = [
        {"config_name": padding, "data_files": [{"split": split, "path": f"{padding}/{split}-*"} for split in splits]}
        for padding in ("0.25", "1.25")
    ]
    fairface = {"README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()}
    for split, rows in splits.items():
        fairface |= {f"0.25/{split}-00000-of-00001.parquet": _shard(rows), f"1.25/{split}-00000-of-00001.parquet": b""}
    hub.files |= {
        SFACE: {f"face_recognition_sface_2021dec{kind}.onnx": b"" for kind in ("_int8", "_int8bq")},
        "opencv/face_detection_yunet": {"face_detection_yunet_2023mar.onnx": b"weights"},
        "HuggingFaceM4/FairFace": fairface,
    }
    hub.files[SFACE]["face_recognition_sface_2021dec.onnx"] = _face_model()
    hub.private |= dict.fromkeys(hub.files, False)
