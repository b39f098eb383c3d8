"""The variational information bottleneck, as the Variational Leakage paper trains it."""

from typing import ClassVar

from torch import Tensor

from dvpf.methods.variational import losses
from dvpf.methods.variational.forward_pass import ForwardPass
from dvpf.methods.variational.model import VariationalModel
from dvpf.models import parts
from dvpf.training.loop import Step


class VIB(VariationalModel):
    """Maximises I(U;Z) - β·I(X;Z), and is told no sensitive attribute."""

    title = "VIB"
    weight_names: ClassVar[tuple[str, ...]] = ("beta",)
    uses_sensitive = False
    needs_utility = True

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (parts.ENCODER, parts.DECODER), self.funnel_loss),
            Step("latent_discriminator", (parts.LATENT_DISCRIMINATOR,), self.latent_discriminator_loss),
            Step("latent_adversary", (parts.ENCODER,), self.latent_adversary_loss),
            Step("output_discriminator", (parts.OUTPUT_DISCRIMINATOR,), self.output_discriminator_loss),
            Step("output_adversary", (parts.DECODER,), self.output_adversary_loss),
        ]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1: φ and θ minimise the cross-entropy of U plus β·KL."""
        return losses.utility_loss(it) + self.config.beta * (self.weights.kl * losses.kl_to_prior(it))

    def latent_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 2: η tells the encoder's Z from the prior's."""
        loss = losses.discriminator_loss(self.latent_discriminator, real=it.z, fake=it.prior_z)
        return self.config.beta * (self.weights.latent_adversary * loss)

    def latent_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 3: φ makes η take its Z for the prior's."""
        loss = losses.confusion_loss(self.latent_discriminator, real=it.z, fake=it.prior_z)
        return self.config.beta * (self.weights.latent_adversary * loss)

    def output_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 4: ω tells U from the labels that θ draws for the prior's Z."""
        return losses.discriminator_loss(self.output_discriminator, real=it.real_utility, fake=it.fake_utility)

    def output_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 5: θ makes ω take those labels for real."""
        return self.weights.output_adversary * losses.generator_loss(self.output_discriminator, it.fake_utility)
