"""The complexity-leakage-utility bottleneck, from appendix A.2 of the Deep Privacy Funnel paper."""

from torch import Tensor

from dvpf.methods.variational import losses
from dvpf.methods.variational.forward_pass import ForwardPass
from dvpf.methods.variational.vib import VIB
from dvpf.models import parts
from dvpf.training.loop import Step


class CLUB(VIB):
    """Maximises I(U;Z) - β·I(X;Z) - α·I(S;Z). The paper prints no steps, so these are VIB's with DisPF's leakage."""

    title = "CLUB"
    weight_names = ("alpha", "beta")
    uses_sensitive = True
    opposes_classifier = True

    def algorithm(self) -> list[Step]:
        return [
            Step("funnel", (parts.ENCODER, parts.DECODER, parts.CLASSIFIER), self.funnel_loss),
            *super().algorithm()[1:],
        ]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1: φ and θ minimise VIB's loss plus α·leakage, and ξ minimises its cross-entropy."""
        return super().funnel_loss(it) + it.alpha * self.leakage(it) + losses.classifier_loss(it)
