"""Figures that need the funnel itself, and not only what it released."""

import math

import numpy as np
import torch

from dvpf.attacks.scoring import reading
from dvpf.attacks.views import Views
from dvpf.audit.data import AuditData
from dvpf.audit.decoding import Decoder
from dvpf.audit.information import complexity_bound, figure, posterior_information
from dvpf.audit.representation import Release
from dvpf.audit.results import Figure, FunnelFacts, ImpliedByUtility
from dvpf.models.release import FunnelBase
from dvpf.releasing import evaluating, in_batches, method_of, stamp_of

REPEATS = 10
_MOST_CLASSES_TO_CROSS = 2500


def describe(funnel: FunnelBase, decoder: Decoder | None = None) -> FunnelFacts:
    config = funnel.config
    settings = {name: getattr(config, name) for name in ("latent_dim", "release", "epsilon", "delta")}
    origin = {**config.provenance, "model": method_of(funnel)} if config.provenance else {}
    maker = stamp_of(funnel) if decoder is None else decoder.stamp()
    return FunnelFacts(**maker["funnel"], **settings, **origin)


def _posterior(release: Release, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    funnel, batches = release.funnel, in_batches(release.raw.arrays[part])
    with evaluating(funnel):
        means, log_variances = zip(*(funnel.encode(batch.to(funnel.device)) for batch in batches), strict=True)
    return torch.cat(means).cpu(), torch.cat(log_variances).cpu()


def complexity(release: Release) -> Figure | None:
    """None for a deterministic funnel, whose I(X;Z) has no such bound."""
    config, bounds = release.funnel.config, []
    if config.release == "sample":
        bounds.append(complexity_bound(_posterior(release, "attack"), _posterior(release, "test")))
    if config.epsilon is not None:  # the capacity of the Gaussian channel
        signal_to_noise = (config.clip_norm / config.privacy_noise) ** 2 / config.latent_dim
        bounds.append(config.latent_dim / 2 * math.log2(1 + signal_to_noise))
    return figure(min(bounds), "estimate of an upper bound") if bounds else None


def averaged_releases(release: Release) -> Views | None:
    """None if the funnel always releases the same vector."""
    if not release.funnel.config.noise_dim:
        return None
    return Views(*(np.mean([release.draw(part) for _ in range(REPEATS)], 0) for part in ("attack", "test")))


def implied_by_utility(data: AuditData, name: str) -> ImpliedByUtility | None:
    """What the utility label alone tells of an attribute: a funnel that keeps U whole cannot leak less."""
    if data.utility is None:
        return None
    attack, test = data.parts["attack"], data.parts["test"]
    u, s, truth = attack.labels[data.utility], attack.labels[name], test.labels[name].codes
    if max(len(u.classes), len(s.classes)) > _MOST_CLASSES_TO_CROSS:
        return None
    counts = np.full((len(u.classes), len(s.classes)), 0.5)
    np.add.at(counts, (u.codes, s.codes), 1)
    scores = {"utility label": np.log(counts / counts.sum(0)).astype(np.float32)[test.labels[data.utility].codes]}
    bits = posterior_information(scores, truth, test.groups)["classifier_bound"]
    return ImpliedByUtility(**reading(truth, scores, test.groups).measured(), information=bits)
