"""Any backbone as a function from crops to vectors, and the way of each photo through it or to being skipped."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from dvpf.data.importers.images import ImageRef, UnreadableImageError, decode
from dvpf.data.labels import FACE_COLUMNS
from dvpf.data.stamps import BackboneRecord
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing, warn
from dvpf.faces.detection import TEMPLATE_SIDE, Detections, Detector, align
from dvpf.inference.releasing import evaluating
from dvpf.models.backbone import BackboneConfig
from dvpf.models.base import checksum_of
from dvpf.models.pictures import center_crop, to_pixels
from dvpf.statistics.matching import unit

CHUNK_IMAGES = 256
_CHOICES = ("central", "largest", "all", "skip")
_LEAST_IMAGES_TO_COMPARE = 5
# Median cosines. A face model puts strangers near 0; a general one puts any two portraits fairly close.
_ALIKE_FOR_FACES = 0.8
_ALIKE_FOR_OTHERS = 0.98
_TRAINING_SETS = re.compile(r"webface\d+m|ms1mv\d|glint360k|casia|vgg2|w600k|in\d+k", re.IGNORECASE)
_LOSSES = re.compile(r"arcface|adaface|cosface|magface|elasticface|sphereface|sface", re.IGNORECASE)


@dataclass(frozen=True)
class Pixels:
    """How a model takes its images. None leaves a setting to be found out."""

    range: tuple[float, float] | None = None
    channel_order: str | None = None
    layout: str | None = None

    @classmethod
    def parse(cls, pixel_range: str | Sequence[float] | None, channel_order: str | None, layout: str | None) -> Self:
        if channel_order not in (None, "rgb", "bgr") or layout not in (None, "nchw", "nhwc"):
            raise DvpfError("--channel-order is rgb or bgr, and --layout is nchw or nhwc.")
        if pixel_range is None:
            return cls(None, channel_order, layout)
        with suppress(TypeError, ValueError):
            low, high = map(float, pixel_range.split(",") if isinstance(pixel_range, str) else pixel_range)
            if -np.inf < low < high < np.inf:
                return cls((low, high), channel_order, layout)
        meaning = "the value of black and of white, such as 0,255 or -1,1"
        raise DvpfError(f"--pixel-range is {meaning}; not {pixel_range!r}.")

    def otherwise(self, found: "Pixels") -> "Pixels":
        """Return these settings, with each that was left open taken from `found`."""
        return replace(found, **{name: value for name, value in vars(self).items() if value is not None})

    def convert(self, crops: np.ndarray) -> np.ndarray:
        """Convert from uint8 RGB [n, 3, height, width]."""
        low, high = self.range or (-1, 1)
        x = crops[:, ::-1] if self.channel_order == "bgr" else crops
        x = x.transpose(0, 2, 3, 1) if self.layout == "nhwc" else x
        return np.ascontiguousarray(x, np.float32) * np.float32((high - low) / 255) + np.float32(low)

    def set_in(self, config: BackboneConfig) -> BackboneConfig:
        """Return a copy of the config, whose network gets these pixels."""
        settings = config.settings()
        settings["channel_order"] = self.channel_order or config.channel_order
        if self.range is not None:
            low, high = self.range
            settings |= {"mean": [-low / (high - low)] * 3, "std": [1 / (high - low)] * 3}
        return BackboneConfig(**settings)

    def fingerprint_with(self, fingerprint: str) -> str:
        """Return the weights' fingerprint, changed unless these are the usual pixels. Others give other vectors."""
        settings = self.range, self.channel_order
        if settings == (USUAL_PIXELS.range, USUAL_PIXELS.channel_order):
            return fingerprint
        return hashlib.sha256(f"{fingerprint}{settings}".encode()).hexdigest()[:16]


USUAL_PIXELS = Pixels((-1.0, 1.0), "rgb", "nchw")


@dataclass(frozen=True)
class Embedder:
    """A backbone as a function from uint8 RGB [n, 3, *image_size] to float32 [n, width]."""

    forward: Callable[[np.ndarray], np.ndarray]
    image_size: tuple[int, int]
    is_for_faces: bool
    record: BackboneRecord
    crop_share: float = 1.0  # of an unaligned image's shorter side
    pixels: Pixels = USUAL_PIXELS
    source: torch.nn.Module | Path | None = None  # to export: a network that takes RGB from 0 to 1, or an ONNX file
    own_detector: str | None = None  # the one that it was published with

    @property
    def gives_unit_vectors(self) -> bool:
        return self.is_for_faces and not self.record.get("keep_length")

    def detector(self, asked: str | None, needs_landmarks: bool = True) -> Detector | None:
        """Return the detector that was asked for, or else its own for photos that need landmarks."""
        name = asked or (self.own_detector if needs_landmarks else None)
        return None if name is None else Detector(name)

    def with_options(self, *, mirror: bool, keep_length: bool) -> "Embedder":
        """Return the embedder with the options that are on added to its record."""
        record = self.record.copy()
        if mirror:
            record["mirror"] = True
        if keep_length:
            record["keep_length"] = True
        return replace(self, record=record)


def describe_backbone(name: str, fingerprint: str | None, architecture: str | None) -> BackboneRecord:
    """Return a backbone's record. It has a loss or a training set only if the name gives one: weights do not."""
    path = Path(name)
    telling = f"{path.parent.name}/{path.name}" if path.stem in ("backbone", "model") else path.name
    losses = {found.lower() for found in _LOSSES.findall(telling)}
    training_set = _TRAINING_SETS.search(telling)
    return {
        "name": path.name if path.exists() else name,
        "fingerprint": fingerprint,
        "architecture": architecture,
        "loss": losses.pop() if len(losses) == 1 else None,
        "training_set": training_set[0] if training_set else None,
    }


def from_callable(function: Callable[[Any], Any], asked: Pixels) -> Embedder:
    """Wrap a torch module, which is given a tensor, or any other function, which is given an array."""
    pixels = asked.otherwise(USUAL_PIXELS)
    name = getattr(function, "__name__", type(function).__name__)
    module = function if isinstance(function, torch.nn.Module) else None

    def forward(crops: np.ndarray) -> np.ndarray:
        x = pixels.convert(crops)
        if module is None:
            found = function(x)
        else:
            with evaluating(module):
                found = module(torch.from_numpy(x).to(next(module.parameters(), torch.zeros(()))))
        found = found[0] if isinstance(found, tuple) else found  # AdaFace also returns the lengths
        vectors = np.asarray(found.detach().float().cpu() if isinstance(found, torch.Tensor) else found, np.float32)
        if vectors.ndim < 2 or len(vectors) != len(x):
            remedy = "Return one vector for each."
            raise DvpfError(f"The backbone {name} gave shape {vectors.shape} for {len(x)} images. {remedy}")
        return vectors.reshape(len(x), -1)

    fingerprint = None
    if module is not None:
        state = module.state_dict()
        weights = {key: v for key, v in state.items() if isinstance(v, torch.Tensor) and not v.is_quantized}
        fingerprint = pixels.fingerprint_with(checksum_of(weights)[:16])
    record = describe_backbone(name, fingerprint, None)
    record["pixels"] = asdict(pixels)
    return Embedder(forward, (TEMPLATE_SIDE, TEMPLATE_SIDE), is_for_faces=True, record=record, pixels=pixels)


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray  # uint8 [3, height, width]
    detection: tuple[float, ...] = (np.nan,) * len(FACE_COLUMNS)


@dataclass
class Cropper:
    size: tuple[int, int]
    expects_faces: bool
    landmarks: np.ndarray | None = None
    detector: Detector | None = None
    crop_share: float = 1.0
    faces: str = "central"  # what to do with a photo of several
    _has_warned: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.faces not in _CHOICES:
            raise DvpfError(f"--faces is one of {listing(_CHOICES)}, not {self.faces!r}.")

    def _detected(self, detections: Detections | None) -> list[Crop] | str:
        if detections is None:
            return "the face may be rotated, and which way is up is not clear"
        image = detections.image
        found = detections.faces
        if not found or (len(found) > 1 and self.faces == "skip"):
            return f"{len(found)} faces found" if found else "no face found"
        chosen = found if self.faces == "all" else found[:1]
        if self.faces == "central":
            chosen = [max(found, key=lambda face: face.prominence(image))]
        crops = [to_pixels(align(image, face.landmarks, self.size)) for face in chosen]
        facts = [(*face.box, face.score, detections.turn, len(found)) for face in chosen]
        return list(map(Crop, crops, facts))

    def __call__(self, ref: ImageRef, row: int) -> list[Crop] | str:
        """Return the photo's crops, or why there is none."""
        try:
            image = decode(ref)
        except UnreadableImageError as error:
            return str(error)
        if self.landmarks is not None and np.ptp(self.landmarks[row], axis=0).max() > 1:  # not so for NaN
            return [Crop(to_pixels(align(image, self.landmarks[row], self.size)))]
        if self.landmarks is not None or self.detector is not None:
            return self._detected(self.detector.upright(image) if self.detector else Detections(image, []))
        if self.expects_faces and image.size != self.size[::-1] and not self._has_warned:
            self._has_warned = True
            warn(
                f"Photos of {image.width}x{image.height} were resized without alignment, which ruins a face model's "
                "accuracy. Pass --landmarks or --detector yunet, unless they are aligned crops already."
            )
        return [Crop(to_pixels(center_crop(image, self.size, self.crop_share)))]


@dataclass(frozen=True)
class Embedded:
    vectors: np.ndarray
    rows: np.ndarray  # the photo that each vector is from
    detections: np.ndarray  # for each vector, the FACE_COLUMNS
    reasons: np.ndarray  # for each photo, why it was skipped, or ''


def chunks_of(table: Table) -> Iterator[tuple[int, list[ImageRef]]]:
    """Yield the images in chunks, each after the number of its first row."""
    if table.images is None:
        raise DvpfError(f"{table.name} holds no images. Give an image folder, or a table with an 'image' column.")
    refs = table.images()
    for start in range(0, len(table), CHUNK_IMAGES):
        yield start, list(islice(refs, CHUNK_IMAGES))


def embed_crops(embedder: Embedder, crops: np.ndarray) -> np.ndarray:
    """Return the crops' vectors. With the record's `mirror`, each is averaged with its mirror image's."""
    vectors = embedder.forward(crops).astype(np.float32)
    if embedder.record.get("mirror"):
        vectors = (vectors + embedder.forward(crops[..., ::-1].copy())) / 2
    if not np.isfinite(vectors).all():
        raise DvpfError(f"The backbone {embedder.record['name']} gave NaN or infinite values. Check its weights.")
    return unit(vectors).numpy() if embedder.gives_unit_vectors else vectors


def _warn_if_alike(embedder: Embedder, vectors: np.ndarray, are_faces: bool) -> None:
    if len(vectors) < _LEAST_IMAGES_TO_COMPARE:
        return
    typical = float(np.median((unit(vectors) @ unit(vectors).T).numpy()[np.triu_indices(len(vectors), 1)]))
    if typical > (_ALIKE_FOR_FACES if are_faces else _ALIKE_FOR_OTHERS):
        warn(
            f"Different images come out nearly alike (a median cosine of {typical:.2f}). Unless they show one person, "
            f"{embedder.record['name']} is getting pixels that it was not made for: check --pixel-range"
            + (", --channel-order and the alignment." if are_faces else " and --channel-order.")
        )


def embed_chunk(embedder: Embedder, cropper: Cropper, start: int, refs: list[ImageRef], batch_size: int) -> Embedded:
    results = {row: cropper(ref, row) for row, ref in enumerate(refs, start)}
    crops = [(row, crop) for row, found in results.items() if not isinstance(found, str) for crop in found]
    # Stacked as they lie in memory, channels last, which is also what convolutions run fastest on.
    pixels = [crop.pixels.transpose(1, 2, 0) for _, crop in crops]
    batches = (np.stack(pixels[n : n + batch_size]).transpose(0, 3, 1, 2) for n in range(0, len(pixels), batch_size))
    vectors = np.concatenate([embed_crops(embedder, batch) for batch in batches] or [np.zeros((0, 0), np.float32)])
    if start == 0:
        _warn_if_alike(embedder, vectors, cropper.expects_faces)
    return Embedded(
        vectors,
        np.array([row for row, _ in crops], np.int64),
        np.array([crop.detection for _, crop in crops], np.float32).reshape(-1, len(FACE_COLUMNS)),
        np.array([found if isinstance(found, str) else "" for found in results.values()]),
    )
