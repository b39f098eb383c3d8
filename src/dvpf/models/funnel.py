"""The Gaussian encoder for vectors (φ)."""

import torch
from torch import Tensor

from .layers import LOG_VARIANCE_RANGE, hidden_layers
from .vector_funnel import VectorConfig, VectorFunnel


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
