"""The discriminative privacy funnel: problem P1 and Algorithm 1 of the Deep Privacy Funnel paper.

docs/method.md lists where this departs from the printed algorithm, and why.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.methods.variational import losses
from dvpf.methods.variational.forward_pass import ForwardPass, straight_through
from dvpf.methods.variational.model import VariationalModel
from dvpf.models import parts
from dvpf.training.loop import Step


class DisPF(VariationalModel):
    """Maximises I(X;Z) - α·I(S;Z), where the classifier ξ estimates the leakage."""

    title = "DisPF"
    opposes_classifier = True

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (parts.ENCODER, parts.DECODER, parts.CLASSIFIER), self.funnel_loss),
            Step("latent_discriminator", (parts.LATENT_DISCRIMINATOR,), self.latent_discriminator_loss),
            Step("latent_adversary", (parts.ENCODER, parts.PRIOR), self.latent_adversary_loss),
            Step("output_discriminator", (parts.OUTPUT_DISCRIMINATOR,), self.output_discriminator_loss),
            Step("output_adversary", (parts.PRIOR, parts.DECODER, parts.CLASSIFIER), self.output_adversary_loss),
            Step("label_discriminator", (parts.LABEL_DISCRIMINATOR,), self.label_discriminator_loss),
        ]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1, equation 24: φ and θ minimise dis(X, θ(Z)) + α·leakage, and ξ minimises its cross-entropy.

        The paper's leakage is H(S) less that cross-entropy, with ξ held fixed.
        """
        distortion = losses.utility_loss(it)
        leakage = self.leakage(it)
        if self.weights.bottleneck:  # not in the paper; without it the noise fades, and S shows in spare dimensions
            leakage = leakage + self.weights.bottleneck * losses.kl_to_prior(it)
        return distortion + it.alpha * leakage + losses.classifier_loss(it)

    def latent_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 2, equation 25: η tells the encoder's Z from the prior's."""
        loss = losses.discriminator_loss(self.latent_discriminator, real=it.z, fake=it.prior_z)
        return it.alpha * (self.weights.latent_adversary * loss)

    def latent_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 3, equation 26: φ and ψ make η take each one's Z for the other's."""
        loss = losses.confusion_loss(self.latent_discriminator, real=it.z, fake=it.prior_z)
        return it.alpha * (self.weights.latent_adversary * loss)

    def output_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 4, equation 27: ω tells X from what θ decodes of the prior's Z."""
        return losses.discriminator_loss(self.output_discriminator, real=it.real_utility, fake=it.fake_utility)

    def output_adversary_loss(self, it: ForwardPass) -> Tensor:
        """Step 5, equation 28: ψ, θ and ξ make ω and τ take what they decode of the prior's Z for real."""
        outputs = losses.generator_loss(self.output_discriminator, it.fake_utility)
        labels = losses.generator_loss(self.label_discriminator, self._fake_labels(it))
        return self.weights.output_adversary * (outputs + labels)

    def label_discriminator_loss(self, it: ForwardPass) -> Tensor:
        """Step 6: τ tells S from the labels that ξ draws for the prior's Z."""
        sensitive = self.task.sensitive
        real = {name: F.one_hot(it.batch.labels[name], len(classes)).float() for name, classes in sensitive.items()}
        with torch.no_grad():
            fake = self._fake_labels(it)
        return losses.discriminator_loss(self.label_discriminator, real=self._joined(it, real), fake=fake)

    def _fake_labels(self, it: ForwardPass) -> Tensor:
        logits = self.sensitive_classifier(it.prior_z)
        return self._joined(it, {name: straight_through(values) for name, values in logits.items()})

    def _joined(self, it: ForwardPass, one_hots: dict[str, Tensor]) -> Tensor:
        """Return the attributes side by side. What a source lacks is blank in real and fake, or τ would use it."""
        return torch.cat([one_hots[name] * it.batch.known[name][:, None] for name in self.task.sensitive], 1)
