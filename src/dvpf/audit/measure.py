"""Every figure of an audit, for one representation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dvpf.audit import mechanism, scenarios
from dvpf.audit.attackers import attack
from dvpf.audit.information import LOWER_BOUND, figure, posterior_information
from dvpf.audit.leakage import reading, summarise
from dvpf.audit.mine import mine
from dvpf.audit.protocol_scores import verify_protocol
from dvpf.audit.representation import Representation
from dvpf.audit.results import Figure, Leakage, Measurements, TaskUtility, Utility
from dvpf.audit.similarity import similarity_kept
from dvpf.audit.verification import verify_identities
from dvpf.audit.views import Views, shrink
from dvpf.data.splits import subsample
from dvpf.progress import status

_MINE_ROWS = 20_000
_MINE_IMAGE_SIDE = 32
_TASK_CLASSIFIERS = ("linear", "svc", "kernel_ridge", "mlp")


@dataclass(frozen=True, kw_only=True)
class Depth:
    """What is measured beside the headline."""

    learning_curve: bool = True
    scenarios: bool = True


QUICK_DEPTH = Depth(learning_curve=False, scenarios=False)


def _mine(side: Representation, name: str) -> dict[str, Figure]:
    y, truth = (torch.from_numpy(side.data.parts[part].labels[name].codes) for part in ("attack", "test"))
    rows, views = subsample(len(y), _MINE_ROWS, 0), side.views
    flat = grid = views.plain if views.plain[0].shape[1] == views.white[0].shape[1] else views.white
    if side.arrays["attack"].ndim == 4:
        grid = shrink(side.arrays["attack"], _MINE_IMAGE_SIDE), shrink(side.arrays["test"], _MINE_IMAGE_SIDE)
    return {
        f"mine_{critic}": figure(mine(known[rows], y[rows], query, truth, critic), LOWER_BOUND)
        for critic, (known, query) in (("mlp", flat), ("cnn", grid))
    }


def measure_leakage(side: Representation, name: str, depth: Depth, averaged: Views | None = None) -> Leakage:
    """`averaged` holds the means of repeated releases."""
    data, further = side.data, dict[str, Any]()
    known, test = data.parts["attack"].labels[name], data.parts["test"]
    truth, raw = test.labels[name].codes, side.release.raw.views if side.release else None
    scores = attack(side.views, known.codes, len(known.classes), groups=data.parts["attack"].groups, raw=raw)
    headline = summarise(truth, scores, known.classes, test.groups)
    if depth.learning_curve:
        further["by_rows"] = scenarios.learning_curve(side.views, known, truth, headline.strongest)
    if depth.scenarios:
        further["several_photos"] = scenarios.several_photos(scores, truth, test.groups)
        if (second := data.parts.get("second")) is not None and name in second.labels:
            further["second_data"] = scenarios.second_data_set(
                side.features["attack"], known, side.features["second"], second, name
            )
    if side.release is not None:
        further["implied_by_utility"] = mechanism.implied_by_utility(data, name)
    if averaged is not None:
        further["repeated_releases"] = {
            **scenarios.side_attack(averaged, known, truth).measured(),
            "releases": mechanism.REPEATS,
        }
    information = posterior_information(scores, truth, test.groups) | _mine(side, name)
    return Leakage(**headline.measured(), information=information, **further)


def _task(side: Representation, name: str) -> TaskUtility:
    known, test = side.data.parts["attack"].labels[name], side.data.parts["test"]
    truth = test.labels[name].codes
    scores = attack(side.views, known.codes, len(known.classes), _TASK_CLASSIFIERS)
    information = posterior_information(scores, truth, test.groups)
    return TaskUtility(
        column=name,
        accuracy=max(float((values.argmax(1) == truth).mean()) for values in scores.values()),
        balanced_accuracy=reading(truth, scores).strongest,
        information={key: information[key] for key in ("entropy", "classifier_bound")} | _mine(side, name),
    )


def _utility(side: Representation) -> Utility:
    data, found = side.data, dict[str, Any]()
    if (part := data.parts.get("verification")) is not None and part.identities is not None:
        found["verification"] = verify_identities(side.features["verification"], part.identities, part.labels)
    if data.protocol is not None:
        found["protocol"] = verify_protocol(side.features["protocol"], data.protocol)
    if data.utility is not None:
        found["task"] = _task(side, data.utility)
    if side.release is not None:
        found["similarity"] = similarity_kept(side.release.raw.features["test"], side.features["test"])
    return Utility(**found)


def measure(side: Representation, attributes: Sequence[str], depth: Depth) -> Measurements:
    data, release, leakage, of_funnel = side.data, side.release, {}, dict[str, Any]()
    averaged = mechanism.averaged_releases(release) if release and depth.scenarios else None
    for name in attributes:
        with status(f"Attacking {name} in the {side.name} rows"):
            leakage[name] = measure_leakage(side, name, depth, averaged)
    with status(f"Measuring what else the {side.name} rows keep"):
        others = {
            name: scenarios.side_attack(
                side.views, data.parts["attack"].labels[name], data.parts["test"].labels[name].codes
            )
            for name in (data.others if depth.scenarios else ())
        }
        if release is not None:
            of_funnel["complexity"] = mechanism.complexity(release)
        if release is not None and depth.scenarios:
            of_funnel["inversion"] = scenarios.inversion(
                release.raw.features, side.features, data.parts.get("verification")
            )
        width = int(np.prod(side.arrays["test"].shape[1:]))
        return Measurements(width=width, leakage=leakage, other_attributes=others, utility=_utility(side), **of_funnel)
