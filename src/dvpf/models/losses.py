"""The formulas from which the models put their loss terms together."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .forward_pass import ForwardPass, expect_shape


def reconstruction_error(it: ForwardPass, part: str, decoded: Tensor) -> Tensor:
    """Return dis(X, decoded): half the squared error for vectors, cross-entropy for pixels."""
    expect_shape(part, decoded, it.x.shape)
    if decoded.ndim == 4:
        error = F.binary_cross_entropy_with_logits(decoded.float(), it.x, reduction="sum")
    else:
        error = F.mse_loss(decoded.float(), it.x, reduction="sum") / 2
    if it.weights.distortion_reduction == "sum":
        return error / len(it.x)
    # Directions that the rows do not fill would only water the mean down.
    spanned_rank = getattr(it.model.encoder.config, "spanned_rank", None)
    return error / (len(it.x) * spanned_rank / 2 if spanned_rank else it.x.numel() / 2)


def label_loss(it: ForwardPass, part: str, column: str, logits: Tensor) -> Tensor:
    """Return the cross-entropy over the rows whose class is known, and record the part's accuracy on them."""
    expect_shape(part, logits, (len(it.x), len(it.task.classes[column])))
    labels, known = it.batch.labels[column], it.batch.known[column]
    count = known.sum().clamp_min(1)
    it.accuracies[f"{part}/{column}"] = ((logits.argmax(1) == labels) & known).sum() / count
    return (F.cross_entropy(logits.float(), labels, reduction="none") * known).sum() / count


def close_pairs(it: ForwardPass) -> Tensor:
    """Return a smooth FNMR: a noisy view of a row should score above unrelated rows. It is in neither paper."""
    shape = it.weights
    x = it.x[: shape.pairs_per_batch]
    z = F.normalize(it.posterior[0])
    view = shape.pair_cosine * x + (1 - shape.pair_cosine**2) ** 0.5 * torch.randn_like(x)
    genuine = (F.normalize(it.model.encoder.posterior(view)[0].float()) * z[: len(x)]).sum(1)
    impostor = (z[: len(x)] @ z.T).float().fill_diagonal_(-1)
    # Clipped, so that the few rows of one person in a batch do not set the threshold.
    sharpened = shape.pair_sharpness * impostor.clamp_max(shape.highest_impostor)
    threshold = sharpened.exp().mean().log() / shape.pair_sharpness
    return F.softplus(shape.pair_sharpness * (threshold + shape.pair_margin - genuine)).mean()


def _logits(discriminator: nn.Module, rows: Tensor) -> Tensor:
    logits = discriminator(rows)
    logits = logits.squeeze(1) if isinstance(logits, Tensor) and logits.ndim == 2 else logits
    expect_shape(f"discriminator {type(discriminator).__name__}", logits, (len(rows),))
    return logits.float()


def discriminator_loss(it: ForwardPass, name: str, discriminator: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Return -log D(real) - log(1 - D(fake)), which trains D alone. Record it, and D's accuracy, under `name`."""
    logits = _logits(discriminator, torch.cat([real.detach(), fake.detach().to(real.dtype)]))
    errors_on_real, errors_on_fake = -logits[: len(real)], logits[len(real) :]
    it.accuracies[name] = ((errors_on_real < 0).sum() + (errors_on_fake < 0).sum()) / len(logits)
    return it.record(name, F.softplus(errors_on_real).sum() / max(len(real), 1) + F.softplus(errors_on_fake).mean())


def generator_loss(discriminator: nn.Module, fake: Tensor) -> Tensor:
    """Return -log D(fake). It has the fixed point of the papers' log(1 - D), and a gradient when D is winning."""
    return F.softplus(-_logits(discriminator, fake)).mean()


def confusion_loss(discriminator: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Return -log(1 - D(real)) - log D(fake), which trains the makers of both to pass for each other."""
    of_real, of_fake = _logits(discriminator, torch.cat([real, fake])).chunk(2)
    return F.softplus(of_real).mean() + F.softplus(-of_fake).mean()
