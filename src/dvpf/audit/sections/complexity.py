"""An upper bound on I(X;Z), the bits that one release holds about its input. A deterministic funnel has none."""

import math

import numpy as np
import torch

from dvpf.audit.evidence import Side
from dvpf.audit.facts import Figure
from dvpf.audit.information import complexity_bound, figure
from dvpf.audit.section import Section
from dvpf.models.release import FunnelBase
from dvpf.releasing import evaluating, in_batches


def _posterior(funnel: FunnelBase, x: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    with evaluating(funnel):
        means, log_variances = zip(*(funnel.encode(batch.to(funnel.device)) for batch in in_batches(x)), strict=True)
    return torch.cat(means).cpu(), torch.cat(log_variances).cpu()


def _measure(side: Side) -> Figure | None:
    assert side.vectors.release is not None
    funnel = side.vectors.release.funnel
    config = funnel.config
    raw = side.vectors.raw.arrays
    bounds = []
    if config.release == "sample":
        bounds.append(complexity_bound(_posterior(funnel, raw["attack"]), _posterior(funnel, raw["test"])))
    if config.epsilon is not None:  # the capacity of the Gaussian channel
        signal_to_noise = (config.clip_norm / config.privacy_noise) ** 2 / config.latent_dim
        bounds.append(config.latent_dim / 2 * math.log2(1 + signal_to_noise))
    return figure(min(bounds), "estimate of an upper bound") if bounds else None


SECTION = Section[Figure | None](
    name="complexity",
    order=110,
    result=Figure | None,
    applies=lambda side: side.vectors.release is not None,
    measure=_measure,
)
