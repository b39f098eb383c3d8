"""Judge re-rendered digits by a classifier that never met the funnel.

TRAIN is Colored-MNIST's train.parquet; RENDERED is from `dvpf generate --data test.parquet --keep digit`.
"""

from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.builders.data_sets import COLORS
from dvpf.data.labels import read_classes
from dvpf.data.readers import read_table
from dvpf.models.layers import conv_layers


def load(path: Path) -> tuple[Tensor, Tensor, np.ndarray]:
    table = read_table(path)
    digits, colors = read_classes([table], "digit"), read_classes([table], "color", COLORS)
    return torch.from_numpy(table.load()), torch.from_numpy(digits.codes), colors.codes


def grey(images: Tensor) -> Tensor:
    return images.amax(1, keepdim=True) / 255


def main(train: Path, rendered: Path) -> None:
    torch.manual_seed(0)
    images, digits, _ = load(train)
    features, width = conv_layers((1, 28, 28), (16, 32))
    judge = nn.Sequential(features, nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(judge.parameters(), 2e-3)
    for rows in torch.cat([torch.randperm(len(images)) for _ in range(2)]).split(128):
        optimizer.zero_grad()
        F.cross_entropy(judge(grey(images[rows])), digits[rows]).backward()
        optimizer.step()
    images, digits, colors = load(rendered)
    with torch.no_grad():
        print(f"digit kept: {(judge(grey(images)).argmax(1) == digits).float().mean():.1%}")
    print(f"asked colour: {(images.sum((2, 3)).argmax(1).numpy() == colors).mean():.1%}")


if __name__ == "__main__":
    typer.run(main)
