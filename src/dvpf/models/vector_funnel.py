"""What the funnels for vectors share: the input's scaling and its check."""

import torch
from torch import Tensor, nn

from .base import FORMAT_VERSION
from .input_check import InputCheck
from .release import FunnelBase, ReleaseConfig


class VectorConfig(ReleaseConfig):
    input_dim: int = 512
    rank: int | None = None  # directions of the input that hold more than rounding noise; all by default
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

    def center_length(self) -> float:
        return float(self.center.norm())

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
        self.config.format_version = FORMAT_VERSION

    def as_trained(self, x: Tensor) -> Tensor:
        """At unit length if the training rows were, and otherwise unchanged."""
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
