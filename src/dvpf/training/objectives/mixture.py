"""The mixture funnel. Its encoder is fitted from statistics, so the one step trains only the networks behind it."""

from dvpf.training.engine.stepper import Step
from dvpf.training.objectives import terms
from dvpf.training.objectives.steps import CLASSIFIER, DECODER, Objective

OBJECTIVE = Objective(
    lambda task: [
        Step("decoders", (DECODER, CLASSIFIER), lambda it: terms.utility_loss(it) + terms.classifier_loss(it))
    ],
    trains_encoder=False,
)
