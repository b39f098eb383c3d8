"""Attack an attribute as a number."""

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.attribute_inference.classifiers import KERNEL_ROWS
from dvpf.attacks.base import Scores
from dvpf.attacks.cells import AUDIT_SETTINGS
from dvpf.attacks.kernels import kernel_regression
from dvpf.attacks.results import AsNumber
from dvpf.attacks.scoring import attack_result
from dvpf.attacks.views import Views
from dvpf.data.splits import subsample
from dvpf.statistics.matching import nearest

_POSTERIORS = ("mlp", "mixture", "blinded_neighbours", "signs_summed", "signs_summed_with_neighbours")  # as logarithms


def _regressions(views: Views, target: Tensor) -> dict[str, Tensor]:
    known, query = views.white
    rows = subsample(len(known), KERNEL_ROWS, 0)
    cosines, positions = nearest(query, known, AUDIT_SETTINGS.voters)
    full_known, full_query = views.full_rank
    return {
        "linear": full_query @ (full_known.T @ target) / (len(known) + full_known.shape[1]),
        "kernel_ridge": kernel_regression(known[rows], target[rows, None], query, 1 / known.shape[1])[:, 0],
        "weighted_neighbours": ((AUDIT_SETTINGS.vote_sharpness * cosines).softmax(1) * target[positions]).sum(1),
    }


def attack_number(
    views: Views, known: np.ndarray, truth: np.ndarray, groups: np.ndarray, codes: np.ndarray, scores: Scores
) -> AsNumber | None:
    """Predict a number by regression, and from the attackers' `scores` for the known rows' classes, `codes`."""
    is_above = (truth > np.median(truth)).astype(int)
    if is_above.min() == is_above.max():
        return None
    center = known.mean()
    spread = max(known.std(), 1e-12)
    found = _regressions(views, torch.from_numpy((known - center) / spread).float().to(views.device))
    guesses = {name: center + spread * values.cpu().double().numpy() for name, values in found.items()}
    classes = next(iter(scores.values())).shape[1]
    class_means = np.bincount(codes, known, classes) / np.bincount(codes, minlength=classes).clip(1)
    for name in [name for name in _POSTERIORS if name in scores]:
        guesses[name] = torch.from_numpy(scores[name]).double().softmax(1).numpy() @ class_means
    errors = {name: float(np.abs(guess - truth).mean()) for name, guess in guesses.items()}
    best = min(errors, key=errors.__getitem__)
    sides = {name: np.stack([np.full(len(guess), np.median(guess)), guess], 1) for name, guess in guesses.items()}
    return AsNumber(
        attacker=best,
        mean_absolute_error=errors[best],
        error_of_guessing=np.abs(np.median(known) - truth).mean(),
        r_squared=1 - np.square(guesses[best] - truth).mean() / truth.var(),
        above_median=attack_result(is_above, sides, groups),
    )
