"""Attackers with more, or less, than the headline's: other row counts, data sets, photos and releases."""

from typing import Any

import numpy as np
import torch

from dvpf.attacks.campaign import QUICK, SIDE, attack, cross_validated
from dvpf.attacks.funnel.inversion import linear_inverse
from dvpf.attacks.results import Headline
from dvpf.attacks.scoring import reading, strongest
from dvpf.attacks.views import Views
from dvpf.audit.data import Rows
from dvpf.audit.representation import Representation
from dvpf.audit.results import CurvePoint, Inversion, SecondData, SeveralPhotos
from dvpf.data.labels import MISSING
from dvpf.data.splits import hold_out
from dvpf.statistics.comparison import unit
from dvpf.statistics.matching import all_pairs

_SHARES = (0.01, 0.03, 0.1, 0.3)
_LEAST_ROWS = 30
_LEAST_RISE = 0.01


def learning_curve(side: Representation, name: str, full: float) -> list[CurvePoint]:
    """The strongest attacker by the share of the attack rows that it has."""
    rows, test, points = side.data.parts["attack"], side.data.parts["test"], []
    known, raw = rows.labels[name], side.release.raw if side.release else side
    for share in _SHARES:
        has = hold_out(np.arange(len(known.codes)), share, 0, known.codes)
        if len(np.unique(known.codes[has])) > 1:
            views, before = (Views(one.views.known[has], one.views.query) for one in (side, raw))
            scores = attack(views, known.codes[has], len(known.classes), SIDE, groups=rows.groups[has], raw=before)
            points.append(
                CurvePoint(share=share, rows=int(has.sum()), strongest=strongest(test.labels[name].codes, scores)[1])
            )
    return [*points, CurvePoint(share=1.0, rows=len(known.codes), strongest=full)]


def is_rising(curve: list[CurvePoint], headline: Headline) -> bool:
    """Whether the last step of the curve gained more than the test rows' noise, with the same attackers."""
    low, high = headline.interval
    same = max(score.balanced_accuracy for name, score in headline.attackers.items() if name in SIDE)
    return len(curve) > 1 and low > headline.chance and same - curve[-2].strongest > max((high - low) / 2, _LEAST_RISE)


def several_photos(scores: dict[str, np.ndarray], truth: np.ndarray, groups: np.ndarray) -> SeveralPhotos | None:
    """Attackers add up their scores over each person's rows. None if too few people have several."""
    _, first, person, sizes = np.unique(
        groups * (truth.max() + 1) + truth, return_index=True, return_inverse=True, return_counts=True
    )
    several = sizes > 1
    if several.sum() < _LEAST_ROWS or len(np.unique(truth[first][several])) < 2:
        return None
    summed = {}
    for name, values in scores.items():
        totals = torch.zeros(len(sizes), values.shape[1]).index_add_(
            0, torch.from_numpy(person), torch.from_numpy(values)
        )
        summed[name] = totals.numpy()[several]
    best = reading(truth[first][several], summed, groups[first][several])
    return SeveralPhotos(**best.measured(), people=int(several.sum()), mean_photos=sizes[several].mean())


def second_data_set(side: Representation, name: str) -> SecondData | None:
    """Attackers carried over from the first data set, and attackers trained inside the second."""
    part, z = side.data.parts["second"], side.features["second"]
    labels, raw = part.labels[name], (side.release.raw if side.release else side).features["second"]
    rows = labels.codes != MISSING
    truth, groups = labels.codes[rows], part.groups[rows]
    if len(truth) < _LEAST_ROWS or len(np.unique(truth)) < 2:
        return None
    carried = attack(
        Views(side.features["attack"], z[rows]),
        side.data.parts["attack"].labels[name].codes,
        len(labels.classes),
        QUICK,
    )
    inside = cross_validated(
        z[rows],
        truth,
        len(labels.classes),
        groups=groups,
        names=(*QUICK, "kernel_ridge", "mixture_and_neighbours"),
        count=5,
        raw=raw[rows],
    )
    scores = {**{f"{attacker} (first data set)": values for attacker, values in carried.items()}, **inside}
    return SecondData(
        **reading(truth, scores, groups).measured(),
        rows=len(truth),
        several_photos=several_photos(scores, truth, groups),
    )


def inversion(x: dict[str, np.ndarray], z: dict[str, np.ndarray], verification: Rows | None) -> Inversion:
    """An attacker with pairs of X and Z fits a linear map back, and matches its output against raw vectors."""
    invert = linear_inverse(z["attack"], x["attack"])
    found: dict[str, Any] = {
        "known_pairs": len(z["attack"]),
        "cosine_to_input": float((unit(invert(z["test"])) * unit(x["test"])).sum(1).mean()),
        "tmr_against_raw": None,
    }
    if verification is not None and verification.identities is not None:
        scores = all_pairs(invert(z["verification"]), verification.identities, gallery=x["verification"])
        fmr = "1e-3" if len(scores.impostor) >= 1000 else "1e-1"
        found |= {"tmr_against_raw": scores.tmr_at(float(fmr)), "fmr": fmr}
    return Inversion(**found)
