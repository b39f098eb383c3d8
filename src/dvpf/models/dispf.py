"""The discriminative privacy funnel: problem P1 (equation 21) and Algorithm 1 of the Deep Privacy Funnel paper.

docs/method.md lists where this departs from the printed algorithm, and why.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .forward_pass import ForwardPass, straight_through
from .losses import confusion_loss, discriminator_loss, generator_loss
from .parts import CLASSIFIER, DECODER, ENCODER, LABEL_DISCRIMINATOR, LATENT_DISCRIMINATOR, OUTPUT_DISCRIMINATOR, PRIOR
from .variational import Step, VariationalModel
from .variational_config import LeakageConfig


class DisPFConfig(LeakageConfig):
    """The settings of a `DisPFModel`. `LeakageConfig` and `VariationalModelConfig` describe them.

    Example:
        >>> config = DisPFConfig(input_dim=512, latent_dim=128, sensitive={"gender": 2}, alpha=10.0)
    """

    model_type = "dispf"
    own_weights = ("leakage", "bottleneck")
    opposes_classifier = True

    @classmethod
    def paper_settings(cls, takes_images: bool, has_utility: bool) -> dict[str, Any]:
        settings = super().paper_settings(takes_images, has_utility)
        settings["weights"] = {"distortion_reduction": "mean", "leakage": {"cross_entropy": 1.0}}
        if takes_images:
            settings["latent_dim"] = 16
        elif not has_utility:  # these make α 0.1, 1 and 10 span the trade-off for embeddings
            settings["initial_log_variance"] = 0.0
            settings["weights"] |= {"distortion": 0.07, "latent_adversary": 0.1}
        return settings


class DisPFModel(VariationalModel):
    """Maximises I(X;Z) - α·I(S;Z), where the classifier ξ estimates the leakage.

    Args:
        config: A `DisPFConfig`.
        **parts: Modules of your own in place of `encoder`, `utility_decoder`, `sensitive_classifier`,
            `prior_generator`, `latent_discriminator`, `output_discriminator` or `label_discriminator`, and a function
            as `leakage_loss`. docs/research.md says what each takes and gives.

    Example:
        >>> model = DisPFModel(DisPFConfig(input_dim=512, sensitive={"gender": 2}))
        >>> model(inputs=x, sensitive_labels=s).losses["leakage"]
    """

    config_class = DisPFConfig
    title = "DisPF"

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (ENCODER, DECODER, CLASSIFIER), self.funnel_loss),
            Step("latent_discriminator", (LATENT_DISCRIMINATOR,), self.latent_discriminator_loss),
            Step("latent_adversary", (ENCODER, PRIOR), self.latent_adversary_loss),
            Step("output_discriminator", (OUTPUT_DISCRIMINATOR,), self.output_discriminator_loss),
            Step("output_adversary", (PRIOR, DECODER, CLASSIFIER), self.output_adversary_loss),
            Step("label_discriminator", (LABEL_DISCRIMINATOR,), self.label_discriminator_loss),
        ]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1, equation 24: φ and θ minimise dis(X, θ(Z)) + α·leakage, and ξ minimises its cross-entropy.

        The paper's leakage is H(S) less that cross-entropy, with ξ held fixed.
        """
        distortion = self.weighted_utility(it)
        leakage = self.weighted_leakage(it)
        if it.weights.bottleneck:  # not in the paper; without it the noise fades, and S shows in spare dimensions
            leakage = leakage + it.weights.bottleneck * it.record("kl", self.kl(it))
        return distortion + it.alpha * leakage + it.record("sensitive_cross_entropy", self.sensitive_cross_entropy(it))

    def latent_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 2, equation 25: η tells the encoder's Z from the prior's."""
        loss = discriminator_loss(it, "latent_discriminator", self.latent_discriminator, real=it.z, fake=it.prior_z)
        return it.alpha * (it.weights.latent_adversary * loss)

    def latent_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 3, equation 26: φ and ψ make η take each one's Z for the other's."""
        loss = it.record("latent_adversary", confusion_loss(self.latent_discriminator, real=it.z, fake=it.prior_z))
        return it.alpha * (it.weights.latent_adversary * loss)

    def output_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 4, equation 27: ω tells X from what θ decodes of the prior's Z."""
        real, fake = it.real_utility, it.fake_utility
        return discriminator_loss(it, "output_discriminator", self.output_discriminator, real, fake)

    def output_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 5, equation 28: ψ, θ and ξ make ω and τ take what they decode of the prior's Z for real."""
        outputs = it.record("output_adversary", generator_loss(self.output_discriminator, it.fake_utility))
        labels = it.record("label_adversary", generator_loss(self.label_discriminator, self._fake_labels(it)))
        return it.weights.output_adversary * (outputs + labels)

    def label_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 6 of Algorithm 1, the opponent of equation 28: τ tells S from what ξ draws for the prior's Z."""
        sensitive = it.task.sensitive
        real = {name: F.one_hot(it.batch.labels[name], len(classes)).float() for name, classes in sensitive.items()}
        with torch.no_grad():
            fake = self._fake_labels(it)
        return discriminator_loss(it, "label_discriminator", self.label_discriminator, self._joined(it, real), fake)

    def _fake_labels(self, it: ForwardPass) -> Tensor:
        logits = it.by_attribute(self.sensitive_classifier(it.prior_z))
        return self._joined(it, {name: straight_through(values) for name, values in logits.items()})

    def _joined(self, it: ForwardPass, one_hots: dict[str, Tensor]) -> Tensor:
        """Return the attributes side by side. What a source lacks is blank in real and fake, or τ would use it."""
        return torch.cat([one_hots[name] * it.batch.known[name][:, None] for name in it.task.sensitive], 1)
