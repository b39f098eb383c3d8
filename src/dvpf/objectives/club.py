"""CLUB: maximise I(U;Z) - β·I(X;Z) - α·I(S;Z). VIB's steps, with DisPF's leakage term and classifier."""

from torch import Tensor

from dvpf.objectives import terms, vib
from dvpf.objectives.leakage import leakage
from dvpf.objectives.steps import CLASSIFIER, DECODER, ENCODER, Iteration, Objective, Step


def _funnel(it: Iteration) -> Tensor:
    return vib.bottleneck(it) + it.alpha * leakage(it) + terms.classifier_loss(it)


OBJECTIVE = Objective(
    lambda task: [Step("funnel", (ENCODER, DECODER, CLASSIFIER), _funnel), *vib.ADVERSARIAL_STEPS],
    needs_utility=True,
)
