"""iResNet for 112x112 faces. ArcFace's and AdaFace's differ only in the first shortcut."""

from collections import OrderedDict

from torch import Tensor, nn

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
LAYERS = ("stem", "stage1", "stage2", "stage3", "stage4", "embedding")
_WIDTHS = (64, 128, 256, 512)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, projects: bool) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.PReLU(outputs),
            nn.Conv2d(outputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut: nn.Module = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()
        if projects:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x) + self.shortcut(x)


def iresnet(depth: int, family: str, last_layer: str | None, embedding_dim: int) -> nn.Sequential:
    """[n, 3, 112, 112] -> [n, embedding_dim], or the feature maps of `last_layer`."""
    layers = [nn.Sequential(nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64))]
    for inputs, width, count in zip((64, *_WIDTHS), _WIDTHS, BLOCKS_PER_STAGE[depth], strict=False):
        first = Block(inputs, width, 2, projects=inputs != width or family == "arcface")
        layers.append(nn.Sequential(first, *(Block(width, width, 1, projects=False) for _ in range(count - 1))))
    head = nn.Linear(512 * 7 * 7, embedding_dim), nn.BatchNorm1d(embedding_dim, affine=family == "arcface")
    layers.append(nn.Sequential(nn.BatchNorm2d(512), nn.Flatten(), *head))
    kept = LAYERS[: LAYERS.index(last_layer or LAYERS[-1]) + 1]
    return nn.Sequential(OrderedDict(zip(kept, layers, strict=False)))
