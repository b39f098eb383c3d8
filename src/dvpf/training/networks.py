"""Build the networks that an objective's steps name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dvpf.errors import DvpfError
from dvpf.inference.loading import load_network
from dvpf.models import decoders, discriminators
from dvpf.models.base import DvpfModel
from dvpf.models.prior import PriorGenerator
from dvpf.models.release import FunnelBase
from dvpf.training.objectives import steps as role
from dvpf.training.objectives.steps import Task


@dataclass(frozen=True, kw_only=True)
class AuxiliaryNetworks:
    """The sizes of the networks beside the encoder."""

    decoder_hidden: list[int]
    classifier_hidden: list[int]
    discriminator_hidden: list[int]
    decoder_channels: list[int]
    dropout: float
    learned_prior: bool

    def build(self, names: Collection[str], task: Task, funnel: FunnelBase) -> dict[str, DvpfModel]:
        """The named networks and the prior, always in one order, so that a seed gives the same weights."""
        latent_dim, x_shape = funnel.config.latent_dim, list(funnel.prepared_shape)
        kept = {task.utility: task.utility_classes} if task.utility else None
        u_shape, s_shape = [len(task.utility_classes)], [sum(map(len, task.sensitive.values()))]
        generates = role.GENERATOR in names
        reader = {"latent_dim": latent_dim, "dropout": self.dropout}
        decoder = {
            **reader,
            "output_shape": x_shape,
            "channels": self.decoder_channels,
            "hidden_sizes": self.decoder_hidden,
        }
        judge = {"hidden_sizes": self.discriminator_hidden, "channels": self.decoder_channels}
        prior = {"latent_dim": latent_dim, "learned": self.learned_prior, "hidden_sizes": self.discriminator_hidden}
        classifier = {**reader, "attributes": task.sensitive, "hidden_sizes": self.classifier_hidden}
        judged_output = u_shape if kept and not generates else x_shape
        output_judge = {
            **judge,
            "input_shape": judged_output,
            "dropout": self.dropout if len(judged_output) == 3 else 0.0,
        }
        designs: dict[str, tuple[Any, dict[str, Any]]] = {
            role.DECODER: (decoders.UtilityDecoder, {**decoder, "attributes": kept}),
            role.CLASSIFIER: (decoders.SensitiveClassifier, classifier),
            role.GENERATOR: (decoders.FilmGenerator, {**decoder, "attributes": task.sensitive}),
            role.PRIOR: (PriorGenerator, prior),
            role.LATENT_DISCRIMINATOR: (discriminators.LatentDiscriminator, {**judge, "input_shape": [latent_dim]}),
            role.OUTPUT_DISCRIMINATOR: (discriminators.OutputDiscriminator, output_judge),
            role.LABEL_DISCRIMINATOR: (
                discriminators.LabelDiscriminator,
                {**judge, "input_shape": u_shape if generates else s_shape},
            ),
        }
        return {
            name: network(network.config_class(**settings))
            for name, (network, settings) in designs.items()
            if name in names or name == role.PRIOR
        }


def _outline(network: DvpfModel) -> tuple[dict[str, torch.Size], dict[str, list[str]] | None]:
    shapes = {key: value.shape for key, value in network.state_dict().items()}
    return shapes, getattr(network.config, "attributes", None)


def continue_from(run: Path, networks: Mapping[str, DvpfModel]) -> None:
    """Take over the weights of each network that an earlier run also has."""
    for name, network in networks.items():
        if (run / name).is_dir():
            earlier = load_network(run, name)
            if _outline(earlier) != _outline(network):
                raise DvpfError(
                    f"{run}: its {name} was built for other classes or sizes. Use the columns and model of that run, "
                    f"with --recipe {run / 'recipe.yaml'}."
                )
            network.load_state_dict(earlier.state_dict())
