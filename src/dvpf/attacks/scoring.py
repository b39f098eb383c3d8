"""Score attackers' guesses."""

import numpy as np
from scipy import stats

from dvpf.attacks.base import Scores
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.attacks.results import AttackerScore, AttackResult, Headline, WorstClass
from dvpf.statistics.intervals import interval_by_person, least_of_the_best, wilson
from dvpf.statistics.matching import MatchScores

_LEAST_PEOPLE_PER_CLASS = 5
_LEAST_KNOWN_PEOPLE = 150  # each class needs its even share of these among the attack rows
_Z_BELOW_CHANCE = 4.0  # so far down that none of twenty attackers gets there by luck
_FAMILY_ERROR = 0.01


def recalls(truth: np.ndarray, guess: np.ndarray, classes: int) -> np.ndarray:
    """Return each class's recall, or NaN for a class with no rows."""
    counts = np.bincount(truth, minlength=classes)
    return np.bincount(truth, guess == truth, classes) / np.where(counts, counts, np.nan)


def balanced_accuracy(truth: np.ndarray, guess: np.ndarray) -> float:
    return float(np.nanmean(recalls(truth, guess, truth.max() + 1)))


def _row_weights(truth: np.ndarray) -> np.ndarray:
    counts = np.bincount(truth)
    return 1 / (counts[truth] * (counts > 0).sum())


def _least_draws(truth: np.ndarray, groups: np.ndarray) -> float:
    """Return how many independent draws the rows are worth if each person's are all right or all wrong together."""
    return float(1 / np.square(np.bincount(np.unique(groups, return_inverse=True)[1], _row_weights(truth))).sum())


def confidence_interval(truth: np.ndarray, guess: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the 95 % interval of the balanced accuracy."""
    per_class = recalls(truth, guess, truth.max() + 1)
    weights = _row_weights(truth)
    people = np.unique(groups, return_inverse=True)[1]
    return interval_by_person(
        float(np.nanmean(per_class)),
        np.bincount(people, weights * ((guess == truth) - per_class[truth])),
        1 / np.square(weights).sum(),
        draws_if_all_agree=_least_draws(truth, groups),
    )


def strongest(truth: np.ndarray, scores: Scores) -> tuple[str, float]:
    """Return the best attacker's name and balanced accuracy."""
    accuracies = {name: balanced_accuracy(truth, values.argmax(1)) for name, values in scores.items()}
    return max(accuracies.items(), key=lambda entry: entry[1])


def attack_result(truth: np.ndarray, scores: Scores, groups: np.ndarray) -> AttackResult:
    name, accuracy = strongest(truth, scores)
    # The width depends on the rows alone and not on the guesses, so a higher score never has a lower bound.
    draws = _least_draws(truth, groups)
    return AttackResult(
        strongest=accuracy,
        strongest_attacker=name,
        chance=1 / len(np.unique(truth)),
        at_most=float(wilson(accuracy, draws)[1]),
        at_least=least_of_the_best(accuracy, draws),
        test_rows=len(truth),
        test_people=len(np.unique(groups)),
    )


def _worst_class(truth: np.ndarray, scores: Scores, classes: list[str], groups: np.ndarray) -> WorstClass:
    """Find the most exposed class. Every guessed class counts, so that one read under a wrong name is found too."""
    size = len(classes)
    sizes = np.bincount(truth, minlength=size)
    people = people_per_class(truth, groups, size)
    z = stats.norm.isf(_FAMILY_ERROR / (len(scores) * size**2))
    found = []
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


def _by_class(classes: list[str], values: np.ndarray) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in zip(classes, values, strict=True)}


def _attacker_score(truth: np.ndarray, guess: np.ndarray, classes: list[str], groups: np.ndarray) -> AttackerScore:
    return AttackerScore(
        accuracy=float((guess == truth).mean()),
        balanced_accuracy=balanced_accuracy(truth, guess),
        interval=confidence_interval(truth, guess, groups),
        recall=_by_class(classes, recalls(truth, guess, len(classes))),
    )


def _confusion(truth: np.ndarray, scores: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(truth * classes + scores.argmax(1), minlength=classes**2).reshape(classes, classes)


def _misnamed(truth: np.ndarray, scores: Scores, tested: np.ndarray) -> np.ndarray:
    """Mark the classes that an attacker mostly takes for another class, whose own rows it seldom takes for that."""
    size = len(tested)
    is_misnamed = np.zeros(size, bool)
    for values in scores.values() if size <= MANY_CLASSES else ():
        confusion = _confusion(truth, values, size)
        shares = confusion / confusion.sum(1, keepdims=True).clip(1)
        low, high = wilson(shares, tested[:, None].clip(1), _Z_BELOW_CHANCE)
        is_misnamed |= ((low > 0.5) & (low > 2 * high.diagonal())).any(1)
    return is_misnamed


def _people_lacking(tested: np.ndarray, known: np.ndarray) -> dict[str, np.ndarray]:
    """Count the people that each class lacks. Of very many classes some are always small, so one of each must do."""
    classes = int((tested + known > 0).sum())
    least_tested = _LEAST_PEOPLE_PER_CLASS if classes <= MANY_CLASSES else 1
    least_known = max(_LEAST_KNOWN_PEOPLE // classes, least_tested)
    is_judged = known > 0  # the others are absent, or unseen
    return {"attack": (least_known - known).clip(0) * is_judged, "test": (least_tested - tested).clip(0) * is_judged}


def examined(
    truth: np.ndarray, scores: Scores, classes: list[str], groups: np.ndarray, known_people: np.ndarray
) -> AttackResult:
    """Return a result that a limit can judge: with its worst class, and any reasons why a low score may mislead.

    `known_people` counts, for each class, the people that the attackers learnt from.
    """
    found = attack_result(truth, scores, groups)
    names = np.array(classes, object)
    tested = people_per_class(truth, groups, len(names))
    lacking = _people_lacking(tested, known_people)
    lowest = min(balanced_accuracy(truth, values.argmax(1)) for values in scores.values())
    has_every_class = (tested[known_people > 0] > 0).all()  # guesses of an absent class would pull scores down
    is_below = has_every_class and wilson(lowest, _least_draws(truth, groups), _Z_BELOW_CHANCE)[1] < found.chance
    return found.replace(
        worst_class=_worst_class(truth, scores, classes, groups),
        below_chance=lowest if is_below else None,
        misnamed_classes=names[_misnamed(truth, scores, tested)].tolist(),
        unseen_classes=names[(tested > 0) & (known_people == 0)].tolist(),
        thin_classes=names[lacking["attack"] + lacking["test"] > 0].tolist(),
        people_lacking={side: int(counts.sum()) for side, counts in lacking.items()},
    )


def _recalls_at_1_percent_fpr(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the share of each class that an attacker finds while wrongly flagging at most 1 % of the others."""
    found = np.full(scores.shape[1], np.nan)
    for label in range(len(found)):
        margin = scores[:, label] - np.delete(scores, label, 1).max(1)
        inside = truth == label
        if inside.any() and not inside.all():
            found[label] = MatchScores(margin[inside], margin[~inside]).tmr_at(0.01)
    return found


def summarise(
    truth: np.ndarray, scores: Scores, classes: list[str], groups: np.ndarray, known_people: np.ndarray
) -> Headline:
    """Return the `examined` result, with each attacker's own figures."""
    attackers = {name: _attacker_score(truth, values.argmax(1), classes, groups) for name, values in scores.items()}
    best = examined(truth, scores, classes, groups, known_people)
    found = Headline(
        **best.measured(),
        interval=attackers[best.strongest_attacker].interval,
        majority_share=np.bincount(truth).max() / len(truth),
        classes=classes,
        attackers=attackers,
    )
    if len(classes) > MANY_CLASSES:
        return found
    confusion = _confusion(truth, scores[found.strongest_attacker], len(classes))
    recall = np.max([_recalls_at_1_percent_fpr(truth, values) for values in scores.values()], 0)
    return found.replace(confusion=confusion.tolist(), recall_at_1_percent_fpr=_by_class(classes, recall))
