"""The model that trains the networks behind the mixture funnel's encoder."""

from torch import Tensor

from dvpf.models.forward_pass import ForwardPass
from dvpf.models.parts import CLASSIFIER, DECODER
from dvpf.models.variational import Step, VariationalModel
from dvpf.models.variational_config import LeakageConfig


class Decoders(VariationalModel):
    """The decoder that `--decoded` releases by, and a classifier of S."""

    config_class = LeakageConfig

    def algorithm(self) -> list[Step]:
        return [Step("decoders", (DECODER, CLASSIFIER), self.decoders_loss)]

    def decoders_loss(self, it: ForwardPass) -> Tensor:
        return self.weighted_utility(it) + it.record("sensitive_cross_entropy", self.sensitive_cross_entropy(it))
