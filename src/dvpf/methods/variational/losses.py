"""Loss terms that several models use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.methods.variational.forward_pass import ForwardPass
from dvpf.models.divergences import gaussian_kl


def distortion(it: ForwardPass, decoded: Tensor) -> Tensor:
    """Return dis(X, decoded): half the squared error for vectors, cross-entropy for pixels."""
    if decoded.ndim == 4:
        error = F.binary_cross_entropy_with_logits(decoded.float(), it.x, reduction="sum")
    else:
        error = F.mse_loss(decoded.float(), it.x, reduction="sum") / 2
    return error / (len(it.x) if it.model.weights.distortion_reduction == "sum" else it.x.numel() / 2)


def label_loss(it: ForwardPass, name: str, logits: Tensor) -> Tensor:
    known = it.batch.known[name]
    losses = F.cross_entropy(logits.float(), it.batch.labels[name], reduction="none")
    return (losses * known).sum() / known.sum().clamp_min(1)


def close_pairs(it: ForwardPass) -> Tensor:
    """Return a smooth FNMR: a noisy view of a row should score above unrelated rows."""
    shape = it.model.weights
    x = it.x[: shape.pairs_per_batch]
    z = F.normalize(it.posterior[0])
    view = shape.pair_cosine * x + (1 - shape.pair_cosine**2) ** 0.5 * torch.randn_like(x)
    genuine = (F.normalize(it.model.encoder.posterior(view)[0].float()) * z[: len(x)]).sum(1)
    impostor = (z[: len(x)] @ z.T).float().fill_diagonal_(-1)
    # Clipped, so that the few rows of one person in a batch do not set the threshold.
    sharpened = shape.pair_sharpness * impostor.clamp_max(shape.highest_impostor)
    threshold = sharpened.exp().mean().log() / shape.pair_sharpness
    return F.softplus(shape.pair_sharpness * (threshold + shape.pair_margin - genuine)).mean()


def utility_loss(it: ForwardPass) -> Tensor:
    """Return θ's weighted error in rebuilding X or classifying U, plus the close pairs if they are asked for."""
    loss = it.x.new_zeros(())
    if it.model.weights.close_pairs:
        loss = loss + it.model.weights.close_pairs * close_pairs(it)
    decoded = it.model.utility_decoder(it.decoder_input)
    error = distortion(it, decoded) if it.model.task.utility is None else label_loss(it, it.model.task.utility, decoded)
    return loss + it.model.weights.distortion * error


def kl_to_prior(it: ForwardPass) -> Tensor:
    """Return an upper bound on I(X;Z): the KL to one sampled component of the prior."""
    with torch.no_grad():
        component = it.prior_component()
    return gaussian_kl(*it.posterior, *component).mean()


def classifier_loss(it: ForwardPass) -> Tensor:
    """Return ξ's cross-entropy on S, which trains ξ alone. If it joined φ's side, it would learn to be wrong."""
    logits = it.model.sensitive_classifier(it.z.detach())
    return torch.stack([label_loss(it, name, logits[name]) for name in it.model.task.sensitive]).sum()


def discriminator_loss(discriminator: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Return -log D(real) - log(1 - D(fake)), which trains the discriminator alone."""
    logits = discriminator(torch.cat([real.detach(), fake.detach().to(real.dtype)])).float()
    return F.softplus(-logits[: len(real)]).sum() / max(len(real), 1) + F.softplus(logits[len(real) :]).mean()


def generator_loss(discriminator: nn.Module, fake: Tensor) -> Tensor:
    """Return -log D(fake). It has the fixed point of the papers' log(1 - D), and a gradient when D is winning."""
    return F.softplus(-discriminator(fake).float()).mean()


def confusion_loss(discriminator: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Return -log(1 - D(real)) - log D(fake), which trains the makers of both to pass for each other."""
    of_real, of_fake = discriminator(torch.cat([real, fake])).float().chunk(2)
    return F.softplus(of_real).mean() + F.softplus(-of_fake).mean()
