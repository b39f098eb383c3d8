"""The generative privacy funnel: problem P2 (equation 22) and Algorithm 2 of the Deep Privacy Funnel paper.

docs/method.md lists where this departs from the printed algorithm, and why.
"""

from typing import Any

import torch
from torch import Tensor

from .forward_pass import ForwardPass, as_data
from .losses import confusion_loss, discriminator_loss, generator_loss, reconstruction_error
from .parts import DECODER, ENCODER, GENERATOR, LABEL_DISCRIMINATOR, LATENT_DISCRIMINATOR, OUTPUT_DISCRIMINATOR, PRIOR
from .variational import Step, VariationalModel
from .variational_config import LeakageConfig


class GenPFConfig(LeakageConfig):
    """The settings of a `GenPFModel`. `LeakageConfig` and `VariationalModelConfig` describe them.

    Example:
        >>> config = GenPFConfig(input_dim=512, latent_dim=128, sensitive={"race": 6}, alpha=1.0)
    """

    model_type = "genpf"
    own_weights = ("kl", "generator", "leakage")

    @classmethod
    def paper_settings(cls, takes_images: bool, has_utility: bool) -> dict[str, Any]:
        settings = super().paper_settings(takes_images, has_utility)
        if takes_images:
            settings["latent_dim"] = 16
        elif not has_utility:  # this makes α 0.1, 1 and 10 span the trade-off for embeddings
            settings["weights"] = {"distortion": 2.0}
        return settings


class GenPFModel(VariationalModel):
    """Maximises I(X;Z) - α·I(S;Z), with the leakage written as I(X;Z) - I(X;Z|S), as in equation 11.

    Args:
        config: A `GenPFConfig`.
        **parts: Modules of your own in place of `encoder`, `utility_decoder`, `generator`, `prior_generator`,
            `latent_discriminator` or `output_discriminator`, and a function as a further `leakage_loss`.
            docs/research.md says what each takes and gives.

    Example:
        >>> model = GenPFModel(GenPFConfig(input_dim=512, sensitive={"gender": 2}))
        >>> model(inputs=x, sensitive_labels=s).losses["kl"]
    """

    config_class = GenPFConfig
    title = "GenPF"

    @property
    def _utility_discriminator(self) -> str:
        """The network that judges θ. ω judges X, so a θ that classifies U needs a discriminator of labels."""
        return LABEL_DISCRIMINATOR if self.config.utility else OUTPUT_DISCRIMINATOR

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (ENCODER, DECODER, GENERATOR), self.funnel_loss),
            Step("latent_discriminator", (LATENT_DISCRIMINATOR,), self.latent_discriminator_loss),
            Step("latent_adversary", (ENCODER, PRIOR), self.latent_adversary_loss),
            Step("output_discriminator", (self._utility_discriminator,), self.output_discriminator_loss),
            Step("output_adversary", (PRIOR, DECODER, GENERATOR), self.output_adversary_loss),
            Step("generator_discriminator", (OUTPUT_DISCRIMINATOR,), self.generator_discriminator_loss),
        ]

    def generator_distortion(self, it: ForwardPass) -> Tensor:
        """Return dis(X, G(Z, S)), the information uncertainty H(X|S,Z) of equation 16."""
        return reconstruction_error(it, GENERATOR, self.generator(it.decoder_input, it.s))

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1, equation 29: dis(X, θ(Z)) + α·(KL + dis(X, G(Z, S))).

        The KL bounds I(X;Z) from above, and the generator G bounds I(X;Z|S) from below.
        """
        uncertainty = it.weights.generator * it.record("generator_distortion", self.generator_distortion(it))
        distortion = self.weighted_utility(it)
        complexity = it.weights.kl * it.record("kl", self.kl(it))
        return distortion + it.alpha * (complexity + uncertainty + self.weighted_leakage(it))

    def latent_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 2, equation 30: η tells the encoder's Z from the prior's."""
        loss = discriminator_loss(it, "latent_discriminator", self.latent_discriminator, real=it.z, fake=it.prior_z)
        return it.alpha * (it.weights.latent_adversary * loss)

    def latent_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 3, equation 31: φ and ψ make η take each one's Z for the other's."""
        loss = it.record("latent_adversary", confusion_loss(self.latent_discriminator, real=it.z, fake=it.prior_z))
        return it.alpha * (it.weights.latent_adversary * loss)

    def output_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 4, equation 32: ω tells X from what θ decodes of the prior's Z."""
        discriminator = self.get_submodule(self._utility_discriminator)
        return discriminator_loss(it, "output_discriminator", discriminator, it.real_utility, it.fake_utility)

    def output_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 5, equation 33: ψ, θ and G make ω take what they make of the prior's Z for real."""
        discriminator = self.get_submodule(self._utility_discriminator)
        decoded = it.record("output_adversary", generator_loss(discriminator, it.fake_utility))
        generated = it.record("generator_adversary", generator_loss(self.output_discriminator, self._generated(it)))
        return it.weights.output_adversary * (decoded + generated)

    def generator_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 6, equation 34: ω tells X from what G makes of the prior's Z and S."""
        with torch.no_grad():
            fake = self._generated(it)
        return discriminator_loss(it, "generator_discriminator", self.output_discriminator, real=it.x, fake=fake)

    def _generated(self, it: ForwardPass) -> Tensor:
        return as_data(self.generator(it.prior_z, it.s))
