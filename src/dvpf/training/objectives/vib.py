"""Variational Leakage: maximise I(U;Z) - β·I(X;Z), with no sensitive attribute named."""

from torch import Tensor

from dvpf.training.engine.stepper import Step
from dvpf.training.objectives import terms
from dvpf.training.objectives.steps import (
    DECODER,
    ENCODER,
    LATENT_DISCRIMINATOR,
    OUTPUT_DISCRIMINATOR,
    ForwardPass,
    Objective,
)


def bottleneck(it: ForwardPass) -> Tensor:
    return terms.utility_loss(it) + it.beta * terms.complexity(it)


def _judge_labels(it: ForwardPass) -> Tensor:
    return terms.discriminator_loss(it.networks[OUTPUT_DISCRIMINATOR], it.real_utility, it.fake_utility)


def _fool_judge(it: ForwardPass) -> Tensor:
    return it.weights.output_adversary * terms.pass_as_real(it.networks[OUTPUT_DISCRIMINATOR], it.fake_utility)


ADVERSARIAL_STEPS = [
    Step("latent_discriminator", (LATENT_DISCRIMINATOR,), lambda it: it.beta * terms.judge_latents(it)),
    Step("latent_adversary", (ENCODER,), lambda it: it.beta * terms.fool_latent_judge(it)),
    Step("output_discriminator", (OUTPUT_DISCRIMINATOR,), _judge_labels),
    Step("output_adversary", (DECODER,), _fool_judge),
]

OBJECTIVE = Objective(
    lambda task: [Step("funnel", (ENCODER, DECODER), bottleneck), *ADVERSARIAL_STEPS],
    uses_alpha=False,
    uses_beta=True,
    needs_sensitive=False,
    needs_utility=True,
)
