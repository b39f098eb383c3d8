"""Hold what attackers read of the validation rows to --max-leakage, by the same rule as an audit's gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dvpf.attacks.limits import combinations_of, joint_labels, judge_attack, judge_combination, judge_number, unmeasured
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import AttackResult, Check
from dvpf.data.labels import MISSING, Labels, Numbers
from dvpf.errors import listing

_WHO = "validation people"
_RANGES = "{} (in the audit's ranges)"
_ABOVE_MEDIAN = "{} (above the median)"
_EXACT = "{} (exact values)"


@dataclass(frozen=True)
class Attacked:
    """One label in the validation rows of one source, or of all."""

    name: str
    released: AttackResult
    raw: AttackResult
    doubts: Sequence[UnmetPrecondition]


def _labels_of_a_number(name: str, numbers: Numbers, classes: Labels) -> dict[str, Labels]:
    """The ways in which an audit attacks it, whatever --bins the fit was given."""
    is_known = ~np.isnan(numbers.values)
    distinct = np.unique(numbers.values[is_known])
    if len(distinct) < 2:
        return {}
    is_above = numbers.values > np.nanmedian(numbers.values)
    found = {_ABOVE_MEDIAN.format(name): Labels(["below", "above"], np.where(is_known, is_above, MISSING))}
    ranges = numbers.ranges()
    if not numbers.may_be_codes and len(ranges.classes) != len(classes.classes):
        found[_RANGES.format(name)] = ranges
    if numbers.has_exact_classes and len(distinct) > len(classes.classes):
        codes = np.where(is_known, np.searchsorted(distinct, numbers.values), MISSING)
        found[_EXACT.format(name)] = Labels([f"{value:g}" for value in distinct], codes)
    return found


def labels_under_a_limit(sensitive: dict[str, Labels], numbers: Mapping[str, Numbers]) -> dict[str, Labels]:
    found = sensitive | joint_labels(sensitive)
    for name, values in numbers.items():
        found |= _labels_of_a_number(name, values, sensitive[name])
    return found


def _check(one: Attacked, sensitive: Sequence[str], limit: float) -> Iterator[Check]:
    for name in sensitive:
        if one.name == _ABOVE_MEDIAN.format(name):
            yield from judge_number(name, limit, one.released, None, _WHO)
        elif one.name == _EXACT.format(name):
            yield from judge_number(name, limit, None, one.released, _WHO)
        elif one.name in (name, _RANGES.format(name)):
            yield judge_attack(one.name, one.released, limit, one.raw, one.doubts, _WHO)
    if one.name in combinations_of(sensitive):
        yield judge_combination(one.name, one.released, limit, one.raw, one.doubts, _WHO)


def attribute_checks(attacked: Sequence[Attacked], sensitive: dict[str, Labels], limit: float) -> Iterator[Check]:
    names = list(sensitive)
    for one in attacked:
        yield from _check(one, names, limit)
    measured = {one.name for one in attacked}
    for name in (*names, *combinations_of(names)):
        if name not in measured:
            yield unmeasured(name, "give a few hundred validation rows or more, with a hundred of each class")
    for name, column in sensitive.items():
        absent = [label for label, count in zip(column.classes, column.counts(), strict=True) if not count]
        if absent and name in measured:
            yield unmeasured(f"the class {listing(absent, 3)} of {name}", "give validation rows of every class")
