"""The prior generator (ψ)."""

import torch
from torch import Tensor, nn

from .base import DvpfModel, LayeredConfig
from .layers import mlp

_LOG_VARIANCE_BOUND = 0.5


class PriorGeneratorConfig(LayeredConfig):
    model_type = "dvpf_prior_generator"

    latent_dim: int = 128
    learned: bool = True  # otherwise a fixed N(0, I)

    def check(self) -> None:
        super().check()
        self.require_sizes("latent_dim")


class PriorGenerator(DvpfModel):
    """noise: [n, latent_dim] -> mean and log-variance of one Gaussian component per row."""

    config_class = PriorGeneratorConfig

    def __init__(self, config: PriorGeneratorConfig) -> None:
        super().__init__(config)
        size = config.latent_dim
        self.layers = mlp(size, config.hidden_sizes, 2 * size, config.dropout) if config.learned else None
        # transformers cannot place a model that has no parameter at all.
        self.anchor = nn.Parameter(torch.zeros(1), requires_grad=False)
        self.post_init()

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        if self.layers is None:
            return torch.zeros_like(noise), torch.zeros_like(noise)
        ahead, mirrored = self.layers(torch.cat([noise, -noise])).chunk(2)
        mean, log_variance = ahead.tanh().chunk(2, 1)
        # Only a discriminator steers ψ. Unbounded, it shrinks its components until the KL to them explodes; and
        # were the mean not odd in the noise, Z would drift off centre with it and every cosine would near 1.
        return (mean - mirrored[:, : mean.shape[1]].contiguous().tanh()) / 2, _LOG_VARIANCE_BOUND * log_variance
