"""Faces and their five landmarks, from the YuNet detector."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dvpf.data.importers.huggingface import download
from dvpf.errors import DvpfError, missing_extra

_HUB_FILE = ("opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx")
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
        """`model` is "yunet", to fetch it from the Hub, or the path of its ONNX file."""
        try:
            import cv2
        except ImportError as error:
            raise missing_extra("The face detector", "detect") from error
        self.path = download(*_HUB_FILE) if model == "yunet" else Path(model).expanduser()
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
