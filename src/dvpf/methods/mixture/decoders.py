"""The model that trains the networks behind the mixture funnel's encoder."""

from torch import Tensor

from dvpf.methods.variational import losses
from dvpf.methods.variational.forward_pass import ForwardPass
from dvpf.methods.variational.model import VariationalModel
from dvpf.models.parts import CLASSIFIER, DECODER
from dvpf.training.loop import Step


class Decoders(VariationalModel):
    """The decoder that `--decoded` releases by, and a classifier of S."""

    def algorithm(self) -> list[Step]:
        return [Step("decoders", (DECODER, CLASSIFIER), self.loss)]

    def loss(self, it: ForwardPass) -> Tensor:
        return losses.utility_loss(it) + losses.classifier_loss(it)
