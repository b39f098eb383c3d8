"""The ONNX models that are fetched from the Hub by name."""

import os
from dataclasses import dataclass
from pathlib import Path

from dvpf.data.importers.huggingface import HUB_PREFIX, download


@dataclass(frozen=True)
class PublishedModel:
    name: str
    repository: str
    file: str  # the repository also holds quantised files, which give other vectors

    def find(self, source: str | os.PathLike[str]) -> Path | None:
        """Return its file if `source` is its name, its repository or a local copy of that, and otherwise None."""
        path = Path(source).expanduser()
        if (path / self.file).is_file():
            return path / self.file
        if path in map(Path, (self.name, self.repository, HUB_PREFIX + self.repository)) and not path.is_file():
            return download(self.repository, self.file)
        return None


SFACE = PublishedModel("sface", "opencv/face_recognition_sface", "face_recognition_sface_2021dec.onnx")
YUNET = PublishedModel("yunet", "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx")
