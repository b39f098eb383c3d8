"""Where a leak is worse than its average: known people, confident guesses, and the classes of other columns."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from dvpf.attacks.base import Scores
from dvpf.attacks.limits import ABOVE_CHANCE, judge_attack, qualified, undecided, unmeasured, worst_of
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import AttackResult, Check
from dvpf.attacks.scoring import examined, people_per_class
from dvpf.attacks.suite import attack
from dvpf.audit.data import MOST_SUBGROUPS, AuditData
from dvpf.audit.measurements import Leakage, MostConfident, PartOfRows, SmallSubgroup, Strangers, Subgroup
from dvpf.audit.preconditions import about_attribute, about_skipped_columns
from dvpf.audit.section import SCENARIOS, ByAttribute, Limit, Section
from dvpf.audit.vectors import AuditedVectors

_LEAST_ROWS = 30
_CONFIDENT_SHARE = 0.05
_LEAST_CONFIDENT_ROWS = 10
# The headline's attackers learn what holds for most rows, and may miss a subgroup that leaks in a way of its own.
_OWN_ATTACKERS = ("linear", "quadratic")
_LEAST_PEOPLE_TO_BE_NAMED_WORST = 100
_LEAST_PEOPLE_PER_CLASS = 10


def _is_readable(truth: np.ndarray) -> bool:
    return len(truth) >= _LEAST_ROWS and len(np.unique(truth)) > 1


def _read_part(data: AuditData, name: str, scores: Scores, inside: np.ndarray) -> PartOfRows | None:
    """Score the attackers on some of the test rows, or return None if those are too few."""
    labels = data.test.labels[name]
    truth = labels.codes[inside]
    if not _is_readable(truth):
        return None
    scores = {attacker: values[inside] for attacker, values in scores.items()}
    found = examined(truth, scores, labels.classes, data.test.groups[inside], data.known_people(name))
    return PartOfRows(**found.measured(), rows=len(truth))


def _most_confident(truth: np.ndarray, scores: Scores) -> MostConfident | None:
    """Score each attacker on the rows of which it is surest, since it need not guess about everyone."""
    count = int(_CONFIDENT_SHARE * len(truth))
    if count < _LEAST_CONFIDENT_ROWS:
        return None
    accuracies = {}
    for name, values in scores.items():
        second, first = np.partition(values, -2, axis=1)[:, -2:].T
        surest = np.argsort(second - first, kind="stable")[:count]
        accuracies[name] = float((values[surest].argmax(1) == truth[surest]).mean())
    best = max(accuracies, key=accuracies.__getitem__)
    return MostConfident(share=_CONFIDENT_SHARE, rows=count, accuracy=accuracies[best], attacker=best)


def _measure_breakdown(vectors: AuditedVectors, name: str, scores: Scores, found: Leakage) -> Leakage:
    data = vectors.data
    strangers = _read_part(data, name, scores, vectors.raw.strangers)
    told_by: Literal["identity", "similarity"] = "identity" if data.knows_identities else "similarity"
    return found.replace(
        strangers=strangers and Strangers(**strangers.measured(), told_by=told_by),
        known_people=_read_part(data, name, scores, ~vectors.raw.strangers),
        most_confident=_most_confident(data.test.labels[name].codes, scores),
    )


def _stranger_checks(found: ByAttribute, limit: float) -> Iterator[Check]:
    for name, final in found.final.items():
        subject = f"{name} ({SCENARIOS['strangers']})"
        raw = found.before[name].strangers if found.before else None
        if final.strangers is None:
            yield unmeasured(subject, "give a few hundred test people who are not among the attack rows")
        else:
            unmet = about_attribute(found.audit, name, limit)
            yield judge_attack(subject, final.strangers, limit, raw, unmet, "test people who are strangers")


def _members(data: AuditData, attribute: str) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield each subgroup's column and name, and which of the attack and the test rows are in it."""
    known_columns = data.subgroups("attack", with_utility=True)
    for column, labels in data.subgroups("test", with_utility=True).items():
        for code, name in enumerate(labels.classes if column != attribute else ()):
            yield column, name, known_columns[column].codes == code, labels.codes == code


def _read_within(
    vectors: AuditedVectors, name: str, scores: Scores, known: np.ndarray, inside: np.ndarray
) -> AttackResult:
    data = vectors.data
    classes = data.test.labels[name].classes
    truth = data.test.labels[name].codes[inside]
    scores = {attacker: values[inside] for attacker, values in scores.items()}
    if known.sum() >= _LEAST_ROWS:
        views = vectors.views.knowing(known).asking(vectors.features["test"][inside])
        own = attack(views, data.attack.labels[name].codes[known], len(classes), _OWN_ATTACKERS)
        scores |= {f"{attacker} (within the subgroup)": values for attacker, values in own.items()}
    is_possible = np.isin(np.arange(len(classes)), truth)  # chance counts only the classes that are there
    scores = {attacker: np.where(is_possible, values, -np.inf) for attacker, values in scores.items()}
    return examined(truth, scores, classes, data.test.groups[inside], data.known_people(name, known))


def _sure_excess(subgroup: Subgroup) -> float:
    """Return its excess less the margin of error, or the smallest subgroup would usually be the worst by luck."""
    return subgroup.excess - (subgroup.at_most - subgroup.strongest)


def _measure_subgroups(vectors: AuditedVectors, attribute: str, scores: Scores, found: Leakage) -> Leakage:
    data = vectors.data
    read = []
    small = []
    candidates = []
    for column, name, known, inside in _members(data, attribute):
        truth = data.test.labels[attribute].codes[inside]
        if not _is_readable(truth):
            small.append(SmallSubgroup(column=column, name=name, rows=len(truth)))
            continue
        result = _read_within(vectors, attribute, scores, known, inside)
        read.append(Subgroup(**result.measured(), rows=len(truth), column=column, name=name))
        people = people_per_class(truth, data.test.groups[inside], len(found.classes))
        is_large = (
            people.sum() >= _LEAST_PEOPLE_TO_BE_NAMED_WORST and min(people[people > 0]) >= _LEAST_PEOPLE_PER_CLASS
        )
        if is_large or result.is_above_chance:
            candidates.append(read[-1])
    broken_down = {attribute, *data.subgroups("test")}
    return found.replace(
        worst_subgroup=max(candidates, key=_sure_excess, default=None),
        subgroups=read,
        small_subgroups=small,
        not_broken_down_by=[name for name in (*data.sensitive, *data.others) if name not in broken_down],
    )


def _unread(subject: str, small: SmallSubgroup) -> Check:
    if small.rows < _LEAST_ROWS:
        finding = f"it has only {small.rows} test rows"
        remedy = "give about a hundred test people of that subgroup or more, or merge it with another"
    else:
        finding = "its test rows have only one class"
        remedy = "merge that subgroup with another, or drop its column"
    statement = f"within {small.column} {small.name!r} is covered by the limit"
    return undecided(subject, statement, [UnmetPrecondition(finding, remedy)])


def _subgroup_check(found: ByAttribute, name: str, limit: float) -> Check:
    subject = f"{name} ({SCENARIOS['worst_subgroup']})"
    final = found.final[name]
    raw = {(one.column, one.name): one for one in found.before[name].subgroups} if found.before else {}
    unmet = [*about_attribute(found.audit, name, limit), *about_skipped_columns(found.audit)]
    for column in final.not_broken_down_by:
        finding = f"the column {column!r} has over {MOST_SUBGROUPS} classes"
        unmet.append(UnmetPrecondition(finding, "merge the classes of that column"))
    checks = []
    for one in sorted(final.subgroups, key=lambda one: one.chance - one.at_most):
        check = judge_attack(subject, one, limit, raw.get((one.column, one.name)), unmet, "test people of that group")
        checks.append(qualified(check, f"within {one.column} {one.name!r}"))
    checks += [_unread(subject, small) for small in final.small_subgroups]
    if not checks:
        return unmeasured(subject, f"give rows with another label column of at most {MOST_SUBGROUPS} classes")
    worst = worst_of(checks)
    if (others := sum(check.outcome != "passed" for check in checks) - 1) > 0:
        return worst.replace(reason=f"{worst.reason} ({others} more of {len(checks)} did not pass)")
    return worst


def _subgroup_checks(found: ByAttribute, limit: float) -> list[Check]:
    return [_subgroup_check(found, name, limit) for name in found.final]


BREAKDOWN = Section(
    name="breakdown",
    inside="leakage",
    order=40,
    is_by_group=True,
    measure_attribute=_measure_breakdown,
    limits=[Limit("leakage.strangers", ABOVE_CHANCE, _stranger_checks)],
)
SUBGROUPS = Section(
    name="subgroups",
    inside="leakage",
    order=45,
    is_by_group=True,
    measure_attribute=_measure_subgroups,
    limits=[Limit("leakage.worst_subgroup", ABOVE_CHANCE, _subgroup_checks, SCENARIOS["worst_subgroup"])],
)
