"""MNIST with each digit red, green or blue."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.layout import require_file
from dvpf.data.coloring import COLORS, color_shares, draw_colors, paint
from dvpf.data.importers.arrays import from_array, with_columns
from dvpf.data.importers.text import read_bytes
from dvpf.data.labels import read_classes
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_DIGITS = tuple("0123456789")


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
