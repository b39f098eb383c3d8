"""Discriminators on Z (η), on X or U (ω), and on S (τ). Each gives one logit per row."""

from torch import Tensor, nn

from .base import DvpfModel, LayeredConfig
from .layers import conv_layers, mlp


class DiscriminatorConfig(LayeredConfig):
    input_shape: list[int] | tuple[int, ...] = (128,)  # [width], or [3, height, width]
    channels: list[int] | tuple[int, ...] = (16, 32)

    def check(self) -> None:
        super().check()
        self.require_sizes("input_shape", "channels")
        self.require(len(self.input_shape) in (1, 3), "input_shape", "[width] or [3, height, width]")


class Discriminator(DvpfModel):
    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__(config)
        shape = config.input_shape
        self.features, width = conv_layers(shape, config.channels) if len(shape) == 3 else (nn.Sequential(), shape[0])
        self.dropout = nn.Dropout(config.dropout if len(shape) == 3 else 0.0)  # on features, never on the input
        self.head = mlp(width, config.hidden_sizes, 1, config.dropout)
        self.post_init()

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dropout(self.features(x))).squeeze(1)


class LatentDiscriminatorConfig(DiscriminatorConfig):
    model_type = "dvpf_latent_discriminator"


class LatentDiscriminator(Discriminator):
    config_class = LatentDiscriminatorConfig


class OutputDiscriminatorConfig(DiscriminatorConfig):
    model_type = "dvpf_output_discriminator"


class OutputDiscriminator(Discriminator):
    config_class = OutputDiscriminatorConfig


class LabelDiscriminatorConfig(DiscriminatorConfig):
    model_type = "dvpf_label_discriminator"


class LabelDiscriminator(Discriminator):
    config_class = LabelDiscriminatorConfig
