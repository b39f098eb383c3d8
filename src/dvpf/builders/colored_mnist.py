"""MNIST with each digit red, green or blue."""

import math
from collections.abc import Sequence
from dataclasses import replace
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


def color_shares(odds: str | Sequence[float]) -> np.ndarray:
    try:
        weights = np.array(
            _NAMED_ODDS.get(odds) or odds.replace(":", ",").split(",") if isinstance(odds, str) else odds, float
        )
    except ValueError:
        weights = np.zeros(0)
    if weights.shape != (3,) or not np.isfinite(weights).all() or weights.min() < 0 or weights.sum() <= 0:
        raise DvpfError(
            f"--colors takes 'uniform', 'biased' or the odds of red, green and blue, like 3,1,2; not {odds!r}."
        )
    return np.asarray(weights / weights.sum())


def draw_colors(digits: np.ndarray, shares: np.ndarray, correlation: float, rng: np.random.Generator) -> np.ndarray:
    """With probability `correlation` a digit takes colour `digit % 3`; otherwise one drawn by `shares`."""
    if not 0 <= correlation <= 1:
        raise DvpfError(f"--correlation must be from 0 to 1, not {correlation}.")
    drawn = rng.choice(len(COLORS), len(digits), p=shares)
    return np.where(rng.random(len(digits)) < correlation, digits % len(COLORS), drawn)


def paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """[n, height, width] -> [n, height, width, 3]"""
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
        rng = np.random.default_rng(seed)
        finished = {}
        for split in sorted(splits, reverse=True):
            table = splits[split]
            digits = read_classes([table], "label", _DIGITS).codes
            drawn = draw_colors(digits, color_shares(colors), correlation, rng)
            painted = replace(from_array(table.name, paint(table.load()[:, 0], drawn)), columns={})
            finished[split] = with_columns(painted, {"digit": digits, "color": np.array(COLORS)[drawn]})
        return finished
