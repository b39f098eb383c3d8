"""The generative privacy funnel: problem P2 and Algorithm 2 of the Deep Privacy Funnel paper.

docs/method.md lists where this departs from the printed algorithm, and why.
"""

import torch
from torch import Tensor

from dvpf.methods.variational import losses
from dvpf.methods.variational.forward_pass import ForwardPass, as_data
from dvpf.methods.variational.model import VariationalModel
from dvpf.models import parts
from dvpf.training.loop import Step


class GenPF(VariationalModel):
    """Maximises I(X;Z) - α·I(S;Z), with the leakage written as I(X;Z) - I(X;Z|S)."""

    title = "GenPF"

    @property
    def _utility_discriminator(self) -> str:
        """The network that judges θ. ω judges X, so a θ that classifies U needs a discriminator of labels."""
        return parts.OUTPUT_DISCRIMINATOR if self.task.utility is None else parts.LABEL_DISCRIMINATOR

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (parts.ENCODER, parts.DECODER, parts.GENERATOR), self.funnel_loss),
            Step("latent_discriminator", (parts.LATENT_DISCRIMINATOR,), self.latent_discriminator_loss),
            Step("latent_adversary", (parts.ENCODER, parts.PRIOR), self.latent_adversary_loss),
            Step("output_discriminator", (self._utility_discriminator,), self.output_discriminator_loss),
            Step("output_adversary", (parts.PRIOR, parts.DECODER, parts.GENERATOR), self.output_adversary_loss),
            Step("generator_discriminator", (parts.OUTPUT_DISCRIMINATOR,), self.generator_discriminator_loss),
        ]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1, equation 29: dis(X, θ(Z)) + α·(KL + dis(X, G(Z, S))).

        The KL bounds I(X;Z) from above, and the generator G bounds I(X;Z|S) from below.
        """
        uncertainty = self.weights.generator * losses.distortion(it, self.generator(it.decoder_input, it.s))
        distortion = losses.utility_loss(it)
        complexity = self.weights.kl * losses.kl_to_prior(it)
        return distortion + it.alpha * (complexity + uncertainty + self.leakage(it))

    def latent_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 2, equation 30: η tells the encoder's Z from the prior's."""
        loss = losses.discriminator_loss(self.latent_discriminator, real=it.z, fake=it.prior_z)
        return it.alpha * (self.weights.latent_adversary * loss)

    def latent_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 3, equation 31: φ and ψ make η take each one's Z for the other's."""
        loss = losses.confusion_loss(self.latent_discriminator, real=it.z, fake=it.prior_z)
        return it.alpha * (self.weights.latent_adversary * loss)

    def output_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 4, equation 32: ω tells X from what θ decodes of the prior's Z."""
        discriminator = self.get_submodule(self._utility_discriminator)
        return losses.discriminator_loss(discriminator, real=it.real_utility, fake=it.fake_utility)

    def output_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 5, equation 33: ψ, θ and G make ω take what they make of the prior's Z for real."""
        decoded = losses.generator_loss(self.get_submodule(self._utility_discriminator), it.fake_utility)
        generated = losses.generator_loss(self.output_discriminator, self._generated(it))
        return self.weights.output_adversary * (decoded + generated)

    def generator_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 6, equation 34: ω tells X from what G makes of the prior's Z and S."""
        with torch.no_grad():
            fake = self._generated(it)
        return losses.discriminator_loss(self.output_discriminator, real=it.x, fake=fake)

    def _generated(self, it: ForwardPass) -> Tensor:
        return as_data(self.generator(it.prior_z, it.s))
