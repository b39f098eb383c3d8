"""Funnels for vectors: the input's scaling and its check, which they share, and the Gaussian encoder (φ)."""

from typing import Any

import torch
from torch import Tensor, nn

from .base import GUARDED_VERSION
from .layers import LOG_VARIANCE_RANGE, hidden_layers
from .release import INPUT_CHECK, FunnelBase, ReleaseConfig


class InputCheck(nn.Module):
    """Refuses rows of another face model or scale, by their length and Mahalanobis distance from the training rows.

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
        """Draw rows from the training rows' Gaussian, at an accepted length."""
        normal = torch.randn(rows, self.axes.shape[1], generator=generator).to(self.axes)
        x = self.center + (normal * self.precisions[:-1].rsqrt()) @ self.axes.T / self.scale
        lengths = x.norm(dim=1, keepdim=True)
        return x / lengths * lengths.clamp(-1.1 * self.limits[2], self.limits[1] / 1.1)

    def forward(self, x: Tensor) -> Tensor:
        """Say whether each row passes. One that holds NaN does not."""
        with torch.autocast(x.device.type, enabled=False):
            lengths = x.float().norm(dim=1)
            return (torch.stack([self.distances(x), lengths, -lengths], 1) <= self.limits.float()).all(1)


class VectorConfig(ReleaseConfig):
    input_dim: int = 512
    rank: int | None = None  # directions of the input that hold more than rounding noise; all by default
    spanned_rank: int | None = None  # how many of those the rows fill, if the funnel was built before it met them
    normalizes_input: bool = False  # set if it was trained on unit vectors, so that any length of those will do
    checked_rank: int | None = None  # the number of axes of its input check; None if it has none

    def check(self) -> None:
        super().check()
        self.require_sizes("input_dim")
        self.require(self.rank is None or 0 < self.rank <= self.input_dim, "rank", "from 1 to input_dim")


class VectorFunnel(FunnelBase):
    """x: [n, input_dim] -> z: [n, latent_dim]. A subclass says how the scaled input becomes Z."""

    center: Tensor
    basis: Tensor

    def __init__(self, config: VectorConfig) -> None:
        super().__init__(config)
        rank = config.rank or config.input_dim
        self.register_buffer("center", torch.zeros(config.input_dim))
        self.register_buffer("basis", torch.eye(config.input_dim, rank))  # orthogonal columns of one length
        self.linear = nn.Linear(rank, config.latent_dim)
        self.log_variance = nn.Parameter(torch.zeros(config.latent_dim))
        self.input_check = InputCheck(config.input_dim, config.checked_rank) if config.checked_rank else None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.config.input_dim,)

    @property
    def prepared_shape(self) -> tuple[int, ...]:
        return (self.basis.shape[1],)

    def example_input(self, rows: int, generator: torch.Generator | None = None) -> Tensor:
        if self.input_check is not None:
            return self.input_check.example(rows, generator)
        return self.restore(torch.randn(rows, *self.prepared_shape, generator=generator).to(self.center))

    def typical_length(self) -> float | None:
        if self.config.normalizes_input:
            return None
        return float((self.center.square().sum() + self.basis.square().sum(0).reciprocal().sum()).sqrt())

    @property
    def is_scaled(self) -> bool:
        return bool(self.center.any()) or not self.basis.diagonal().eq(1).all()

    def set_scaling(self, center: Tensor, basis: Tensor) -> None:
        self.center.copy_(center)
        self.basis.copy_(basis)

    @torch.no_grad()
    def set_projection(self, projection: Tensor, center: Tensor | None = None) -> None:
        self.linear.weight.copy_(projection)
        self.linear.bias.copy_(torch.zeros(()) if center is None else -projection @ center)

    def set_input_check(self, check: InputCheck | None) -> None:
        self.input_check = None if check is None else check.to(self.device)
        self.config.checked_rank = None if check is None else check.axes.shape[1]
        self.config.format_version = max(self.config.format_version, GUARDED_VERSION)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # transformers.Trainer would resume without the guard, and without the settings that go with the scaling.
        if self.input_check is None and any(key.startswith(prefix + INPUT_CHECK) for key in state_dict):
            raise ValueError(
                "These weights are of a funnel with a fitted scaling, which this one lacks. Call model.fit_scaling on "
                "the same rows first, or load the checkpoint with from_pretrained."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def as_trained(self, x: Tensor) -> Tensor:
        """Return the rows at unit length if the training rows were, and otherwise unchanged."""
        if x.ndim != 2 or x.shape[1] != self.config.input_dim:
            raise ValueError(
                f"This funnel takes vectors of shape [n, {self.config.input_dim}], not {list(x.shape)}. "
                "Use the backbone it was trained behind."
            )
        return nn.functional.normalize(x.float(), dim=1) if self.config.normalizes_input else x

    def _passes_check(self, x: Tensor) -> Tensor:
        return super()._passes_check(x) if self.input_check is None else self.input_check(self.as_trained(x))

    def prepare(self, x: Tensor) -> Tensor:
        return (self.as_trained(x).to(self.center.dtype) - self.center) @ self.basis

    def restore(self, decoded: Tensor) -> Tensor:
        return decoded @ (self.basis / self.basis.square().sum(0)).T + self.center


class FunnelConfig(VectorConfig):
    model_type = "dvpf_funnel"


class Funnel(VectorFunnel):
    """A linear path with an MLP beside it. Without hidden layers the mean is linear in x."""

    config_class = FunnelConfig

    def __init__(self, config: FunnelConfig) -> None:
        super().__init__(config)
        self.hidden, width = hidden_layers(self.prepared_shape[0], config.hidden_sizes, config.dropout)
        self.head = torch.nn.Linear(width, 2 * config.latent_dim, bias=False) if config.hidden_sizes else None
        self.post_init()

    def linear_map(self) -> Tensor | None:
        return self.linear.weight if self.head is None else None

    @torch.no_grad()
    def set_projection(self, projection: Tensor, center: Tensor | None = None) -> None:
        super().set_projection(projection, center)
        if self.head is not None:
            self.head.weight.zero_()

    def posterior(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.linear(prepared), self.log_variance
        if self.head is not None:
            shift, spread = self.head(self.hidden(prepared)).chunk(2, 1)
            mean, log_variance = mean + shift, log_variance + spread
        return mean, log_variance.clamp(*LOG_VARIANCE_RANGE).expand_as(mean)
