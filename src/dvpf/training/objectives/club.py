"""CLUB: maximise I(U;Z) - β·I(X;Z) - α·I(S;Z). VIB's steps, with DisPF's leakage term and classifier."""

from torch import Tensor

from dvpf.training.engine.stepper import Step
from dvpf.training.objectives import terms, vib
from dvpf.training.objectives.leakage import leakage
from dvpf.training.objectives.steps import CLASSIFIER, DECODER, ENCODER, ForwardPass, Objective


def _funnel(it: ForwardPass) -> Tensor:
    return vib.bottleneck(it) + it.alpha * leakage(it) + terms.classifier_loss(it)


OBJECTIVE = Objective(
    lambda task: [Step("funnel", (ENCODER, DECODER, CLASSIFIER), _funnel), *vib.ADVERSARIAL_STEPS],
    uses_beta=True,
    uses_classifier=True,
    needs_utility=True,
)
