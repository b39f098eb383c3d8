"""Turn a fitted encoder into the funnel that is released, with what was measured on it."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dvpf.data.screening import is_unit
from dvpf.data.splits import groups_of, place_in_group
from dvpf.inference.evidence import Sample, add_evidence, add_input_check
from dvpf.inference.releasing import code_lengths, may_name_people, release_array
from dvpf.models.base import FORMAT_VERSION, GUARDED_VERSION
from dvpf.models.release import FunnelBase
from dvpf.statistics import population
from dvpf.training.planning import Plan

_CLIP_ROWS = 2000
_POPULATION_ROWS = 30_000
_SAMPLE_BYTES = 2**27


def _population(funnel: FunnelBase, plan: Plan) -> dict[str, Any]:
    """Return a summary of each source's rows, and of all together."""
    if plan.learns_nothing:
        return dict(funnel.config.population or {})
    sample = plan.data.source.sample(min(_POPULATION_ROWS, _SAMPLE_BYTES // funnel.input_shape[0] // 4))
    prepared = funnel.prepare(sample.x.to(funnel.device)).cpu()
    parts = [prepared[sample.source == source] for source in sample.source.unique()]
    parts = [part for part in (parts if len(parts) == 1 else [*parts, prepared]) if len(part) >= population.LEAST_ROWS]
    if (own := plan.data.enrolled) is not None:
        one_each = torch.from_numpy(own.x[place_in_group(own.people) == 0])
        parts.append(funnel.prepare(one_each.to(funnel.device)).cpu())
    return {
        "lengths": plan.data.lengths,
        "sources": [{"rows": len(part), **population.describe(part)} for part in parts],
    }


def _who_was_seen(plan: Plan) -> dict[str, Any]:
    """Return the training rows in counts for the card, which is public and so names no class that may be a person."""
    data = plan.data
    people = len(np.unique(data.people[data.source.rows]))
    return {
        "rows": len(data.source),
        "people": people if people < len(data.source) else None,  # rows without an identity count as one each
        "classes": {
            name: len(classes)
            if may_name_people(name, classes)
            else dict(zip(classes, data.counts[name].tolist(), strict=True))
            for name, classes in data.task.sensitive.items()
        },
        "continues_a_run": plan.earlier is not None,
    }


def _set_lengths(funnel: FunnelBase, plan: Plan) -> None:
    """Set the release's length and clipping norm. A projection's lengths would tell its training rows."""
    x = plan.data.source.sample(min(_CLIP_ROWS, _SAMPLE_BYTES // int(np.prod(plan.data.table.shape)))).x.numpy()
    config = funnel.config
    if not plan.learns_nothing:
        # A single number of length 1 would be only a sign.
        config.unit_release = plan.config.projects and plan.data.task.utility is None and config.latent_dim > 1
        config.decoder_scale = float(np.median(code_lengths(funnel, x))) if config.unit_release else 1.0
    if config.unit_release:
        config.format_version = max(config.format_version, GUARDED_VERSION)
    config.clip_norm = max(float(np.median(np.linalg.norm(release_array(funnel, x, seed=0), axis=1))), 1e-6)


def _membership(funnel: FunnelBase, plan: Plan) -> dict | None:
    if plan.earlier is not None and plan.learns_nothing:
        return plan.earlier.measured("membership") or None
    found = plan.data.validation and plan.data.validation.membership(funnel)
    return found.to_json() if found else None


def _add_evidence(funnel: FunnelBase, plan: Plan) -> None:
    data, held = plan.data, plan.data.validation
    sample = Sample.of(data.table, data.source.rows, data.people)
    if (own := data.enrolled) is None:
        held_out = None if held is None else Sample(held.x, groups_of(held.identities, len(held.x)))
        add_evidence(funnel, sample, held_out)
        return
    # Enrolled rows may only raise the thresholds, since they score unlike new photos. They stay out of the input
    # check too, which would show their exact covariance.
    add_input_check(funnel, sample)
    add_evidence(funnel, replace(sample, x=own.like_strangers(sample.x)), Sample(own.x, own.people))


def for_release(fitted: FunnelBase, plan: Plan) -> FunnelBase:
    """Return a copy of the funnel with its noise, its provenance, and what guards and galleries need to know."""
    funnel, data = copy.deepcopy(fitted).eval(), plan.data
    _set_lengths(funnel, plan)
    funnel.config.epsilon, funnel.config.delta = plan.privacy or (None, None)
    if not funnel.takes_images:
        funnel.config.population = _population(funnel, plan)
        if plan.earlier is None and is_unit(np.array(plan.data.lengths)).all():
            funnel.config.normalizes_input = True
    funnel.config.trained_on = _who_was_seen(plan)
    if data.enrolled is not None:
        funnel.config.enrolled = data.enrolled.counts
        funnel.config.format_version = FORMAT_VERSION
    funnel.config.provenance = plan.provenance()
    _add_evidence(funnel, plan)
    funnel.record("membership", _membership(funnel, plan))
    return funnel
