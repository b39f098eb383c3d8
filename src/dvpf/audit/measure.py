"""Every figure of an audit, for one representation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dvpf.attacks.campaign import SIDE, Scores, attack
from dvpf.attacks.identities.linkage import link
from dvpf.attacks.labelled_releases.regression import attack_number
from dvpf.attacks.results import Headline, Linkage, Reading, RepeatedReleases
from dvpf.attacks.scoring import reading
from dvpf.attacks.views import Views, shrink
from dvpf.audit import breakdown, mechanism, scenarios
from dvpf.audit.campaigns import WITH_UNLABELLED, Campaigns
from dvpf.audit.data import exact_values_of, rows_to_link
from dvpf.audit.fairness import false_matches_by_group, with_group_errors
from dvpf.audit.information import LOWER_BOUND, figure, posterior_information
from dvpf.audit.mine import mine
from dvpf.audit.protocol_scores import verify_protocol
from dvpf.audit.representation import Representation
from dvpf.audit.results import Figure, Leakage, Measurements, Strangers, TaskUtility, Utility
from dvpf.audit.similarity import similarity_kept
from dvpf.audit.verification import verify_identities
from dvpf.data.splits import subsample
from dvpf.progress import status

_MINE_ROWS = 20_000
_MINE_IMAGE_SIDE = 32
_NO_BITS = 0.005
_TASK_CLASSIFIERS = ("linear", "svc", "kernel_ridge", "mlp")


@dataclass(frozen=True, kw_only=True)
class Depth:
    """What is measured beside the headline."""

    learning_curve: bool = True
    scenarios: bool = True
    other_attributes: bool = True
    information: bool = True


QUICK_DEPTH = Depth(learning_curve=False, scenarios=False, other_attributes=False)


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


def _information(side: Representation, name: str, scores: Scores, headline: Headline) -> dict[str, Figure]:
    test = side.data.parts["test"]
    figures = posterior_information(scores, test.labels[name].codes, test.groups)
    for key, estimate in _mine(side, name).items():
        missed = estimate.value < max(figures["classifier_bound"].value / 2, _NO_BITS)
        if missed and headline.interval[0] > headline.chance:
            note = f"failed to find the leak, which an attacker reads at {headline.strongest:.1%}"
            estimate = Figure(**estimate.measured(), note=note)
        figures[key] = estimate
    return figures


def _breakdown(side: Representation, campaigns: Campaigns, name: str, scores: Scores) -> dict[str, Any]:
    known, test = side.data.parts["attack"], side.data.parts["test"]
    truth, groups = test.labels[name].codes, test.groups
    columns = {column: labels for column, labels in side.data.subgroups("test").items() if column != name}
    found: dict[str, Any] = {
        "strangers": None,
        "known_people": breakdown.read_part(truth, scores, groups, ~campaigns.strangers),
        "most_confident": breakdown.most_confident(truth, scores),
        "worst_subgroup": breakdown.worst_subgroup(truth, scores, groups, columns),
    }
    if strangers := breakdown.read_part(truth, scores, groups, campaigns.strangers):
        found["strangers"] = Strangers(
            **strangers.measured(), told_by="identity" if campaigns.knows_identities else "similarity"
        )
    if name in test.numbers:
        found["as_number"] = attack_number(
            side.views, known.numbers[name], test.numbers[name], groups, known.labels[name].codes, scores
        )
    if exact_values_of(name) in test.labels:
        found["exact_values"] = campaigns.partial_headline(side, exact_values_of(name))
    return found


def _side_reading(side: Representation, campaigns: Campaigns, name: str, views: Views | None = None) -> Reading:
    test = side.data.parts["test"]
    return reading(test.labels[name].codes, campaigns.scores(side, name, SIDE, views), test.groups)


def measure_leakage(
    side: Representation, campaigns: Campaigns, name: str, depth: Depth, averaged: Views | None = None
) -> Leakage:
    """`averaged` holds the means of repeated releases."""
    data, scores = side.data, campaigns.scores(side, name)
    headline, test = campaigns.headline(name, scores), data.parts["test"]
    further = _breakdown(side, campaigns, name, scores)
    if depth.learning_curve:
        labelled_only = max(
            s.balanced_accuracy for a, s in headline.attackers.items() if not a.endswith(WITH_UNLABELLED)
        )
        further["by_rows"] = scenarios.learning_curve(side, name, labelled_only)
        further["still_rising"] = scenarios.is_rising(further["by_rows"], headline)
    if depth.scenarios:
        further["several_photos"] = scenarios.several_photos(scores, test.labels[name].codes, test.groups)
        if "second" in data.parts and name in data.parts["second"].labels:
            further["second_data"] = scenarios.second_data_set(side, name)
    if side.release is not None:
        further["implied_by_utility"] = mechanism.implied_by_utility(data, name)
    if averaged is not None:
        repeated = _side_reading(side, campaigns, name, averaged)
        further["repeated_releases"] = RepeatedReleases(**repeated.measured(), releases=mechanism.REPEATS)
    return Leakage(
        **headline.measured(),
        information=_information(side, name, scores, headline) if depth.information else {},
        **further,
    )


def _linkage(side: Representation, averaged: Views | None) -> Linkage:
    parts, rows = side.data.parts, rows_to_link(side.data.parts)

    def linked(views: Views) -> Linkage:
        return link(views.known, parts["attack"].groups, views.query[rows], parts["test"].groups[rows])

    found = linked(side.views)
    if averaged is None:
        return found
    repeated = linked(averaged).model_dump(include=set(Reading.model_fields))
    return Linkage(**found.measured(), repeated_releases=RepeatedReleases(**repeated, releases=mechanism.REPEATS))


def _task(side: Representation, name: str) -> TaskUtility:
    known, test = side.data.parts["attack"].labels[name], side.data.parts["test"]
    truth = test.labels[name].codes
    scores = attack(side.views, known.codes, len(known.classes), _TASK_CLASSIFIERS)
    information = posterior_information(scores, truth, test.groups)
    return TaskUtility(
        column=name,
        accuracy=max(float((values.argmax(1) == truth).mean()) for values in scores.values()),
        balanced_accuracy=reading(truth, scores, test.groups).strongest,
        information={key: information[key] for key in ("entropy", "classifier_bound")} | _mine(side, name),
    )


def _utility(side: Representation) -> Utility:
    data, found = side.data, dict[str, Any]()
    if (part := data.parts.get("verification")) is not None and part.identities is not None:
        z = side.features["verification"]
        found["verification"] = with_group_errors(
            verify_identities(z, part.identities), z, part.identities, data.subgroups("verification")
        )
    if data.protocol is not None:
        found["protocol"] = verify_protocol(side.features["protocol"], data.protocol)
    if data.utility is not None:
        found["task"] = _task(side, data.utility)
    if side.release is not None:
        found["similarity"] = similarity_kept(side.release.raw.features["test"], side.features["test"])
    scored = found.get("verification") or found.get("protocol")
    is_for_matching = scored is not None or (data.utility is None and data.hidden_people is None)
    is_covered = part is not None and part.table is data.parts["test"].table  # those pairs are of the test rows already
    if is_for_matching and not is_covered:
        raw_white = (side.release.raw if side.release else side).views.white[1]
        found["false_matches"] = false_matches_by_group(
            side.features["test"], raw_white, data.parts["test"].groups, data.subgroups("test"), scored
        )
    return Utility(**found)


def measure(side: Representation, campaigns: Campaigns, attributes: Sequence[str], depth: Depth) -> Measurements:
    data, release, leakage, further = side.data, side.release, {}, dict[str, Any]()
    averaged = mechanism.averaged_releases(release) if release and depth.scenarios else None
    for name in attributes:
        with status(f"Attacking {name} in the {side.name} rows"):
            leakage[name] = measure_leakage(side, campaigns, name, depth, averaged)
    if data.hidden_people is not None:
        with status(f"Linking people in the {side.name} rows"):
            further["linkage"] = {data.hidden_people: _linkage(side, averaged)}
    with status(f"Measuring what else the {side.name} rows keep"):
        joint = {name: campaigns.partial_headline(side, name) for name in (data.joint if len(attributes) > 1 else ())}
        others = {
            name: _side_reading(side, campaigns, name) for name in (data.others if depth.other_attributes else ())
        }
        if release is not None:
            further["complexity"] = mechanism.complexity(release)
        if release is not None and depth.scenarios:
            further["inversion"] = scenarios.inversion(
                release.raw.features, side.features, data.parts.get("verification")
            )
        width = int(np.prod(side.arrays["test"].shape[1:]))
        return Measurements(
            width=width,
            leakage=leakage,
            joint={name: found for name, found in joint.items() if found},
            other_attributes=others,
            utility=_utility(side),
            **further,
        )
