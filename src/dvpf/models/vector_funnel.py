"""What the funnels for vectors share: the input scaling."""

import torch
from torch import Tensor, nn

from .release import FunnelBase, ReleaseConfig


class VectorConfig(ReleaseConfig):
    input_dim: int = 512
    rank: int | None = None  # directions of the input that hold more than rounding noise; all by default
    normalizes_input: bool = False  # set if it was trained on unit vectors, so that any length of those will do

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

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.config.input_dim,)

    @property
    def prepared_shape(self) -> tuple[int, ...]:
        return (self.basis.shape[1],)

    def example_input(self, rows: int, generator: torch.Generator) -> Tensor:
        return self.restore(torch.randn(rows, *self.prepared_shape, generator=generator))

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

    def prepare(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.shape[1] != self.config.input_dim:
            raise ValueError(
                f"This funnel takes vectors of shape [n, {self.config.input_dim}], not {list(x.shape)}. "
                "Use the backbone it was trained behind."
            )
        if self.config.normalizes_input:
            x = nn.functional.normalize(x.float(), dim=1)
        return (x.to(self.center.dtype) - self.center) @ self.basis

    def restore(self, decoded: Tensor) -> Tensor:
        return decoded @ (self.basis / self.basis.square().sum(0)).T + self.center
