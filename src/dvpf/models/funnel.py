"""The Gaussian encoder for vectors (φ), with its input scaling."""

import torch
from torch import Tensor, nn

from .layers import LOG_VARIANCE_RANGE, hidden_layers
from .release import FunnelBase, ReleaseConfig


class FunnelConfig(ReleaseConfig):
    model_type = "dvpf_funnel"

    input_dim: int = 512
    rank: int | None = None  # directions of the input that hold more than rounding noise; all by default

    def check(self) -> None:
        super().check()
        self.require_sizes("input_dim")
        self.require(self.rank is None or 0 < self.rank <= self.input_dim, "rank", "from 1 to input_dim")


class Funnel(FunnelBase):
    """x: [n, input_dim] -> z: [n, latent_dim]. Without hidden layers the mean is linear in x."""

    config_class = FunnelConfig
    center: Tensor
    basis: Tensor

    def __init__(self, config: FunnelConfig) -> None:
        super().__init__(config)
        rank = config.rank or config.input_dim
        self.register_buffer("center", torch.zeros(config.input_dim))
        self.register_buffer("basis", torch.eye(config.input_dim, rank))  # orthogonal columns of one length
        self.linear = nn.Linear(rank, config.latent_dim)
        self.log_variance = nn.Parameter(torch.zeros(config.latent_dim))
        self.hidden, width = hidden_layers(rank, config.hidden_sizes, config.dropout)
        self.head = nn.Linear(width, 2 * config.latent_dim, bias=False) if config.hidden_sizes else None
        self.post_init()

    def prepare(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.shape[1] != self.config.input_dim:
            raise ValueError(
                f"This funnel takes vectors of shape [n, {self.config.input_dim}], not {list(x.shape)}. "
                "Use the backbone it was trained behind."
            )
        return (x.to(self.center.dtype) - self.center) @ self.basis

    def restore(self, decoded: Tensor) -> Tensor:
        return decoded @ (self.basis / self.basis.square().sum(0)).T + self.center

    def locate(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.linear(prepared), self.log_variance
        if self.head is not None:
            shift, spread = self.head(self.hidden(prepared)).chunk(2, 1)
            mean, log_variance = mean + shift, log_variance + spread
        return mean, log_variance.clamp(*LOG_VARIANCE_RANGE).expand_as(mean)
