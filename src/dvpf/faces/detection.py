"""Five landmarks from the YuNet detector."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dvpf.errors import DvpfError, missing_extra
from dvpf.faces.backbones import download

_HUB_FILE = ("opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx")
_LONGEST_SIDE = 480
_BORDER_SHARE = 0.25  # YuNet misses faces that fill the frame
_LEAST_SCORE = 0.6


class Detector:
    def __init__(self, model: str) -> None:
        """`model` is "yunet", to fetch it from the Hub, or the path of its ONNX file."""
        try:
            import cv2
        except ImportError as error:
            raise missing_extra("The face detector", "detect") from error
        self.path = download(*_HUB_FILE) if model == "yunet" else Path(model)
        try:
            self._yunet = cv2.FaceDetectorYN.create(str(self.path), "", (320, 320), _LEAST_SCORE)
        except cv2.error as error:
            raise DvpfError(f"{model} is not a YuNet ONNX file. Give --detector yunet, or that file's path.") from error

    def __call__(self, image: Image.Image) -> np.ndarray | None:
        """[5, 2] for the most prominent face, or None."""
        scale = min(_LONGEST_SIDE / max(image.size), 1)
        small = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
        border = max(round(_BORDER_SHARE * max(small.size)), 32)
        framed = ImageOps.expand(small, border)
        self._yunet.setInputSize(framed.size)
        faces = self._yunet.detect(np.ascontiguousarray(np.asarray(framed)[..., ::-1]))[1]
        if faces is None:
            return None
        off_centre = np.square(faces[:, :2] + faces[:, 2:4] / 2 - np.array(framed.size) / 2).sum(1)
        face = faces[(faces[:, 2] * faces[:, 3] - 2 * off_centre).argmax()]
        return np.asarray((face[4:14].reshape(5, 2) - border) / scale)
