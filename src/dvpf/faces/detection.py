"""Faces and their five landmarks, from the YuNet detector."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dvpf.errors import DvpfError, missing_extra
from dvpf.faces.backbones import download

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


@dataclass(frozen=True)
class Face:
    box: np.ndarray  # left, top, width, height
    landmarks: np.ndarray  # [5, 2]
    score: float

    @property
    def area(self) -> float:
        return float(self.box[2] * self.box[3])

    def overlaps(self, other: "Face") -> bool:
        sides = np.minimum(self.box[:2] + self.box[2:], other.box[:2] + other.box[2:]) - np.maximum(
            self.box[:2], other.box[:2]
        )
        return bool(sides.clip(0).prod() > _SAME_FACE_OVERLAP * min(self.area, other.area))

    def prominence(self, image: Image.Image) -> float:
        """Large and near the middle."""
        return self.area - 2 * float(np.square(self.box[:2] + self.box[2:] / 2 - np.array(image.size) / 2).sum())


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
        """In a region, which may reach beyond the image, at a scale. Results are in the image's own pixels."""
        part = image.crop(region)
        small = part.resize((max(round(part.width * scale), 1), max(round(part.height * scale), 1)), reducing_gap=2)
        self._yunet.setInputSize(small.size)
        found = self._yunet.detect(np.ascontiguousarray(np.asarray(small)[..., ::-1]))[1]
        factor = np.array(part.size) / small.size
        corner = np.array(region[:2])
        return [
            Face(
                np.concatenate([row[:2] * factor + corner, row[2:4] * factor]),
                row[4:14].reshape(5, 2) * factor + corner,
                float(row[14]),
            )
            for row in (() if found is None else found)
            if np.isfinite(row).all() and row[2:4].min() > 1
        ]

    def _candidates(self, image: Image.Image) -> list[Face]:
        longest = max(image.size)
        faces = []
        side = min(longest, _FINEST_SIDE)
        while side > _COARSEST_SIDE:
            faces += self._detect(image, (0, 0, *image.size), side / longest)
            side //= _SIZE_STEP
        scale = min(_COARSEST_SIDE / longest, 1)
        border = max(round(_BORDER_SHARE * longest), 32)
        return _distinct(
            [*faces, *self._detect(image, (-border, -border, image.width + border, image.height + border), scale)]
        )

    def _close_up(self, image: Image.Image, face: Face) -> Face:
        """Look again from the full-resolution photo, so that landmarks do not depend on how large the frame is."""
        size = face.box[2:].max()
        center = face.box[:2] + face.box[2:] / 2
        reach = size * (0.5 + _CLOSE_UP_MARGIN)
        left, top, right, bottom = (round(value) for value in (*(center - reach), *(center + reach)))
        again = [
            one for one in self._detect(image, (left, top, right, bottom), _CLOSE_UP_FACE / size) if one.overlaps(face)
        ]
        best = max(again, key=lambda one: one.score, default=face)
        return best if best.score >= _LEAST_SCORE else face

    def __call__(self, image: Image.Image) -> list[Face]:
        """Every face, the largest first."""
        faces = _distinct([self._close_up(image, face) for face in self._candidates(image)])
        return sorted((face for face in faces if face.score >= _LEAST_SCORE), key=lambda face: -face.area)
