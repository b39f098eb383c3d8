"""The base of the papers' models: it builds their networks, and tells the loop their steps."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from dvpf.data.batches import Batch
from dvpf.methods.variational.forward_pass import ForwardPass
from dvpf.methods.variational.leakage import LEAKAGE_LOSSES
from dvpf.models import decoders, discriminators, parts
from dvpf.models.prior import PriorGenerator
from dvpf.models.release import FunnelBase
from dvpf.training.loop import Step
from dvpf.training.validation import Task

if TYPE_CHECKING:
    from dvpf.methods.variational.config import StepsConfig

_LINEAR_SHARE = 1 / 3


def alpha_at(progress: float, start: float, end: float, increment: float, steepness: float) -> float:
    """Return α by the schedule of the paper's appendix C.2.

    It rises linearly over the first third, for `increment` of the way, and then logistically to `end` at progress 1.
    """
    if progress <= _LINEAR_SHARE:
        share = increment * progress / _LINEAR_SHARE
    else:
        rise = math.tanh(steepness * (progress - _LINEAR_SHARE) / 2) / math.tanh(steepness * (1 - _LINEAR_SHARE) / 2)
        share = increment + (1 - increment) * rise
    return start + (end - start) * share


class VariationalModel(nn.Module):
    """An encoder with the networks that train it. A subclass gives `algorithm`, with a method for each step's loss.

    Each network is an attribute, named as its subfolder in a run. Only those that the steps use are built.
    """

    title: ClassVar[str]
    is_from_a_paper: ClassVar[bool] = True
    weight_names: ClassVar[tuple[str, ...]] = ("alpha",)  # the one that hides S first
    opposes_classifier: ClassVar[bool] = False  # if so, it hides only through the config's leakage losses
    uses_sensitive: ClassVar[bool] = True
    needs_utility: ClassVar[bool] = False
    hides_people: ClassVar[bool] = False  # it takes identity as who a row is of, and not as classes to match

    encoder: FunnelBase  # φ
    utility_decoder: nn.Module  # θ
    sensitive_classifier: nn.Module  # ξ
    generator: nn.Module  # varphi
    prior_generator: PriorGenerator  # ψ
    latent_discriminator: nn.Module  # η
    output_discriminator: nn.Module  # ω
    label_discriminator: nn.Module  # τ

    def __init__(self, config: "StepsConfig", task: Task, encoder: FunnelBase) -> None:
        super().__init__()
        self.config = config
        self.weights = config.weights
        self.task = task
        self.trains_encoder = config.trains_encoder
        self.leakage_losses = dict(LEAKAGE_LOSSES)
        self.encoder = encoder
        # The first step needs only the networks that it trains; the others read one another's.
        steps = self.algorithm() if len(self.steps()) > 1 else self.steps()
        used = {parts.PRIOR, *(name for step in steps for name in step.trains)}
        for name, (network, settings) in self._designs(used).items():
            if name in used:
                self.add_module(name, network(network.config_class(**settings)))

    def _designs(self, used: Collection[str]) -> dict[str, tuple[Any, dict[str, Any]]]:
        """Return each network's class and settings, always in one order, so that a seed gives the same weights."""
        config, task = self.config, self.task
        latent_dim, x_shape = self.encoder.config.latent_dim, list(self.encoder.prepared_shape)
        u_shape, s_shape = [len(task.utility_classes)], [sum(map(len, task.sensitive.values()))]
        kept = {task.utility: task.utility_classes} if task.utility else None
        generates = parts.GENERATOR in used
        output_shape = u_shape if kept and not generates else x_shape

        reader = {"latent_dim": latent_dim, "dropout": config.dropout}
        channels = {"channels": list(config.decoder_channels)}
        decoder = {**reader, **channels, "output_shape": x_shape, "hidden_sizes": list(config.decoder_hidden)}
        classifier = {**reader, "attributes": task.sensitive, "hidden_sizes": list(config.classifier_hidden)}
        small = {"hidden_sizes": list(config.discriminator_hidden)}
        of_outputs = {"input_shape": output_shape, "dropout": config.dropout if len(output_shape) == 3 else 0.0}
        of_labels = {"input_shape": u_shape if generates else s_shape}
        of_latents = {"input_shape": [latent_dim]}
        return {
            parts.DECODER: (decoders.UtilityDecoder, {**decoder, "attributes": kept}),
            parts.CLASSIFIER: (decoders.SensitiveClassifier, classifier),
            parts.GENERATOR: (decoders.FilmGenerator, {**decoder, "attributes": task.sensitive}),
            parts.PRIOR: (PriorGenerator, {**small, "latent_dim": latent_dim, "learned": config.learned_prior}),
            parts.LATENT_DISCRIMINATOR: (discriminators.LatentDiscriminator, {**small, **channels, **of_latents}),
            parts.OUTPUT_DISCRIMINATOR: (discriminators.OutputDiscriminator, {**small, **channels, **of_outputs}),
            parts.LABEL_DISCRIMINATOR: (discriminators.LabelDiscriminator, {**small, **channels, **of_labels}),
        }

    @property
    def networks(self) -> dict[str, Any]:
        return dict(self.named_children())

    def algorithm(self) -> list[Step]:
        """Return all the model's steps, in the paper's order."""
        raise NotImplementedError

    def steps(self) -> list[Step]:
        """Return the steps that the config asks for."""
        numbers = self.config.steps
        return [step for number, step in enumerate(self.algorithm(), 1) if numbers is None or number in numbers]

    def scheduled(self, progress: float) -> dict[str, float]:
        config = self.config
        start = config.alpha if config.alpha_start is None else min(config.alpha_start, config.alpha)
        return {"alpha": alpha_at(progress, start, config.alpha, config.alpha_increment, config.alpha_steepness)}

    def begin(self, batch: Batch, scheduled: dict[str, float]) -> ForwardPass:
        return ForwardPass(self, batch, scheduled["alpha"])

    def leakage(self, it: ForwardPass) -> Tensor:
        """Return the weighted sum of the config's leakage losses."""
        # They are small differences between large sums, which half precision would drown.
        with torch.autocast(it.x.device.type, enabled=False):
            terms = (weight * self.leakage_losses[name](it) for name, weight in self.weights.leakage.items() if weight)
            return sum(terms, it.x.new_zeros(()))
