"""MNIST with each digit red, green or blue."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np

from dvpf.builders.base import ImageSetBuilder, require_file
from dvpf.data.importers.arrays import from_array, with_columns
from dvpf.data.importers.text import read_bytes
from dvpf.data.labels import read_classes
from dvpf.data.table import Table
from dvpf.errors import DvpfError

COLORS = ("red", "green", "blue")
_NAMED_ODDS = {"uniform": (1, 1, 1), "biased": (3, 1, 2)}
_DIGITS = tuple("0123456789")


def _color_shares(odds: str | Sequence[float]) -> np.ndarray:
    given = _NAMED_ODDS.get(odds, odds.replace(":", ",").split(",")) if isinstance(odds, str) else odds
    with suppress(ValueError):
        weights = np.array(given, float)
        if weights.shape == (3,) and np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0:
            return weights / weights.sum()
    raise DvpfError(f"--colors takes 'uniform', 'biased' or the odds of red, green and blue, like 3,1,2; not {odds!r}.")


def paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Turn grey [n, height, width] into [n, height, width, 3], each image in its one colour."""
    return grey[..., None] * np.eye(len(COLORS), dtype=grey.dtype)[colors][:, None, None]


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    content = read_bytes(path)
    offset = 4 + 4 * dimensions
    shape = [int.from_bytes(content[start : start + 4]) for start in range(4, offset, 4)]
    if content[:4] != bytes([0, 0, 8, dimensions]) or not all(shape) or len(content) != offset + math.prod(shape):
        raise DvpfError(f"{path} is damaged or is not one of MNIST's IDX files. Download it again.")
    return np.frombuffer(content, np.uint8, offset=offset).reshape(shape)


class ColoredMnist(ImageSetBuilder):
    slug = "colored-mnist"
    title = "Colored-MNIST"
    credit = "Digits: LeCun, Cortes and Burges. The colours are drawn at random by dvpf."
    hub_id = "ylecun/mnist"
    class_order: ClassVar = {"digit": _DIGITS, "color": COLORS}

    def read_folder(self, folder: Path) -> dict[str, Table]:
        splits = {}
        for split, prefix in (("train", "train"), ("test", "t10k")):
            images = require_file(folder, f"{prefix}-images?idx3-ubyte*")
            digits = read_idx(require_file(folder, f"{prefix}-labels?idx1-ubyte*"), 1)
            splits[split] = with_columns(from_array(str(images), read_idx(images, 3)[:, None]), {"label": digits})
        return splits

    def finish(
        self, splits: dict[str, Table], seed: int, colors: str | Sequence[float] = "uniform", correlation: float = 0.0
    ) -> dict[str, Table]:
        """Paint the digits. With probability `correlation` one takes colour `digit % 3`, and otherwise a random one."""
        shares = _color_shares(colors)
        if not 0 <= correlation <= 1:
            raise DvpfError(f"--correlation must be from 0 to 1, not {correlation}.")
        rng = np.random.default_rng(seed)
        finished = {}
        for split in sorted(splits, reverse=True):
            table = splits[split]
            digits = read_classes([table], "label", _DIGITS).codes
            drawn = rng.choice(len(COLORS), len(digits), p=shares)
            drawn = np.where(rng.random(len(digits)) < correlation, digits % len(COLORS), drawn)
            painted = from_array(table.name, paint(table.load()[:, 0], drawn))
            finished[split] = with_columns(painted, {"digit": digits, "color": np.array(COLORS)[drawn]})
        return finished
