"""The generative privacy funnel: Algorithm 2 (P2) of the Deep Privacy Funnel paper."""

import torch
from torch import Tensor

from dvpf.training.engine.stepper import Step
from dvpf.training.objectives import terms
from dvpf.training.objectives.leakage import leakage
from dvpf.training.objectives.steps import (
    DECODER,
    ENCODER,
    GENERATOR,
    LABEL_DISCRIMINATOR,
    LATENT_DISCRIMINATOR,
    OUTPUT_DISCRIMINATOR,
    PRIOR,
    ForwardPass,
    Objective,
    Task,
    as_data,
)


def _funnel(it: ForwardPass) -> Tensor:
    """I(S;Z) = I(X;Z) - I(X;Z|S): the KL bounds the first from above, the generator the second from below."""
    uncertainty = it.weights.generator * terms.distortion(it, it.networks[GENERATOR](it.decoder_input, it.s))
    return terms.utility_loss(it) + it.alpha * (terms.complexity(it) + uncertainty + leakage(it))


def _generated(it: ForwardPass) -> Tensor:
    return as_data(it.networks[GENERATOR](it.prior_z, it.s))


def _judge_generated(it: ForwardPass) -> Tensor:
    with torch.no_grad():
        fake = _generated(it)
    return terms.discriminator_loss(it.networks[OUTPUT_DISCRIMINATOR], it.x, fake)


def _steps(task: Task) -> list[Step]:
    # The output discriminator judges X, so a decoder that classifies U needs a discriminator of labels.
    judge = OUTPUT_DISCRIMINATOR if task.utility is None else LABEL_DISCRIMINATOR

    def judge_outputs(it: ForwardPass) -> Tensor:
        return terms.discriminator_loss(it.networks[judge], it.real_utility, it.fake_utility)

    def fool_judges(it: ForwardPass) -> Tensor:
        decoded = terms.pass_as_real(it.networks[judge], it.fake_utility)
        return it.weights.output_adversary * (
            decoded + terms.pass_as_real(it.networks[OUTPUT_DISCRIMINATOR], _generated(it))
        )

    return [
        Step("funnel", (ENCODER, DECODER, GENERATOR), _funnel),
        Step("latent_discriminator", (LATENT_DISCRIMINATOR,), lambda it: it.alpha * terms.judge_latents(it)),
        Step("latent_adversary", (ENCODER, PRIOR), lambda it: it.alpha * terms.fool_latent_judge(it)),
        Step("output_discriminator", (judge,), judge_outputs),
        Step("output_adversary", (PRIOR, DECODER, GENERATOR), fool_judges),
        Step("generator_discriminator", (OUTPUT_DISCRIMINATOR,), _judge_generated),
    ]


OBJECTIVE = Objective(_steps)
