"""Five-point alignment to ArcFace's template, and landmarks that come with the images."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from dvpf.data.importers.text import is_number
from dvpf.data.importers.vectors import to_matrix
from dvpf.data.names import locate
from dvpf.data.readers import read_labels
from dvpf.data.table import Table
from dvpf.errors import DvpfError

# Eyes, nose and mouth corners, left to right in a 112x112 crop.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
TEMPLATE_SIDE = 112
LANDMARKS = "landmarks"
_COORDINATES = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
_MOST_MISFIT = 0.2  # a face in half profile is at about 0.1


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


def center_crop(image: Image.Image, size: tuple[int, int], share: float) -> Image.Image:
    scale = share * min(image.height / size[0], image.width / size[1])
    left, top = (image.width - scale * size[1]) / 2, (image.height - scale * size[0]) / 2
    box = max(left, 0), max(top, 0), min(image.width - left, image.width), min(image.height - top, image.height)
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC, box)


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


def _read_file(path: Path) -> tuple[list[str], np.ndarray]:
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
        names, points = _read_file(path)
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
