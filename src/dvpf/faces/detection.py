"""Get a face's five landmarks, from the data or from the YuNet detector, and align it to ArcFace's template."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from dvpf.data.importers.text import is_number
from dvpf.data.importers.vectors import to_matrix
from dvpf.data.names import locate
from dvpf.data.readers import read_labels
from dvpf.data.table import Table
from dvpf.errors import DvpfError, missing_extra
from dvpf.faces.published import YUNET

# Eyes, nose and mouth corners, left to right in a 112x112 crop.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
TEMPLATE_SIDE = 112
LANDMARKS = "landmarks"
_COORDINATES = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
_MOST_MISFIT = 0.2  # a face in half profile is at about 0.1
# YuNet finds faces of about 10 to 300 pixels, so a large photo is searched at several sizes.
_FINEST_SIDE = 2048
_COARSEST_SIDE = 480
_SIZE_STEP = 3
_BORDER_SHARE = 0.25  # it misses faces that fill the frame
_CLOSE_UP_FACE = 128  # pixels; the size at which a face's landmarks are taken
_CLOSE_UP_MARGIN = 0.75  # of the face's size, on each side
_LEAST_CANDIDATE_SCORE = 0.4
_LEAST_SCORE = 0.6
_SAME_FACE_OVERLAP = 0.5  # of the smaller box
# YuNet also finds most upside-down faces, with the landmarks of an upright one, but scores them lower.
_TURNS = {90: Image.Transpose.ROTATE_90, 180: Image.Transpose.ROTATE_180, 270: Image.Transpose.ROTATE_270}
_SURELY_UPRIGHT = 0.92  # no turned face has been seen to score this
_CLEAR_SCORE = 0.9  # a turned photo is taken at this score, or at a fair one with a clear lead over every other turn
_FAIR_SCORE = 0.8
_CLEAR_LEAD = 0.1
_CLOSE_SCORES = 0.02  # a quick look can differ from a full search by this much


def align(image: Image.Image, landmarks: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Rotate, scale and shift so that `landmarks` [5, 2] come closest to the template, scaled to (height, width)."""
    # As complex numbers a similarity is w = a·z + b. Pillow puts pixel centres at halves.
    z = (landmarks + 0.5) @ [1, 1j]
    w = (TEMPLATE + 0.5) * min(size) / TEMPLATE_SIDE @ [1, 1j]
    a = np.vdot(z - z.mean(), w - w.mean()) / np.vdot(z - z.mean(), z - z.mean())
    inverse = 1 / a
    offset = z.mean() - w.mean() / a
    if (factor := int(abs(inverse) / 2)) > 1:  # bilinear sampling alone would alias a very large face
        image = image.reduce(factor)
        inverse = inverse / factor
        offset = offset / factor
    coefficients = inverse.real, -inverse.imag, offset.real, inverse.imag, inverse.real, offset.imag
    return image.transform((size[1], size[0]), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)


def _misfit(points: np.ndarray) -> float:
    """Return how far the typical row [10] is from any rotated and scaled template: 0 for a face, 1 for noise."""
    z, w = points.reshape(-1, 5, 2) @ [1, 1j], TEMPLATE @ [1, 1j]
    z, w = z - z.mean(1, keepdims=True), w - w.mean()
    lengths = np.square(np.abs(z)).sum(1) * np.vdot(w, w).real
    return float(np.median(1 - np.abs(z @ w.conj()) ** 2 / lengths.clip(1e-12)))


def _among_other_numbers(path: Path, numbers: np.ndarray) -> np.ndarray:
    """Return the ten numbers that form a face. They may lie beside ids, boxes and scores, or have every x first."""
    windows = [numbers[:, start : start + 10] for start in range(numbers.shape[1] - 9)]
    readings = [*windows, *(window.reshape(-1, 2, 5).transpose(0, 2, 1).reshape(-1, 10) for window in windows)]
    if not len(numbers) or not readings or _misfit(best := min(readings, key=_misfit)) > _MOST_MISFIT:
        raise DvpfError(
            f"{path}: no ten numbers on a line form a face. Give the eyes, the nose and the mouth corners, left to "
            "right, as columns file, x1, y1 ... x5, y5."
        )
    return best


def _read_landmarks(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the files that have landmarks, and their ten numbers."""
    table = read_labels(path)
    names = table.files()
    is_named = all(map(table.find, _COORDINATES))
    heads = {name: column.drop_null()[:20].to_pylist() for name, column in table.columns.items()}
    numeric = [name for name in heads if name != table.file_column and all(is_number(str(v)) for v in heads[name])]
    coordinates = pa.table({name: table.column(name) for name in (_COORDINATES if is_named else numeric)})
    if coordinates.num_columns < len(_COORDINATES):
        table.column(next(name for name in _COORDINATES if not table.find(name)))  # which names the one that lacks
    present = np.flatnonzero(coordinates.column(coordinates.num_columns // 2).is_valid().to_numpy())
    numbers = to_matrix(coordinates.take(present), lambda row: table.place(present[row]))
    return [names[row] for row in present], numbers if is_named else _among_other_numbers(path, numbers)


def landmarks_of(table: Table, path: Path | None) -> np.ndarray | None:
    """Return [rows, 5, 2] from the file or a `landmarks` column, NaN where an image has none, or None for neither."""
    found = np.full((len(table), 10), np.nan, np.float32)
    if path is not None:
        names, points = _read_landmarks(path)
        rows = locate(table.files(), names, str(path))
        if (rows < 0).all():
            raise DvpfError(f"{path} names none of the images in {table.name}. Its `file` column must match theirs.")
        found[rows >= 0] = points[rows[rows >= 0]]
    elif table.find(LANDMARKS):
        present = np.flatnonzero(table.column(LANDMARKS).is_valid().to_numpy())
        if len(present):
            column = pa.table({LANDMARKS: table.column(LANDMARKS).take(present)})
            found[present] = to_matrix(column, lambda row: table.place(present[row]), 10)
    else:
        return None
    return found.reshape(-1, 5, 2)


@dataclass(frozen=True)
class Face:
    box: np.ndarray  # left, top, width, height
    landmarks: np.ndarray  # [5, 2]
    score: float

    @property
    def area(self) -> float:
        return float(self.box[2] * self.box[3])

    def overlaps(self, other: "Face") -> bool:
        far_corner = np.minimum(self.box[:2] + self.box[2:], other.box[:2] + other.box[2:])
        sides = far_corner - np.maximum(self.box[:2], other.box[:2])
        return bool(sides.clip(0).prod() > _SAME_FACE_OVERLAP * min(self.area, other.area))

    def prominence(self, image: Image.Image) -> float:
        """Return a score that is high for a large face near the middle."""
        return self.area - 2 * float(np.square(self.box[:2] + self.box[2:] / 2 - np.array(image.size) / 2).sum())


@dataclass(frozen=True)
class Detections:
    image: Image.Image  # upright
    faces: list[Face]
    turn: int = 0  # degrees anticlockwise from the photo as it is stored

    @property
    def score(self) -> float:
        return max((face.score for face in self.faces), default=0.0)


def _surroundings(face: Face) -> tuple[int, int, int, int]:
    center = face.box[:2] + face.box[2:] / 2
    reach = face.box[2:].max() * (0.5 + _CLOSE_UP_MARGIN)
    left, top, right, bottom = (round(value) for value in (*(center - reach), *(center + reach)))
    return left, top, right, bottom


def _distinct(faces: list[Face]) -> list[Face]:
    kept: list[Face] = []
    for face in sorted(faces, key=lambda face: -face.score):
        if not any(map(face.overlaps, kept)):
            kept.append(face)
    return kept


class Detector:
    def __init__(self, model: str) -> None:
        """`model` is "yunet" or its Hub id, to fetch it, or the path of its ONNX file."""
        try:
            import cv2
        except ImportError as error:
            raise missing_extra("The face detector", "detect") from error
        self.path = YUNET.find(model) or Path(model).expanduser()
        # OpenCV 5 warns about its own default settings.
        level = cv2.utils.logging.getLogLevel()
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        try:
            self._yunet = cv2.FaceDetectorYN.create(str(self.path), "", (320, 320), _LEAST_CANDIDATE_SCORE)
            self._yunet.detect(np.zeros((320, 320, 3), np.uint8))  # another network fails only when it is run
        except cv2.error as error:
            raise DvpfError(f"{model} is not a YuNet ONNX file. Give --detector yunet, or that file's path.") from error
        finally:
            cv2.utils.logging.setLogLevel(level)

    def _detect(self, image: Image.Image, region: tuple[int, int, int, int], scale: float) -> list[Face]:
        """Detect in a region, which may reach beyond the image, at a scale. Results are in the image's own pixels."""
        part = image.crop(region)
        small = part.resize((max(round(part.width * scale), 1), max(round(part.height * scale), 1)), reducing_gap=2)
        self._yunet.setInputSize(small.size)
        found = self._yunet.detect(np.ascontiguousarray(np.asarray(small)[..., ::-1]))[1]
        factor = np.array(part.size) / small.size
        corner = np.array(region[:2])
        faces = []
        for row in () if found is None else found:
            if np.isfinite(row).all() and row[2:4].min() > 1:
                box = np.concatenate([row[:2] * factor + corner, row[2:4] * factor])
                faces.append(Face(box, row[4:14].reshape(5, 2) * factor + corner, float(row[14])))
        return faces

    def _candidates(self, image: Image.Image) -> list[Face]:
        longest = max(image.size)
        faces = []
        side = min(longest, _FINEST_SIDE)
        while side > _COARSEST_SIDE:
            faces += self._detect(image, (0, 0, *image.size), side / longest)
            side //= _SIZE_STEP
        scale = min(_COARSEST_SIDE / longest, 1)
        border = max(round(_BORDER_SHARE * longest), 32)
        faces += self._detect(image, (-border, -border, image.width + border, image.height + border), scale)
        return _distinct(faces)

    def _close_up(self, image: Image.Image, face: Face) -> Face:
        """Look again from the full-resolution photo, so that landmarks do not depend on how large the frame is."""
        found = self._detect(image, _surroundings(face), _CLOSE_UP_FACE / face.box[2:].max())
        again = [one for one in found if one.overlaps(face)]
        best = max(again, key=lambda one: one.score, default=face)
        return best if best.score >= _LEAST_SCORE else face

    def __call__(self, image: Image.Image) -> list[Face]:
        """Return every face, the largest first."""
        faces = _distinct([self._close_up(image, face) for face in self._candidates(image)])
        return sorted((face for face in faces if face.score >= _LEAST_SCORE), key=lambda face: -face.area)

    def _is_upright(self, detections: Detections) -> bool:
        """Judge by a quick look at the best face alone, which spares most photos three more searches."""
        if not _FAIR_SCORE <= detections.score < _SURELY_UPRIGHT:
            return detections.score >= _SURELY_UPRIGHT
        face = max(detections.faces, key=lambda face: face.score)
        patch = detections.image.crop(_surroundings(face))
        scale = _CLOSE_UP_FACE / face.box[2:].max()
        turned = (patch.transpose(turn) for turn in _TURNS.values())
        scores = (rival.score for one in turned for rival in self._detect(one, (0, 0, *one.size), scale))
        return all(score < face.score - _CLOSE_SCORES for score in scores)

    def upright(self, image: Image.Image) -> Detections | None:
        """Return the faces, with the photo turned the way in which they are clearest, or None if that is in doubt."""
        as_stored = Detections(image, self(image))
        if self._is_upright(as_stored):
            return as_stored
        turns = [as_stored]
        for degrees, turn in _TURNS.items():
            turned = image.transpose(turn)
            turns.append(Detections(turned, self(turned), degrees))
        best, second, *_ = sorted(turns, key=lambda one: -one.score)
        has_clear_lead = best.score >= _FAIR_SCORE and best.score - second.score >= _CLEAR_LEAD
        return best if best is as_stored or best.score >= _CLEAR_SCORE or has_clear_lead else None
