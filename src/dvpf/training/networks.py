"""Build the networks that an objective's steps name."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from dvpf.errors import DvpfError
from dvpf.loading import load_network
from dvpf.models import decoders, discriminators
from dvpf.models.backbone import Backbone
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.models.image_funnel import ImageFunnel, ImageFunnelConfig
from dvpf.models.prior import PriorGenerator, PriorGeneratorConfig
from dvpf.objectives import OBJECTIVES
from dvpf.objectives import steps as role
from dvpf.objectives.steps import Step, Task
from dvpf.training.recipe import Recipe
from dvpf.training.scaling import Scaling


def steps_of(recipe: Recipe, task: Task) -> list[Step]:
    steps = OBJECTIVES[recipe.model].steps(task)
    return [step for number, step in enumerate(steps, 1) if recipe.steps is None or number in recipe.steps]


def new_encoder(recipe: Recipe, shape: tuple[int, ...], scaling: Scaling | None, backbone: Backbone | None) -> Any:
    common: dict[str, Any] = {
        "latent_dim": recipe.latent_dim,
        "release": recipe.release,
        "hidden_sizes": recipe.encoder_hidden,
        "dropout": recipe.dropout,
    }
    encoder: Any
    if scaling is None:
        trunk = None if backbone is None else backbone.config.settings()
        encoder = ImageFunnel(
            ImageFunnelConfig(image_size=list(shape[1:]), channels=recipe.channels, trunk=trunk, **common)
        )
        if backbone is not None:
            encoder.features[0].load_state_dict(backbone.trunk.state_dict())
    else:
        encoder = Funnel(FunnelConfig(input_dim=shape[0], rank=scaling.basis.shape[1], **common))
        encoder.center.copy_(scaling.center)
        encoder.basis.copy_(scaling.basis)
    nn.init.constant_(encoder.log_variance, recipe.initial_log_variance)
    return encoder


@torch.no_grad()
def start_linear(encoder: Funnel, projection: torch.Tensor) -> None:
    """Make the encoder's mean exactly this projection."""
    encoder.linear.weight.copy_(projection)
    encoder.linear.bias.zero_()
    if encoder.head is not None:
        encoder.head.weight.zero_()


def companions(recipe: Recipe, task: Task, encoder: Any) -> dict[str, Any]:
    """Every network beside the encoder that the recipe's steps use."""
    config = encoder.config
    x_shape = [config.rank or config.input_dim] if isinstance(encoder, Funnel) else [3, *config.image_size]
    all_names = {name for step in OBJECTIVES[recipe.model].steps(task) for name in step.trains}
    used = all_names if len(steps_of(recipe, task)) > 1 else set(steps_of(recipe, task)[0].trains)
    kept = {task.utility: task.utility_classes} if task.utility else None
    reader: dict[str, Any] = {"latent_dim": config.latent_dim, "dropout": recipe.dropout}
    decoder = {
        **reader,
        "output_shape": x_shape,
        "channels": recipe.decoder_channels,
        "hidden_sizes": recipe.decoder_hidden,
    }
    u_shape, s_shape = [len(task.utility_classes)], [sum(map(len, task.sensitive.values()))]
    generates = role.GENERATOR in all_names

    def judge(cls: Any, shape: list[int]) -> Any:
        return cls(
            cls.config_class(
                input_shape=shape, hidden_sizes=recipe.discriminator_hidden, channels=recipe.decoder_channels
            )
        )

    makers = {
        role.DECODER: lambda: decoders.UtilityDecoder(decoders.UtilityDecoderConfig(attributes=kept, **decoder)),
        role.CLASSIFIER: lambda: decoders.SensitiveClassifier(
            decoders.SensitiveClassifierConfig(
                attributes=task.sensitive, hidden_sizes=recipe.classifier_hidden, **reader
            )
        ),
        role.GENERATOR: lambda: decoders.FilmGenerator(
            decoders.FilmGeneratorConfig(attributes=task.sensitive, **decoder)
        ),
        role.PRIOR: lambda: PriorGenerator(
            PriorGeneratorConfig(
                latent_dim=config.latent_dim, learned=recipe.learned_prior, hidden_sizes=recipe.discriminator_hidden
            )
        ),
        role.LATENT_JUDGE: lambda: judge(discriminators.LatentDiscriminator, [config.latent_dim]),
        role.OUTPUT_JUDGE: lambda: judge(
            discriminators.OutputDiscriminator, u_shape if kept and not generates else x_shape
        ),
        role.LABEL_JUDGE: lambda: judge(discriminators.LabelDiscriminator, u_shape if generates else s_shape),
    }
    return {name: make() for name, make in makers.items() if name in used or name == role.PRIOR}


def continue_from(run: Path, networks: dict[str, Any]) -> None:
    """Take over the weights of each network that an earlier run also has."""
    for name, network in networks.items():
        if name != role.ENCODER and (run / name).is_dir():
            earlier = load_network(run, name)
            shapes = [{key: value.shape for key, value in net.state_dict().items()} for net in (earlier, network)]
            if shapes[0] != shapes[1] or getattr(earlier.config, "attributes", 0) != getattr(
                network.config, "attributes", 0
            ):
                raise DvpfError(
                    f"{run}: its {name} was built for other classes or sizes. Use the columns and model of that run, "
                    f"with --recipe {run / 'recipe.yaml'}."
                )
            network.load_state_dict(earlier.state_dict())
