"""Published face models against their own code, and the detector on phone-sized frames and rotated photos.

PHOTOS is a folder with one face in each JPEG. The other arguments are the models' files.
"""

import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import timm
import torch
import typer
from PIL import Image
from torch.nn import functional as F

import dvpf
from dvpf.data.readers import read_table
from dvpf.faces.detection import Detector
from dvpf.statistics.matching import unit

app = typer.Typer()


def cosines(first: np.ndarray, second: np.ndarray) -> str:
    found = (unit(first) * unit(second)).sum(1).numpy()
    return f"{len(found)} faces, median cosine {np.median(found):.4f}, least {found.min():.4f}"


def quantised_edgeface(path: Path, crops: np.ndarray, rounds_activations: bool) -> np.ndarray:
    """Its authors' code is timm's network under dynamic quantisation, which rounds the activations to 7 bits."""
    network: Any = timm.create_model("edgenext_xx_small" if "xxs" in path.name else "edgenext_x_small", num_classes=512)
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated its quantisation
        network = torch.ao.quantization.quantize_dynamic(torch.nn.ModuleDict({"model": network}), {torch.nn.Linear})
        network.load_state_dict(torch.load(path, weights_only=True))
    for layer in network.modules():
        if isinstance(layer, torch.ao.nn.quantized.dynamic.Linear) and not rounds_activations:
            layer.forward = partial(F.linear, weight=layer.weight().dequantize(), bias=layer.bias())  # type: ignore[method-assign]
    x = torch.from_numpy(crops[..., ::-1].copy()).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        return np.concatenate([network.eval()["model"](one[None]) for one in x])


@app.command()
def agreement(photos: Path, yunet: Path, sface: Path, edgeface: list[Path]) -> None:
    """OpenCV aligns the reference's crops, from the same landmarks. OpenCV 5 cannot run the int8 SFace."""
    detector, reference = Detector(str(yunet)), cv2.FaceRecognizerSF.create(str(sface), "")
    marks, crops = {}, {}
    for path in sorted(photos.rglob("*.jpg")):
        image, name = Image.open(path).convert("RGB"), path.relative_to(photos).as_posix()
        for face in detector(image)[:1]:
            marks[name] = face.landmarks.ravel()
            row = np.array([*face.box, *marks[name]], np.float32)
            crops[name] = reference.alignCrop(np.asarray(cv2.imread(str(path))), row)
    with tempfile.TemporaryDirectory() as folder:
        points, output = Path(folder, "landmarks.csv"), Path(folder, "x.parquet")
        columns = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
        pd.DataFrame.from_dict(marks, orient="index", columns=columns).to_csv(points, index_label="file")
        for model in (sface, *edgeface):
            dvpf.embed(photos, output, backbone=model, landmarks=points, overwrite=True)
            ours = read_table(output)
            aligned = np.stack([crops[name] for name in ours.column("file").to_pylist()])
            if model == sface:
                theirs = np.concatenate([reference.feature(crop) for crop in aligned])
            else:
                theirs, rounded = (quantised_edgeface(model, aligned, rounds) for rounds in (False, True))
                aligned[:, 56, 56] = np.bitwise_xor(aligned[:, 56, 56], 1)
                again = quantised_edgeface(model, aligned, True)
                print(f"{model.name} in int8: {cosines(ours.load(), rounded)}")
                print(f"{model.name} in int8, against itself with one pixel changed: {cosines(again, rounded)}")
            print(f"{model.name}: {cosines(ours.load(), theirs)}", flush=True)


@app.command()
def frames(photos: Path, yunet: Path, backbone: Path, count: int = 30) -> None:
    """Each photo at 224 pixels, alone and at a random place in a 4032x3024 frame."""
    rng, found = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("alone", "framed"):
            Path(folder, kind).mkdir()
        for number, path in enumerate(sorted(photos.rglob("*.jpg"))[:count]):
            face, frame = Image.open(path).convert("RGB").resize((224, 224)), Image.new("RGB", (4032, 3024), "grey")
            frame.paste(face, (int(rng.integers(4032 - 224)), int(rng.integers(3024 - 224))))
            face.save(Path(folder, f"alone/{number}.png"))
            frame.save(Path(folder, f"framed/{number}.jpg"), quality=95)
        for kind in ("alone", "framed"):
            output = Path(folder, f"{kind}.parquet")
            dvpf.embed(Path(folder, kind), output, backbone=backbone, detector=str(yunet), faces="largest")
            table = read_table(output)
            found.append(dict(zip((Path(n).stem for n in table.column("file").to_pylist()), table.load(), strict=True)))
            print(f"{kind}: found in {len(table)} of {count} photos", flush=True)
    both = sorted(found[0].keys() & found[1].keys())
    print(cosines(*(np.stack([vectors[name] for name in both]) for vectors in found)))


@app.command()
def turns(photos: Path, yunet: Path, count: int = 300) -> None:
    """Upright photos, stored as they are and rotated by each quarter turn."""
    detector = Detector(str(yunet))
    images = [Image.open(path).convert("RGB") for path in sorted(photos.rglob("*.jpg"))[:count]]
    start = time.process_time()
    print(f"one search finds a face in {sum(bool(detector(image)) for image in images)} of {len(images)} photos")
    one_search = time.process_time() - start
    for angle in (0, 90, 180, 270):
        outcomes: Counter[str] = Counter()
        start = time.process_time()
        for image in images:
            sighting = detector.upright(image.rotate(angle, expand=True))
            if sighting is None or not sighting.faces:
                outcomes["skipped"] += 1
            else:
                outcomes["wrong way up" if (angle + sighting.turn) % 360 else "upright"] += 1
        cost = (time.process_time() - start) / one_search
        print(f"rotated by {angle}: {dict(outcomes)}, in {cost:.1f} times the time of one search", flush=True)


if __name__ == "__main__":
    app()
