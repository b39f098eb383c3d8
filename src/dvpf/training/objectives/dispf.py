"""The discriminative privacy funnel: Algorithm 1 (P1) of the Deep Privacy Funnel paper."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.training.engine.stepper import Step
from dvpf.training.objectives import terms
from dvpf.training.objectives.leakage import leakage
from dvpf.training.objectives.steps import (
    CLASSIFIER,
    DECODER,
    ENCODER,
    LABEL_DISCRIMINATOR,
    LATENT_DISCRIMINATOR,
    OUTPUT_DISCRIMINATOR,
    PRIOR,
    ForwardPass,
    Objective,
    Task,
    straight_through,
)


def _funnel(it: ForwardPass) -> Tensor:
    utility = terms.utility_loss(it)
    penalty = leakage(it)
    if it.weights.bottleneck:  # otherwise the release noise fades, and S stays legible in the spare dimensions
        penalty = penalty + it.weights.bottleneck * terms.kl_to_prior(it)
    return utility + it.alpha * penalty + terms.classifier_loss(it)


def _judge_outputs(it: ForwardPass) -> Tensor:
    return terms.discriminator_loss(it.networks[OUTPUT_DISCRIMINATOR], it.real_utility, it.fake_utility)


def _as_labels(it: ForwardPass, one_hots: dict[str, Tensor]) -> Tensor:
    """Blank in real and fake rows alike what a source lacks, so that τ cannot tell them apart by it."""
    return torch.cat([one_hots[name] * it.batch.known[name][:, None] for name in it.task.sensitive], 1)


def _fake_labels(it: ForwardPass) -> Tensor:
    logits = it.networks[CLASSIFIER](it.prior_z)
    return _as_labels(it, {name: straight_through(values) for name, values in logits.items()})


def _fool_judges(it: ForwardPass) -> Tensor:
    outputs = terms.pass_as_real(it.networks[OUTPUT_DISCRIMINATOR], it.fake_utility)
    return it.weights.output_adversary * (
        outputs + terms.pass_as_real(it.networks[LABEL_DISCRIMINATOR], _fake_labels(it))
    )


def _judge_labels(it: ForwardPass) -> Tensor:
    real = {name: F.one_hot(it.batch.labels[name], len(classes)).float() for name, classes in it.task.sensitive.items()}
    with torch.no_grad():
        fake = _fake_labels(it)
    return terms.discriminator_loss(it.networks[LABEL_DISCRIMINATOR], _as_labels(it, real), fake)


def _steps(task: Task) -> list[Step]:
    return [
        Step("funnel", (ENCODER, DECODER, CLASSIFIER), _funnel),
        Step("latent_discriminator", (LATENT_DISCRIMINATOR,), lambda it: it.alpha * terms.judge_latents(it)),
        Step("latent_adversary", (ENCODER, PRIOR), lambda it: it.alpha * terms.fool_latent_judge(it)),
        Step("output_discriminator", (OUTPUT_DISCRIMINATOR,), _judge_outputs),
        Step("output_adversary", (PRIOR, DECODER, CLASSIFIER), _fool_judges),
        Step("label_discriminator", (LABEL_DISCRIMINATOR,), _judge_labels),
    ]


OBJECTIVE = Objective(_steps, uses_classifier=True)
