"""Score attackers' guesses."""

from typing import Any

import numpy as np
from scipy import stats

from dvpf.attacks.base import MANY_CLASSES
from dvpf.attacks.results import AttackerScore, Headline, Reading, WorstClass
from dvpf.statistics.intervals import wilson
from dvpf.statistics.matching import MatchScores

_LEAST_PEOPLE_PER_CLASS = 5
_Z_BELOW_CHANCE = 4.0  # so far down that none of twenty attackers gets there by luck
_FAMILY_ERROR = 0.01


def recalls(truth: np.ndarray, guess: np.ndarray, classes: int) -> np.ndarray:
    """NaN for a class with no rows."""
    counts = np.bincount(truth, minlength=classes)
    return np.bincount(truth, guess == truth, classes) / np.where(counts, counts, np.nan)


def balanced_accuracy(truth: np.ndarray, guess: np.ndarray) -> float:
    return float(np.nanmean(recalls(truth, guess, truth.max() + 1)))


def _row_weights(truth: np.ndarray) -> np.ndarray:
    counts = np.bincount(truth)
    return 1 / (counts[truth] * (counts > 0).sum())


def _least_draws(truth: np.ndarray, groups: np.ndarray) -> float:
    """How many independent draws the rows are worth if each person's are all right or all wrong together."""
    return float(1 / np.square(np.bincount(np.unique(groups, return_inverse=True)[1], _row_weights(truth))).sum())


def confidence_interval(truth: np.ndarray, guess: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """95 % Wilson interval of the balanced accuracy, widened as far as one person's rows go together."""
    per_class, weights = recalls(truth, guess, truth.max() + 1), _row_weights(truth)
    p, people = float(np.nanmean(per_class)), np.unique(groups, return_inverse=True)[1]
    variance = np.square(np.bincount(people, weights * ((guess == truth) - per_class[truth]))).sum()
    draws = min(1 / np.square(weights).sum(), p * (1 - p) / variance) if variance > 0 else _least_draws(truth, groups)
    low, high = wilson(p, draws)
    return float(low), float(high)


def recall_at_false_positive_rate(truth: np.ndarray, scores: np.ndarray, rate: float = 0.01) -> list[float | None]:
    """For each class, the share that an attacker finds while wrongly flagging at most `rate` of the others."""
    found: list[float | None] = []
    for label in range(scores.shape[1]):
        margin = scores[:, label] - np.delete(scores, label, 1).max(1)
        inside, outside = margin[truth == label], margin[truth != label]
        found.append(MatchScores(inside, outside).tmr_at(rate) if len(inside) and len(outside) else None)
    return found


def strongest(truth: np.ndarray, scores: dict[str, np.ndarray]) -> tuple[str, float]:
    readings = {name: balanced_accuracy(truth, values.argmax(1)) for name, values in scores.items()}
    return max(readings.items(), key=lambda reading: reading[1])


def reading(truth: np.ndarray, scores: dict[str, np.ndarray], groups: np.ndarray) -> Reading:
    name, accuracy = strongest(truth, scores)
    # The width depends on the rows alone and not on the guesses, so a higher score never has a lower bound.
    at_most = float(wilson(accuracy, _least_draws(truth, groups))[1])
    return Reading(strongest=accuracy, strongest_attacker=name, chance=1 / len(np.unique(truth)), at_most=at_most)


def _worst_class(
    truth: np.ndarray, scores: dict[str, np.ndarray], classes: list[str], groups: np.ndarray
) -> WorstClass:
    """Every pair of a true and a guessed class counts, so that a class read under the wrong name is found too."""
    size, sizes, people = (
        len(classes),
        np.bincount(truth, minlength=len(classes)),
        people_per_class(truth, groups, len(classes)),
    )
    z, found = stats.norm.isf(_FAMILY_ERROR / (len(scores) * size**2)), []
    for name, values in scores.items():
        guess = values.argmax(1)
        cells, hits = np.unique(truth * size + guess, return_counts=True)
        true, guessed = np.divmod(cells, size)
        recall = hits / sizes[true]
        false = (np.bincount(guess, minlength=size)[guessed] - hits) / (len(truth) - sizes[true]).clip(1)
        least = wilson(recall, people[true], z)[0] - wilson(false, (people.sum() - people[true]).clip(1), z)[1]
        worst = least.argmax()
        found.append(
            WorstClass(
                name=classes[true[worst]],
                guessed_as=classes[guessed[worst]],
                attacker=name,
                recall=recall[worst],
                false_positive_rate=false[worst],
                advantage_at_least=least[worst],
            )
        )
    return max(found, key=lambda one: one.advantage_at_least)


def people_per_class(labels: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(np.unique(groups * classes + labels) % classes, minlength=classes)


def _doubts(
    truth: np.ndarray, lowest: float, classes: list[str], groups: np.ndarray, known_people: np.ndarray
) -> dict[str, Any]:
    """Reasons for which a low score would not mean a small leak."""
    tested, names = people_per_class(truth, groups, len(classes)), np.array(classes, object)
    is_unseen = (tested > 0) & (known_people == 0)
    is_thin = (np.minimum(tested, known_people) < _LEAST_PEOPLE_PER_CLASS) & (tested + known_people > 0) & ~is_unseen
    is_below = wilson(lowest, _least_draws(truth, groups), _Z_BELOW_CHANCE)[1] < 1 / (tested > 0).sum()
    return {
        "below_chance": lowest if is_below else None,
        "unseen_classes": names[is_unseen].tolist(),
        "thin_classes": names[is_thin].tolist() if len(classes) <= MANY_CLASSES else [],
    }


def summarise(
    truth: np.ndarray, scores: dict[str, np.ndarray], classes: list[str], groups: np.ndarray, known_people: np.ndarray
) -> Headline:
    """`known_people` counts, for each class, the people that the attackers learnt from."""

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
    best = reading(truth, scores, groups)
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
        worst_class=_worst_class(truth, scores, classes, groups),
        **_doubts(truth, min(one.balanced_accuracy for one in attackers.values()), classes, groups, known_people),
        **per_class,
    )
