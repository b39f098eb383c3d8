"""What the utility label alone tells of an attribute: a funnel that keeps that label whole cannot leak less."""

import numpy as np

from dvpf.attacks.results import AttackResult, Result
from dvpf.attacks.scoring import attack_result
from dvpf.audit.evidence import Attribute
from dvpf.audit.information import posterior_information
from dvpf.audit.measurements import Figure
from dvpf.audit.section import Section

_MOST_CLASSES_TO_CROSS = 2500


class ImpliedByUtility(AttackResult):
    information: Figure


class Implied(Result):
    implied_by_utility: ImpliedByUtility | None = None


def _read_from(utility: str, attribute: Attribute) -> ImpliedByUtility | None:
    parts = attribute.side.data.parts
    u = parts["attack"].labels[utility]
    s = parts["attack"].labels[attribute.name]
    if max(len(u.classes), len(s.classes)) > _MOST_CLASSES_TO_CROSS:
        return None
    counts = np.full((len(u.classes), len(s.classes)), 0.5)
    np.add.at(counts, (u.codes, s.codes), 1)
    likelihoods = np.log(counts / counts.sum(0)).astype(np.float32)
    scores = {"utility label": likelihoods[parts["test"].labels[utility].codes]}
    bits = posterior_information(scores, attribute.truth, attribute.people)["classifier_bound"]
    return ImpliedByUtility(**attack_result(attribute.truth, scores, attribute.people).measured(), information=bits)


def _measure(attribute: Attribute) -> Implied:
    utility = attribute.side.data.utility
    return Implied(implied_by_utility=None if utility is None else _read_from(utility, attribute))


SECTION = Section[dict[str, Implied]](
    name="implied",
    inside="leakage",
    order=60,
    result=dict[str, Implied],
    applies=lambda side: side.vectors.release is not None,
    measure_attribute=_measure,
)
