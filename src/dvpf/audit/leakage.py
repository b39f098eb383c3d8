"""Score attackers' guesses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dvpf.audit.attackers import attack
from dvpf.audit.attackers.base import MANY_CLASSES
from dvpf.audit.results import AttackerScore, Headline, Reading
from dvpf.audit.verification import Scores
from dvpf.audit.views import Views
from dvpf.data.splits import folds

_Z_95 = 1.959964


def recalls(truth: np.ndarray, guess: np.ndarray, classes: int) -> np.ndarray:
    """NaN for a class with no rows."""
    counts = np.bincount(truth, minlength=classes)
    return np.bincount(truth, guess == truth, classes) / np.where(counts, counts, np.nan)


def balanced_accuracy(truth: np.ndarray, guess: np.ndarray) -> float:
    return float(np.nanmean(recalls(truth, guess, truth.max() + 1)))


def confidence_interval(truth: np.ndarray, guess: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """95 % Wilson interval of the balanced accuracy. One person's rows count as one draw."""
    counts, per_class = np.bincount(truth), recalls(truth, guess, truth.max() + 1)
    weights, p = 1 / (counts[truth] * (counts > 0).sum()), float(np.nanmean(per_class))
    groups = np.unique(groups, return_inverse=True)[1]
    variance = np.square(np.bincount(groups, weights * ((guess == truth) - per_class[truth]))).sum()
    n = 1 / np.square(weights).sum()
    n = min(n, p * (1 - p) / variance) if variance > 0 else 1 / np.square(np.bincount(groups, weights)).sum()
    middle, spread = p + _Z_95**2 / (2 * n), _Z_95 * np.sqrt(p * (1 - p) / n + _Z_95**2 / (4 * n**2))
    low, high = np.clip(np.array([middle - spread, middle + spread]) / (1 + _Z_95**2 / n), 0, 1)
    return float(low), float(high)


def recall_at_false_positive_rate(truth: np.ndarray, scores: np.ndarray, rate: float = 0.01) -> list[float | None]:
    """For each class, the share that an attacker finds while wrongly flagging at most `rate` of the others."""
    found: list[float | None] = []
    for label in range(scores.shape[1]):
        margin = scores[:, label] - np.delete(scores, label, 1).max(1)
        inside, outside = margin[truth == label], margin[truth != label]
        found.append(Scores(inside, outside).tmr_at(rate) if len(inside) and len(outside) else None)
    return found


def strongest(truth: np.ndarray, scores: dict[str, np.ndarray]) -> tuple[str, float]:
    readings = {name: balanced_accuracy(truth, values.argmax(1)) for name, values in scores.items()}
    return max(readings.items(), key=lambda reading: reading[1])


def reading(truth: np.ndarray, scores: dict[str, np.ndarray]) -> Reading:
    name, accuracy = strongest(truth, scores)
    return Reading(strongest=accuracy, strongest_attacker=name, chance=1 / len(np.unique(truth)))


def summarise(truth: np.ndarray, scores: dict[str, np.ndarray], classes: list[str], groups: np.ndarray) -> Headline:
    def by_class(values: Any) -> dict[str, float | None]:
        return {name: None if v is None or np.isnan(v) else float(v) for name, v in zip(classes, values, strict=True)}

    attackers = {}
    for name, values in scores.items():
        guess = values.argmax(1)
        attackers[name] = AttackerScore(
            accuracy=float((guess == truth).mean()),
            balanced_accuracy=balanced_accuracy(truth, guess),
            interval=confidence_interval(truth, guess, groups),
            recall=by_class(recalls(truth, guess, len(classes))),
        )
    best = reading(truth, scores)
    per_class: dict[str, Any] = {}
    if len(classes) <= MANY_CLASSES:
        cells = truth * len(classes) + scores[best.strongest_attacker].argmax(1)
        per_class["confusion"] = np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1).tolist()
        found = np.array([recall_at_false_positive_rate(truth, values) for values in scores.values()], dtype=float)
        per_class["recall_at_1_percent_fpr"] = by_class(found.max(0))
    return Headline(
        **best.measured(),
        interval=attackers[best.strongest_attacker].interval,
        majority_share=np.bincount(truth).max() / len(truth),
        classes=classes,
        attackers=attackers,
        **per_class,
    )


def cross_validated(
    z: np.ndarray, labels: np.ndarray, classes: int, groups: np.ndarray, names: Sequence[str] | None, count: int
) -> dict[str, np.ndarray]:
    """Scores for every row, from attackers that saw neither it nor its group."""
    fold_of = folds(groups, count, 0, labels)
    scores: dict[str, np.ndarray] = {}
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        if not held.all():
            found = attack(Views(z[~held], z[held]), labels[~held], classes, names, groups=groups[~held])
            for name, values in found.items():
                scores.setdefault(name, np.zeros((len(z), classes), np.float32))[held] = values
    return scores
