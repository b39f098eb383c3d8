"""Where a leak is worse than its average: known people and confident guesses."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from dvpf.attacks.limits import judge_attack, unmeasured
from dvpf.attacks.results import AttackResult, Check, Result
from dvpf.attacks.scoring import examined
from dvpf.audit.evidence import Attribute
from dvpf.audit.preconditions import about_attribute
from dvpf.audit.section import ABOVE_CHANCE, Limit, Section, SectionResults
from dvpf.audit.wording import SCENARIOS

_CONFIDENT_SHARE = 0.05
_LEAST_CONFIDENT_ROWS = 10
LEAST_ROWS = 30
NOTABLE_GAIN = 0.02


class PartOfRows(AttackResult):
    rows: int


class Strangers(PartOfRows):
    told_by: Literal["identity", "similarity"]


class MostConfident(Result):
    share: float
    rows: int
    accuracy: float
    attacker: str


class Breakdown(Result):
    strangers: Strangers | None = None
    known_people: PartOfRows | None = None
    most_confident: MostConfident | None = None


def _read_part(attribute: Attribute, inside: np.ndarray) -> PartOfRows | None:
    """The strongest attacker on some of the test rows; None if they are too few."""
    truth = attribute.truth[inside]
    if len(truth) < LEAST_ROWS or len(np.unique(truth)) < 2:
        return None
    scores = {name: values[inside] for name, values in attribute.scores.items()}
    known_people = attribute.side.campaigns.known_people(attribute.name)
    found = examined(truth, scores, attribute.classes, attribute.people[inside], known_people)
    return PartOfRows(**found.measured(), rows=len(truth))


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


def _measure(attribute: Attribute) -> Breakdown:
    return Breakdown(
        strangers=_strangers(attribute),
        known_people=_read_part(attribute, ~attribute.side.campaigns.strangers),
        most_confident=_most_confident(attribute),
    )


def known_people_sentences(found: Breakdown) -> Iterator[str]:
    if found.strangers and found.known_people:
        yield (
            f"It scores {found.strangers.strongest:.1%} on strangers and {found.known_people.strongest:.1%} on "
            "people whom it already holds."
        )


def worst_part_sentences(found: Breakdown, headline: AttackResult) -> Iterator[str]:
    surest = found.most_confident
    if surest and surest.accuracy > headline.strongest + NOTABLE_GAIN:
        yield f"On the {surest.share:.0%} of rows where it is surest, it is right {surest.accuracy:.0%} of the time."


def _checks(found: SectionResults[dict[str, Breakdown]], limit: float) -> Iterator[Check]:
    for name, breakdown in found.final.items():
        subject = f"{name} ({SCENARIOS['strangers']})"
        raw = found.before[name].strangers if found.before else None
        if breakdown.strangers is None:
            yield unmeasured(subject, "give a few hundred test people who are not among the attack rows")
        else:
            unmet = about_attribute(found, name, limit)
            yield judge_attack(subject, breakdown.strangers, limit, raw, unmet, "test people who are strangers")


SECTION = Section[dict[str, Breakdown]](
    name="breakdown",
    inside="leakage",
    order=40,
    result=dict[str, Breakdown],
    measure_attribute=_measure,
    limits=[Limit("leakage.strangers", ABOVE_CHANCE, _checks)],
)
