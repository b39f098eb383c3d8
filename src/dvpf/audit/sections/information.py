"""How many bits the vectors hold: about each named attribute, and at most about their input."""

from typing import Any

import numpy as np
import torch

from dvpf.attacks.base import Scores
from dvpf.attacks.scoring import attack_result
from dvpf.attacks.views import shrink
from dvpf.audit.information import LOWER_BOUND, figure, posterior_information
from dvpf.audit.measurements import Figure, ImpliedByUtility, Leakage, Measurements
from dvpf.audit.mine import class_hints, mine
from dvpf.audit.section import Section, are_released
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.splits import subsample

_MINE_ROWS = 20_000
_MINE_IMAGE_SIDE = 32
_NO_BITS = 0.005
_MOST_CLASSES_TO_CROSS = 2500


def mine_figures(vectors: AuditedVectors, name: str) -> dict[str, Figure]:
    """Return MINE's estimate for a label, with each of the two critics."""
    views = vectors.views
    codes = (vectors.data.parts[part].labels[name].codes for part in ("attack", "test"))
    y, truth = (torch.from_numpy(side).to(views.device) for side in codes)
    rows = subsample(len(y), _MINE_ROWS, 0)
    flat = views.plain if views.plain[0].shape[1] == views.white[0].shape[1] else views.white
    grid = flat
    if vectors.arrays["attack"].ndim == 4:
        known, query = (shrink(vectors.arrays[part], _MINE_IMAGE_SIDE) for part in ("attack", "test"))
        grid = known.to(views.device), query.to(views.device)
    groups = vectors.data.attack.groups[rows]
    classes = int(max(y[rows].max(), truth.max())) + 1
    hints = class_hints(views.white[0][rows], y[rows], views.white[1], classes, groups)
    return {
        f"mine_{critic}": figure(mine(known[rows], y[rows], query, truth, critic, groups, hints), LOWER_BOUND)
        for critic, (known, query) in (("mlp", flat), ("cnn", grid))
    }


def _measure_information(vectors: AuditedVectors, name: str, scores: Scores, found: Leakage) -> Leakage:
    figures = posterior_information(scores, vectors.data.test.labels[name].codes, vectors.data.test.groups)
    for key, estimate in mine_figures(vectors, name).items():
        missed = estimate.value < max(figures["classifier_bound"].value / 2, _NO_BITS)
        if missed and found.interval[0] > found.chance:
            note = f"failed to find the leak, which an attacker reads at {found.strongest:.1%}"
            estimate = estimate.replace(note=note)
        figures[key] = estimate
    return found.replace(information=figures)


def _measure_implied(vectors: AuditedVectors, name: str, _: Scores, found: Leakage) -> Leakage:
    """Read an attribute from the utility label alone: a funnel that keeps that label whole cannot leak less."""
    data = vectors.data
    known = data.attack.labels
    if data.utility is None or max(len(known[data.utility].classes), len(known[name].classes)) > _MOST_CLASSES_TO_CROSS:
        return found.replace(implied_by_utility=None)
    u = known[data.utility]
    s = known[name]
    counts = np.full((len(u.classes), len(s.classes)), 0.5)
    np.add.at(counts, (u.codes, s.codes), 1)
    likelihoods = np.log(counts / counts.sum(0)).astype(np.float32)
    scores = {"utility label": likelihoods[data.test.labels[data.utility].codes]}
    truth = data.test.labels[name].codes
    bits = posterior_information(scores, truth, data.test.groups)["classifier_bound"]
    implied = ImpliedByUtility(**attack_result(truth, scores, data.test.groups).measured(), information=bits)
    return found.replace(implied_by_utility=implied)


def _measure_complexity(vectors: AuditedVectors, found: Measurements) -> Figure | None:
    """Bound I(X;Z), the bits that one release holds about its input. A deterministic funnel has no bound."""
    bits = vectors.release.mechanism.most_bits_of_input(vectors.raw.arrays) if vectors.release else None
    return None if bits is None else figure(bits, "estimate of an upper bound")


INFORMATION = Section[Any](name="information", inside="leakage", order=70, measure_attribute=_measure_information)
IMPLIED = Section[Any](
    name="implied", inside="leakage", order=60, applies=are_released, measure_attribute=_measure_implied
)
COMPLEXITY = Section(
    name="complexity", order=110, result=Figure | None, applies=are_released, measure=_measure_complexity
)
