"""The complexity-leakage-utility bottleneck, from equation 41 in appendix A.2 of the Deep Privacy Funnel paper."""

from typing import Any

from torch import Tensor

from .forward_pass import ForwardPass
from .parts import CLASSIFIER, DECODER, ENCODER
from .variational import Step
from .variational_config import LeakageConfig
from .vib import VIBConfig, VIBModel


class CLUBConfig(VIBConfig, LeakageConfig):
    """The settings of a `CLUBModel`: those of `VIBConfig`, and the α of `LeakageConfig`.

    Example:
        >>> config = CLUBConfig(input_dim=512, utility={"age": 9}, sensitive={"gender": 2}, alpha=1.0, beta=0.01)
    """

    model_type = "club"
    own_weights = ("kl", "leakage")
    weight_names = ("alpha", "beta")
    uses_sensitive = True
    opposes_classifier = True

    @classmethod
    def paper_settings(cls, takes_images: bool, has_utility: bool) -> dict[str, Any]:
        return super().paper_settings(takes_images, has_utility) | {"weights": {"leakage": {"cross_entropy": 1.0}}}


class CLUBModel(VIBModel):
    """Maximises I(U;Z) - β·I(X;Z) - α·I(S;Z). The paper prints no steps, so these are VIB's with DisPF's leakage.

    Args:
        config: A `CLUBConfig`.
        **parts: Those of `VIBModel`, `sensitive_classifier`, and a function as `leakage_loss`.

    Example:
        >>> model = CLUBModel(CLUBConfig(input_dim=512, utility={"age": 9}, sensitive={"gender": 2}))
        >>> model(inputs=x, labels=age, sensitive_labels=gender).loss
    """

    config_class = CLUBConfig
    title = "CLUB"

    def algorithm(self) -> list[Step]:
        return [Step("funnel", (ENCODER, DECODER, CLASSIFIER), self.funnel_loss), *super().algorithm()[1:]]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Step 1, equation 41: φ and θ minimise VIB's loss plus α·leakage, and ξ minimises its cross-entropy."""
        of_the_encoder = super().funnel_loss(it) + it.alpha * self.weighted_leakage(it)
        return of_the_encoder + it.record("sensitive_cross_entropy", self.sensitive_cross_entropy(it))
