"""Where a leak is worse than its average: known people, confident guesses, subgroups."""

import numpy as np

from dvpf.attacks.campaign import Scores
from dvpf.attacks.scoring import people_per_class, reading
from dvpf.audit.results import MostConfident, PartOfRows, Subgroup
from dvpf.data.labels import Labels

_CONFIDENT_SHARE = 0.05
_LEAST_CONFIDENT_ROWS = 10
_LEAST_ROWS = 30
_LEAST_SUBGROUP_PEOPLE = 100
_LEAST_PEOPLE_PER_CLASS = 10


def read_part(truth: np.ndarray, scores: Scores, groups: np.ndarray, inside: np.ndarray) -> PartOfRows | None:
    """The strongest attacker on some of the test rows; None if they are too few."""
    if inside.sum() < _LEAST_ROWS or len(np.unique(truth[inside])) < 2:
        return None
    best = reading(truth[inside], {name: values[inside] for name, values in scores.items()}, groups[inside])
    return PartOfRows(**best.measured(), rows=int(inside.sum()))


def most_confident(truth: np.ndarray, scores: Scores) -> MostConfident | None:
    """An attacker need not guess about everyone, and can act only on the rows of which it is surest."""
    count, found = int(_CONFIDENT_SHARE * len(truth)), {}
    if count < _LEAST_CONFIDENT_ROWS:
        return None
    for name, values in scores.items():
        second, first = np.partition(values, -2, axis=1)[:, -2:].T
        surest = np.argsort(second - first, kind="stable")[:count]
        found[name] = float((values[surest].argmax(1) == truth[surest]).mean())
    best = max(found, key=found.__getitem__)
    return MostConfident(share=_CONFIDENT_SHARE, rows=count, accuracy=found[best], attacker=best)


def worst_subgroup(
    truth: np.ndarray, scores: Scores, groups: np.ndarray, columns: dict[str, Labels]
) -> Subgroup | None:
    """Among the classes of the other columns, the one inside which the attribute is most surely read best."""
    found = []
    for column, labels in columns.items():
        for code, name in enumerate(labels.classes):
            inside = labels.codes == code
            people = people_per_class(truth[inside], groups[inside], truth.max() + 1)
            is_enough = people.sum() >= _LEAST_SUBGROUP_PEOPLE and people[people > 0].min() >= _LEAST_PEOPLE_PER_CLASS
            if is_enough and (part := read_part(truth, scores, groups, inside)):
                found.append(Subgroup(**part.measured(), column=column, name=name))
    # Less the margin of error, or the smallest subgroup would usually be the worst by luck.
    return max(found, key=lambda one: one.excess - ((one.at_most or 1) - one.strongest), default=None)
