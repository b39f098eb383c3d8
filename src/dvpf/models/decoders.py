"""The networks that read Z: utility decoder (θ), sensitive classifier (ξ) and FiLM generator (varphi)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import DvpfModel, LayeredConfig
from .layers import ImageDecoder, VectorDecoder, mlp


class DecoderConfig(LayeredConfig):
    latent_dim: int = 128
    output_shape: list[int] | tuple[int, ...] = (512,)  # [width], or [3, height, width]
    channels: list[int] | tuple[int, ...] = (64, 128)
    attributes: dict[str, list[str]] | None = None  # class names by column

    def check(self) -> None:
        super().check()
        self.require_sizes("latent_dim", "output_shape", "channels")
        self.require(len(self.output_shape) in (1, 3), "output_shape", "[width] or [3, height, width]")
        self.require(
            all(len(names) > 1 for names in (self.attributes or {}).values()), "attributes", "two or more classes each"
        )

    @property
    def class_counts(self) -> dict[str, int]:
        # Sorted, because saving a config sorts its keys.
        return {name: len(classes) for name, classes in sorted((self.attributes or {}).items())}

    def decoder(self, condition_dim: int = 0) -> nn.Module:
        if len(self.output_shape) == 3:
            return ImageDecoder(
                self.latent_dim, self.hidden_sizes, self.output_shape, self.channels, self.dropout, condition_dim
            )
        return VectorDecoder(self.latent_dim, self.hidden_sizes, self.output_shape[0], self.dropout, condition_dim)


class UtilityDecoderConfig(DecoderConfig):
    """Classifies the one column in `attributes`; without any, reconstructs X."""

    model_type = "dvpf_utility_decoder"

    def check(self) -> None:
        super().check()
        self.require(len(self.class_counts) <= 1, "attributes", "one column at most")


class UtilityDecoder(DvpfModel):
    """z: [n, latent_dim] -> class logits, or [n, *output_shape]."""

    config_class = UtilityDecoderConfig

    def __init__(self, config: UtilityDecoderConfig) -> None:
        super().__init__(config)
        classes = sum(config.class_counts.values())
        self.layers = (
            mlp(config.latent_dim, config.hidden_sizes, classes, config.dropout) if classes else config.decoder()
        )
        self.post_init()

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z)


class SensitiveClassifierConfig(DecoderConfig):
    model_type = "dvpf_sensitive_classifier"


class SensitiveClassifier(DvpfModel):
    """z: [n, latent_dim] -> logits for each attribute."""

    config_class = SensitiveClassifierConfig

    def __init__(self, config: SensitiveClassifierConfig) -> None:
        super().__init__(config)
        config.require(bool(config.attributes), "attributes", "at least one column")
        self.layers = mlp(config.latent_dim, config.hidden_sizes, sum(config.class_counts.values()), config.dropout)
        self.post_init()

    def forward(self, z: Tensor) -> dict[str, Tensor]:
        counts = self.config.class_counts
        return dict(zip(counts, self.layers(z).split(list(counts.values()), 1), strict=True))


class FilmGeneratorConfig(DecoderConfig):
    model_type = "dvpf_film_generator"


class FilmGenerator(DvpfModel):
    """z: [n, latent_dim] and class numbers for each attribute -> [n, *output_shape]. Class -1 means unknown."""

    config_class = FilmGeneratorConfig

    def __init__(self, config: FilmGeneratorConfig) -> None:
        super().__init__(config)
        config.require(bool(config.attributes), "attributes", "at least one column")
        self.layers = config.decoder(sum(config.class_counts.values()))
        self.post_init()

    def forward(self, z: Tensor, s: dict[str, Tensor]) -> Tensor:
        one_hots = [F.one_hot(s[name] + 1, count + 1)[:, 1:] for name, count in self.config.class_counts.items()]
        return self.layers(z, torch.cat(one_hots, 1).to(z.dtype))
