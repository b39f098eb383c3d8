"""Loss terms that several objectives use."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.models.divergences import gaussian_kl
from dvpf.training.objectives.steps import CLASSIFIER, DECODER, ENCODER, LATENT_DISCRIMINATOR, ForwardPass


def distortion(it: ForwardPass, decoded: Tensor) -> Tensor:
    """dis(X, decoded): half the squared error for vectors, cross-entropy for pixels."""
    if decoded.ndim == 4:
        error = F.binary_cross_entropy_with_logits(decoded.float(), it.x, reduction="sum")
    else:
        error = F.mse_loss(decoded.float(), it.x, reduction="sum") / 2
    return error / (len(it.x) if it.weights.distortion_reduction == "sum" else it.x.numel() / 2)


def label_loss(it: ForwardPass, name: str, logits: Tensor) -> Tensor:
    known = it.batch.known[name]
    losses = F.cross_entropy(logits.float(), it.batch.labels[name], reduction="none")
    return (losses * known).sum() / known.sum().clamp_min(1)


def close_pairs(it: ForwardPass) -> Tensor:
    """A smooth false non-match rate: a noisy view of a row should score above unrelated rows."""
    shape = it.weights
    x = it.x[: shape.pairs_per_batch]
    z = F.normalize(it.posterior[0])
    view = shape.pair_cosine * x + (1 - shape.pair_cosine**2) ** 0.5 * torch.randn_like(x)
    genuine = (F.normalize(it.networks[ENCODER].posterior(view)[0].float()) * z[: len(x)]).sum(1)
    impostor = (z[: len(x)] @ z.T).float().fill_diagonal_(-1)
    # Clipped, so that the few rows of one person in a batch do not set the threshold.
    threshold = (
        shape.pair_sharpness * impostor.clamp_max(shape.highest_impostor)
    ).exp().mean().log() / shape.pair_sharpness
    return F.softplus(shape.pair_sharpness * (threshold + shape.pair_margin - genuine)).mean()


def utility_loss(it: ForwardPass) -> Tensor:
    loss = it.x.new_zeros(())
    if it.weights.close_pairs:
        loss = loss + it.weights.close_pairs * close_pairs(it)
    decoded = it.networks[DECODER](it.decoder_input)
    error = distortion(it, decoded) if it.task.utility is None else label_loss(it, it.task.utility, decoded)
    return loss + it.weights.distortion * error


def kl_to_prior(it: ForwardPass) -> Tensor:
    """An upper bound on I(X;Z): the KL to one sampled component of the prior."""
    with torch.no_grad():
        component = it.prior_component()
    return gaussian_kl(*it.posterior, *component).mean()


def complexity(it: ForwardPass) -> Tensor:
    return it.weights.kl * kl_to_prior(it)


def classifier_loss(it: ForwardPass) -> Tensor:
    """ξ learns to read S. It has to: if it joined φ's side, it would learn to be wrong."""
    logits = it.networks[CLASSIFIER](it.z.detach())
    return torch.stack([label_loss(it, name, logits[name]) for name in it.task.sensitive]).sum()


def discriminator_loss(judge: torch.nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """A discriminator's binary cross-entropy."""
    logits = judge(torch.cat([real.detach(), fake.detach().to(real.dtype)])).float()
    return F.softplus(-logits[: len(real)]).sum() / max(len(real), 1) + F.softplus(logits[len(real) :]).mean()


def pass_as_real(judge: torch.nn.Module, fake: Tensor) -> Tensor:
    """-log D: the fixed point of the papers' log(1 - D), with a gradient when the discriminator is winning."""
    return F.softplus(-judge(fake).float()).mean()


def judge_latents(it: ForwardPass) -> Tensor:
    return it.weights.latent_adversary * discriminator_loss(it.networks[LATENT_DISCRIMINATOR], it.z, it.prior_z)


def fool_latent_judge(it: ForwardPass) -> Tensor:
    """Encoded Z passes as the prior's, and the prior's as encoded."""
    encoded, prior = it.networks[LATENT_DISCRIMINATOR](torch.cat([it.z, it.prior_z])).float().chunk(2)
    return it.weights.latent_adversary * (F.softplus(encoded).mean() + F.softplus(-prior).mean())
