"""The networks that a model builds for itself, unless it is given others."""

from collections.abc import Collection
from typing import Any

from torch import nn

from .blinded_funnel import BlindedFunnel  # noqa: F401  (any funnel may be given as the encoder, and must load again)
from .decoders import FilmGenerator, SensitiveClassifier, UtilityDecoder
from .discriminators import LabelDiscriminator, LatentDiscriminator, OutputDiscriminator
from .funnel import Funnel
from .image_funnel import ImageFunnel
from .own_funnel import OwnImageFunnel, OwnVectorFunnel
from .parts import (
    CLASSIFIER,
    DECODER,
    GENERATOR,
    LABEL_DISCRIMINATOR,
    LATENT_DISCRIMINATOR,
    OUTPUT_DISCRIMINATOR,
    PRIOR,
)
from .prior import PriorGenerator
from .release import FunnelBase
from .variational_config import VariationalModelConfig


def funnel_for(config: VariationalModelConfig, encoder: nn.Module | None) -> FunnelBase:
    """Return a new funnel for the config, or one around the user's encoder."""
    takes_images = config.image_size is not None
    settings = config.settings() | {"hidden_sizes": list(config.encoder_hidden)}
    if encoder is not None:
        own: Any = OwnImageFunnel if takes_images else OwnVectorFunnel
        return own.from_settings(settings, encoder=encoder)
    funnel = (ImageFunnel if takes_images else Funnel).from_settings(settings)
    nn.init.constant_(funnel.log_variance, config.initial_log_variance)
    return funnel


def check_funnel(config: VariationalModelConfig, funnel: FunnelBase) -> None:
    """Refuse a funnel that is not the one that the config describes."""
    stated = (config.input_dim,) if config.image_size is None else (3, *config.image_size)
    for name, wanted, found in (
        ("input shape", stated, funnel.input_shape),
        ("latent_dim", config.latent_dim, funnel.config.latent_dim),
        ("release", config.release, funnel.config.release),
    ):
        if wanted != found:
            remedy = "Make model.config and model.funnel.config agree."
            raise ValueError(f"The encoder's {name} is {found!r}, but the config says {wanted!r}. {remedy}")


def designs(
    config: VariationalModelConfig, funnel: FunnelBase, used: Collection[str]
) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return the other networks' classes and settings, always in one order, so that a seed gives the same weights."""
    task, latent_dim, x_shape = config.task, config.latent_dim, list(funnel.prepared_shape)
    u_shape, s_shape = [len(task.utility_classes)], [sum(map(len, task.sensitive.values()))]
    generates = GENERATOR in used
    output_shape = u_shape if task.kept and not generates else x_shape

    reader = {"latent_dim": latent_dim, "dropout": config.dropout}
    channels = {"channels": list(config.decoder_channels)}
    decoder = {**reader, **channels, "output_shape": x_shape, "hidden_sizes": list(config.decoder_hidden)}
    classifier = {**reader, "attributes": task.sensitive, "hidden_sizes": list(config.classifier_hidden)}
    small = {"hidden_sizes": list(config.discriminator_hidden)}
    of_outputs = {"input_shape": output_shape, "dropout": config.dropout if len(output_shape) == 3 else 0.0}
    of_labels = {"input_shape": u_shape if generates else s_shape}
    every = {
        DECODER: (UtilityDecoder, {**decoder, "attributes": task.kept}),
        CLASSIFIER: (SensitiveClassifier, classifier),
        GENERATOR: (FilmGenerator, {**decoder, "attributes": task.sensitive}),
        PRIOR: (PriorGenerator, {**small, "latent_dim": latent_dim, "learned": config.learned_prior}),
        LATENT_DISCRIMINATOR: (LatentDiscriminator, {**small, **channels, "input_shape": [latent_dim]}),
        OUTPUT_DISCRIMINATOR: (OutputDiscriminator, {**small, **channels, **of_outputs}),
        LABEL_DISCRIMINATOR: (LabelDiscriminator, {**small, **channels, **of_labels}),
    }
    return {name: design for name, design in every.items() if name in used}
