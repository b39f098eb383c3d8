"""Where a leak is worse than its average: known people, confident guesses, subgroups."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np

from dvpf.attacks.judging import judge_reading, unmeasured
from dvpf.attacks.results import Check, Reading, Result
from dvpf.attacks.scoring import people_per_class, reading
from dvpf.audit.evidence import Attribute
from dvpf.audit.section import ABOVE_CHANCE, Found, Limit, Section
from dvpf.audit.wording import GIVE_DATA, SCENARIOS

_CONFIDENT_SHARE = 0.05
_LEAST_CONFIDENT_ROWS = 10
_LEAST_ROWS = 30
_LEAST_SUBGROUP_PEOPLE = 100
_LEAST_PEOPLE_PER_CLASS = 10
_NOTABLE_GAIN = 0.02


class PartOfRows(Reading):
    rows: int


class Strangers(PartOfRows):
    told_by: Literal["identity", "similarity"]


class Subgroup(PartOfRows):
    column: str
    name: str


class MostConfident(Result):
    share: float
    rows: int
    accuracy: float
    attacker: str


class Breakdown(Result):
    strangers: Strangers | None = None
    known_people: PartOfRows | None = None
    most_confident: MostConfident | None = None
    worst_subgroup: Subgroup | None = None


def _read_part(attribute: Attribute, inside: np.ndarray) -> PartOfRows | None:
    """The strongest attacker on some of the test rows; None if they are too few."""
    truth = attribute.truth[inside]
    if len(truth) < _LEAST_ROWS or len(np.unique(truth)) < 2:
        return None
    scores = {name: values[inside] for name, values in attribute.scores.items()}
    return PartOfRows(**reading(truth, scores, attribute.people[inside]).measured(), rows=len(truth))


def _strangers(attribute: Attribute) -> Strangers | None:
    campaigns = attribute.side.campaigns
    part = _read_part(attribute, campaigns.strangers)
    if part is None:
        return None
    return Strangers(**part.measured(), told_by="identity" if campaigns.knows_identities else "similarity")


def _most_confident(attribute: Attribute) -> MostConfident | None:
    """An attacker need not guess about everyone, and can act only on the rows of which it is surest."""
    count = int(_CONFIDENT_SHARE * len(attribute.truth))
    if count < _LEAST_CONFIDENT_ROWS:
        return None
    accuracies = {}
    for name, values in attribute.scores.items():
        second, first = np.partition(values, -2, axis=1)[:, -2:].T
        surest = np.argsort(second - first, kind="stable")[:count]
        accuracies[name] = float((values[surest].argmax(1) == attribute.truth[surest]).mean())
    best = max(accuracies, key=accuracies.__getitem__)
    return MostConfident(share=_CONFIDENT_SHARE, rows=count, accuracy=accuracies[best], attacker=best)


def _subgroups(attribute: Attribute) -> Iterator[Subgroup]:
    """The classes of the other columns, as far as they have enough people."""
    truth = attribute.truth
    for column, labels in attribute.side.data.subgroups("test").items():
        if column == attribute.name:
            continue
        for code, name in enumerate(labels.classes):
            inside = labels.codes == code
            people = people_per_class(truth[inside], attribute.people[inside], truth.max() + 1)
            is_enough = people.sum() >= _LEAST_SUBGROUP_PEOPLE and people[people > 0].min() >= _LEAST_PEOPLE_PER_CLASS
            if is_enough and (part := _read_part(attribute, inside)):
                yield Subgroup(**part.measured(), column=column, name=name)


def _sure_excess(subgroup: Subgroup) -> float:
    """Less the margin of error, or the smallest subgroup would usually be the worst by luck."""
    return subgroup.excess - ((subgroup.at_most or 1) - subgroup.strongest)


def _measure(attribute: Attribute) -> Breakdown:
    return Breakdown(
        strangers=_strangers(attribute),
        known_people=_read_part(attribute, ~attribute.side.campaigns.strangers),
        most_confident=_most_confident(attribute),
        worst_subgroup=max(_subgroups(attribute), key=_sure_excess, default=None),
    )


def known_people_sentences(found: Breakdown) -> Iterator[str]:
    if found.strangers and found.known_people:
        yield (
            f"It scores {found.strangers.strongest:.1%} on strangers and {found.known_people.strongest:.1%} on "
            "people whom it already holds."
        )


def worst_part_sentences(found: Breakdown, headline: Reading) -> Iterator[str]:
    surest = found.most_confident
    if surest and surest.accuracy > headline.strongest + _NOTABLE_GAIN:
        yield f"On the {surest.share:.0%} of rows where it is surest, it is right {surest.accuracy:.0%} of the time."
    subgroup = found.worst_subgroup
    if subgroup and subgroup.excess > headline.excess + _NOTABLE_GAIN:
        yield f"Within {subgroup.column} {subgroup.name!r} it scores {subgroup.strongest:.1%}."


def _checks(key: str, found: Found[dict[str, Breakdown]], limit: float) -> Iterator[Check]:
    for name, breakdown in found.final.items():
        subject = f"{name} ({SCENARIOS[key]})"
        part = getattr(breakdown, key)
        yield unmeasured(subject, GIVE_DATA) if part is None else judge_reading(subject, part, limit)


SECTION = Section[dict[str, Breakdown]](
    name="breakdown",
    inside="leakage",
    order=40,
    result=dict[str, Breakdown],
    measure_attribute=_measure,
    limits=[
        Limit("leakage.strangers", ABOVE_CHANCE, partial(_checks, "strangers")),
        Limit("leakage.worst_subgroup", ABOVE_CHANCE, partial(_checks, "worst_subgroup"), SCENARIOS["worst_subgroup"]),
    ],
)
