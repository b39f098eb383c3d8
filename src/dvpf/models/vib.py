"""The variational information bottleneck, as the Variational Leakage paper trains it."""

from typing import Any, ClassVar

from torch import Tensor

from .forward_pass import ForwardPass
from .losses import confusion_loss, discriminator_loss, generator_loss
from .parts import DECODER, ENCODER, LATENT_DISCRIMINATOR, OUTPUT_DISCRIMINATOR
from .variational import Step, VariationalModel
from .variational_config import VariationalModelConfig


class VIBConfig(VariationalModelConfig):
    """The settings of a `VIBModel`. A `sensitive` column is only attacked in validation, and trains nothing.

    Args:
        beta: The weight of the information complexity I(X;Z). `VariationalModelConfig` describes the other settings.

    Example:
        >>> config = VIBConfig(image_size=(28, 28), utility={"digit": 10}, beta=0.01)
    """

    model_type = "vib"
    own_weights: ClassVar[tuple[str, ...]] = ("kl",)
    weight_names: ClassVar[tuple[str, ...]] = ("beta",)
    step_count = 5
    uses_sensitive = False
    needs_utility = True

    beta: float = 0.01

    @classmethod
    def paper_settings(cls, takes_images: bool, has_utility: bool) -> dict[str, Any]:
        own = {"latent_dim": 64, "learned_prior": False, "latent_noise": False, "initial_log_variance": 0.0}
        return super().paper_settings(takes_images, has_utility) | own


class VIBModel(VariationalModel):
    """Maximises I(U;Z) - β·I(X;Z), and is told no sensitive attribute.

    Args:
        config: A `VIBConfig`.
        **parts: Modules of your own in place of `encoder`, `utility_decoder`, `prior_generator`,
            `latent_discriminator` or `output_discriminator`. docs/research.md says what each takes and gives.

    Example:
        >>> model = VIBModel(VIBConfig(image_size=(28, 28), utility={"digit": 10}))
        >>> model(inputs=images, labels=digits).losses["kl"]
    """

    config_class: Any = VIBConfig
    title = "VIB"

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (ENCODER, DECODER), self.funnel_loss),
            Step("latent_discriminator", (LATENT_DISCRIMINATOR,), self.latent_discriminator_loss),
            Step("latent_adversary", (ENCODER,), self.latent_adversary_loss),
            Step("output_discriminator", (OUTPUT_DISCRIMINATOR,), self.output_discriminator_loss),
            Step("output_adversary", (DECODER,), self.output_adversary_loss),
        ]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1: φ and θ minimise the cross-entropy of U plus β·KL."""
        return self.weighted_utility(it) + self.config.beta * (it.weights.kl * it.record("kl", self.kl(it)))

    def latent_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 2: η tells the encoder's Z from the prior's."""
        loss = discriminator_loss(it, "latent_discriminator", self.latent_discriminator, real=it.z, fake=it.prior_z)
        return self.config.beta * (it.weights.latent_adversary * loss)

    def latent_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 3: φ makes η take its Z for the prior's."""
        loss = it.record("latent_adversary", confusion_loss(self.latent_discriminator, real=it.z, fake=it.prior_z))
        return self.config.beta * (it.weights.latent_adversary * loss)

    def output_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 4: ω tells U from the labels that θ draws for the prior's Z."""
        real, fake = it.real_utility, it.fake_utility
        return discriminator_loss(it, "output_discriminator", self.output_discriminator, real, fake)

    def output_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 5: θ makes ω take those labels for real."""
        loss = it.record("output_adversary", generator_loss(self.output_discriminator, it.fake_utility))
        return it.weights.output_adversary * loss
