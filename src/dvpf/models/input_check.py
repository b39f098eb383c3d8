"""Tell rows of the face model that a funnel was trained behind from rows of another, or on another scale."""

import torch
from torch import Tensor, nn


class InputCheck(nn.Module):
    """Limits a row's length, and its mean squared Mahalanobis distance from the training rows.

    The covariance is kept as its widest axes, and one variance for all other directions.
    """

    center: Tensor
    scale: Tensor  # gives the rows a mean variance of 1
    axes: Tensor  # [width, rank], orthonormal
    precisions: Tensor  # [rank + 1]: along each axis, and last in the other directions
    limits: Tensor  # the largest distance, the largest length, and minus the smallest length: all upper limits

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(1))
        self.register_buffer("axes", torch.zeros(width, rank))
        self.register_buffer("precisions", torch.ones(rank + 1))
        self.register_buffer("limits", torch.zeros(3))

    def distances(self, x: Tensor) -> Tensor:
        centered = (x.float() - self.center.float()) * self.scale.float()
        along = (centered @ self.axes.float()).square()
        across = centered.square().sum(1, keepdim=True) - along.sum(1, keepdim=True)
        return (torch.cat([along, across], 1) * self.precisions.float()).sum(1) / x.shape[1]

    def example(self, rows: int, generator: torch.Generator | None) -> Tensor:
        """Random rows from the training rows' Gaussian, at an accepted length."""
        normal = torch.randn(rows, self.axes.shape[1], generator=generator).to(self.axes)
        x = self.center + (normal * self.precisions[:-1].rsqrt()) @ self.axes.T / self.scale
        lengths = x.norm(dim=1, keepdim=True)
        return x / lengths * lengths.clamp(-1.1 * self.limits[2], self.limits[1] / 1.1)

    def forward(self, x: Tensor) -> Tensor:
        """Whether each row passes. One that holds NaN does not."""
        with torch.autocast(x.device.type, enabled=False):
            lengths = x.float().norm(dim=1)
            return (torch.stack([self.distances(x), lengths, -lengths], 1) <= self.limits.float()).all(1)
