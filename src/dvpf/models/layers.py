"""Small layers from which the networks are put together."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LOG_VARIANCE_RANGE = (-20.0, 10.0)
_SLOPE = 0.2
_COARSEST_MAP = 8


def hidden_layers(width: int, hidden_sizes: Sequence[int], dropout: float) -> tuple[nn.Sequential, int]:
    """Return the layers and their output width."""
    layers: list[nn.Module] = []
    for size in hidden_sizes:
        layers += [nn.Linear(width, size), nn.LeakyReLU(_SLOPE), nn.Dropout(dropout)]
        width = size
    return nn.Sequential(*layers), width


def mlp(width: int, hidden_sizes: Sequence[int], outputs: int, dropout: float = 0.0) -> nn.Sequential:
    layers, width = hidden_layers(width, hidden_sizes, dropout)
    return layers.append(nn.Linear(width, outputs))


def _stages(shape: Sequence[int], channels: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return the image's shape, then each stride-2 feature map's. Large images repeat the last width."""
    stages = [(shape[0], shape[1], shape[2])]
    while len(stages) <= len(channels) or max(stages[-1][1:]) > _COARSEST_MAP:
        _, height, width = stages[-1]
        stages.append((channels[min(len(stages), len(channels)) - 1], (height + 1) // 2, (width + 1) // 2))
    return stages


def conv_layers(shape: Sequence[int], channels: Sequence[int]) -> tuple[nn.Sequential, int]:
    """Return layers from [n, *shape] to [n, width], and that width."""
    stages = _stages(shape, channels)
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(stages):
        layers += [nn.Conv2d(before[0], after[0], 3, stride=2, padding=1), nn.LeakyReLU(_SLOPE)]
    return nn.Sequential(*layers, nn.Flatten()), stages[-1][0] * stages[-1][1] * stages[-1][2]


class Film(nn.Module):
    """Scale and shift each feature, or each feature map, by amounts computed from the condition."""

    def __init__(self, condition_dim: int, features: int) -> None:
        super().__init__()
        self.amounts = mlp(condition_dim, [32], 2 * features) if condition_dim else None

    def forward(self, h: Tensor, condition: Tensor | None) -> Tensor:
        if self.amounts is None:
            return h
        gamma, beta = self.amounts(condition).view(len(h), -1, *[1] * (h.ndim - 2)).chunk(2, 1)
        return torch.addcmul(beta, h, 1 + gamma)


class VectorDecoder(nn.Module):
    """[n, latent_dim] -> [n, outputs], with a linear path beside the hidden layers."""

    def __init__(
        self, latent_dim: int, hidden_sizes: Sequence[int], outputs: int, dropout: float, condition_dim: int = 0
    ) -> None:
        super().__init__()
        widths = [latent_dim, *hidden_sizes, outputs]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(widths))
        self.films = nn.ModuleList(Film(condition_dim, width) for width in widths[1:])
        self.shortcut = nn.Linear(latent_dim, outputs, bias=False) if hidden_sizes else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, z: Tensor, condition: Tensor | None = None) -> Tensor:
        h = z
        for layer, film in zip(self.layers[:-1], self.films, strict=False):
            h = self.dropout(F.leaky_relu(film(layer(h), condition), _SLOPE))
        h = self.layers[-1](h) if self.shortcut is None else self.layers[-1](h) + self.shortcut(z)
        return self.films[-1](h, condition)


class ImageDecoder(nn.Module):
    """[n, latent_dim] -> pixel logits [n, *shape]."""

    def __init__(
        self,
        latent_dim: int,
        hidden_sizes: Sequence[int],
        shape: Sequence[int],
        channels: Sequence[int],
        dropout: float,
        condition_dim: int = 0,
    ) -> None:
        super().__init__()
        self.stages = _stages(shape, channels)[::-1]
        depth, height, width = self.stages[0]
        sizes = [latent_dim, *hidden_sizes, depth * height * width]
        self.dense = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(sizes))
        self.dense_films = nn.ModuleList(Film(condition_dim, size) for size in hidden_sizes)
        # A convolution and a pixel shuffle: as good as a transposed convolution, and far quicker on a CPU.
        pairs = zip(self.stages, self.stages[1:], strict=False)
        self.convs = nn.ModuleList(nn.Conv2d(a[0], 4 * b[0], 3, padding=1) for a, b in pairs)
        self.films = nn.ModuleList(Film(condition_dim, stage[0]) for stage in self.stages)
        self.dropout = nn.Dropout(dropout)

    def forward(self, z: Tensor, condition: Tensor | None = None) -> Tensor:
        for layer, film in zip(self.dense, self.dense_films, strict=False):
            z = self.dropout(F.leaky_relu(film(layer(z), condition), _SLOPE))
        h = self.dropout(self.dense[-1](z)).view(-1, *self.stages[0]).contiguous(memory_format=torch.channels_last)
        for conv, film, (_, height, width) in zip(self.convs, self.films, self.stages[1:], strict=False):
            h = F.pixel_shuffle(conv(F.leaky_relu(film(h, condition), _SLOPE)), 2)[..., :height, :width]
        return self.films[-1](h, condition)


def as_unit_images(x: Tensor, size: Sequence[int]) -> Tensor:
    """uint8, or floats from 0 to 1, [n, 3, any, any] -> floats from 0 to 1 at `size`."""
    if x.ndim != 4 or x.shape[1] != 3:
        raise ValueError(f"Expected RGB images of shape [n, 3, height, width], got {list(x.shape)}.")
    x = x / 255 if x.dtype == torch.uint8 else x.float()
    if tuple(x.shape[2:]) != tuple(size):
        x = F.interpolate(x, tuple(size), mode="bilinear", antialias=True)
    return x.contiguous(memory_format=torch.channels_last)
