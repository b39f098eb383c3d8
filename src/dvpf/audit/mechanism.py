"""Figures that need the funnel itself, and not only what it released."""

import math
from typing import Any

import numpy as np
import torch

from dvpf.audit import scenarios
from dvpf.audit.geometry import Views
from dvpf.audit.information import complexity_bound, figure
from dvpf.audit.measure import Side, implied_by_utility
from dvpf.audit.similarity import similarity_kept
from dvpf.releasing import evaluating, in_batches, release_array


def describe(funnel: Any) -> dict[str, Any]:
    config = funnel.config
    settings = {name: getattr(config, name) for name in ("latent_dim", "release", "epsilon", "delta")}
    return {"fingerprint": funnel.fingerprint(), **settings, **(config.provenance or {})}


def _posterior(funnel: Any, x: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    with evaluating(funnel):
        means, log_variances = zip(*(funnel.encode(batch.to(funnel.device)) for batch in in_batches(x)), strict=True)
    return torch.cat(means).cpu(), torch.cat(log_variances).cpu()


def _complexity(funnel: Any, raw: Side) -> dict[str, Any] | None:
    """None for a deterministic funnel, whose I(X;Z) has no such bound."""
    config, bounds = funnel.config, []
    if config.release == "sample":
        bounds.append(
            complexity_bound(_posterior(funnel, raw.arrays["attack"]), _posterior(funnel, raw.arrays["test"]))
        )
    if config.epsilon is not None:  # the capacity of the Gaussian channel
        bounds.append(
            config.latent_dim / 2 * math.log2(1 + (config.clip_norm / config.privacy_noise) ** 2 / config.latent_dim)
        )
    return figure(min(bounds), "estimate of an upper bound") if bounds else None


def add_mechanism_figures(
    found: dict[str, Any], funnel: Any, raw: Side, released: Side, rng: np.random.Generator, is_thorough: bool
) -> None:
    subject = raw.subject
    found["complexity"] = _complexity(funnel, raw)
    found["utility"]["similarity"] = similarity_kept(raw.features["test"], released.features["test"])
    for name in subject.sensitive:
        found["leakage"][name]["implied_by_utility"] = implied_by_utility(subject, name)
    if not is_thorough:
        return
    found["inversion"] = scenarios.inversion(raw.features, released.features, subject.parts.get("verification"))
    if funnel.config.noise_dim:
        known, query = (
            np.mean([release_array(funnel, raw.arrays[part], rng) for _ in range(scenarios.REPEATS)], 0)
            for part in ("attack", "test")
        )
        views = Views(known, query)
        for name in subject.sensitive:
            read = scenarios.side_attack(
                views, subject.parts["attack"].labels[name], subject.parts["test"].labels[name].codes
            )
            found["leakage"][name]["repeated_releases"] = {**read, "releases": scenarios.REPEATS}
