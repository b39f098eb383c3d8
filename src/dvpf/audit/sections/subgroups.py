"""How well an attribute is read within each class of the other label columns."""

from collections.abc import Iterator

import numpy as np

from dvpf.attacks.limits import judge_attack, qualified, undecided, unmeasured, worst_of
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import AttackResult, Check, Result
from dvpf.attacks.scoring import examined, people_per_class
from dvpf.attacks.suite import attack
from dvpf.audit.data import MOST_SUBGROUPS
from dvpf.audit.evidence import Attribute
from dvpf.audit.preconditions import about_attribute, about_skipped_columns
from dvpf.audit.section import ABOVE_CHANCE, Limit, Section, SectionResults
from dvpf.audit.sections.breakdown import LEAST_ROWS, NOTABLE_GAIN, PartOfRows
from dvpf.audit.wording import SCENARIOS

# The headline's attackers learn what holds for most rows, and may miss a subgroup that leaks in a way of its own.
_OWN_ATTACKERS = ("linear", "quadratic")
_LEAST_PEOPLE_TO_BE_NAMED_WORST = 100
_LEAST_PEOPLE_PER_CLASS = 10


class Subgroup(PartOfRows):
    column: str
    name: str


class SmallSubgroup(Result):
    """With too few test rows to be read, or only one class of the attribute among them."""

    column: str
    name: str
    rows: int


class Subgroups(Result):
    worst_subgroup: Subgroup | None = None  # of those with enough people
    subgroups: list[Subgroup] = []
    small_subgroups: list[SmallSubgroup] = []
    not_broken_down_by: list[str] = []  # label columns with too many classes


ByAttribute = dict[str, Subgroups]


def _members(attribute: Attribute) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Each subgroup's column and name, and which of the attack and the test rows are in it."""
    data = attribute.side.data
    known_columns = data.subgroups("attack", with_utility=True)
    for column, labels in data.subgroups("test", with_utility=True).items():
        for code, name in enumerate(labels.classes if column != attribute.name else ()):
            yield column, name, known_columns[column].codes == code, labels.codes == code


def _read_within(attribute: Attribute, known: np.ndarray, inside: np.ndarray) -> AttackResult:
    side = attribute.side
    truth = attribute.truth[inside]
    labels = side.data.parts["attack"].labels[attribute.name].codes[known]
    scores = {name: values[inside] for name, values in attribute.scores.items()}
    if len(labels) >= LEAST_ROWS:
        views = side.vectors.views.knowing(known).asking(side.vectors.features["test"][inside])
        own = attack(views, labels, len(attribute.classes), _OWN_ATTACKERS)
        scores |= {f"{name} (within the subgroup)": values for name, values in own.items()}
    is_possible = np.isin(np.arange(len(attribute.classes)), truth)  # chance counts only the classes that are there
    scores = {name: np.where(is_possible, values, -np.inf) for name, values in scores.items()}
    known_people = side.campaigns.known_people(attribute.name, known)
    return examined(truth, scores, attribute.classes, attribute.people[inside], known_people)


def _has_enough_people(attribute: Attribute, inside: np.ndarray) -> bool:
    people = people_per_class(attribute.truth[inside], attribute.people[inside], len(attribute.classes))
    return people.sum() >= _LEAST_PEOPLE_TO_BE_NAMED_WORST and people[people > 0].min() >= _LEAST_PEOPLE_PER_CLASS


def _sure_excess(subgroup: Subgroup) -> float:
    """Less the margin of error, or the smallest subgroup would usually be the worst by luck."""
    return subgroup.excess - ((subgroup.at_most or 1) - subgroup.strongest)


def _measure(attribute: Attribute) -> Subgroups:
    read = []
    small = []
    candidates = []
    for column, name, known, inside in _members(attribute):
        rows = int(inside.sum())
        if rows < LEAST_ROWS or len(np.unique(attribute.truth[inside])) < 2:
            small.append(SmallSubgroup(column=column, name=name, rows=rows))
            continue
        subgroup = Subgroup(**_read_within(attribute, known, inside).measured(), rows=rows, column=column, name=name)
        read.append(subgroup)
        if _has_enough_people(attribute, inside) or subgroup.is_above_chance:
            candidates.append(subgroup)
    data = attribute.side.data
    broken_down = {attribute.name, *data.subgroups("test")}
    return Subgroups(
        worst_subgroup=max(candidates, key=_sure_excess, default=None),
        subgroups=read,
        small_subgroups=small,
        not_broken_down_by=[name for name in (*data.sensitive, *data.others) if name not in broken_down],
    )


def sentences(found: Subgroups, headline: AttackResult) -> Iterator[str]:
    worst = found.worst_subgroup
    if worst and worst.excess > headline.excess + NOTABLE_GAIN:
        yield f"Within {worst.column} {worst.name!r} it scores {worst.strongest:.1%}."


def _left_out(found: SectionResults[ByAttribute], name: str) -> Iterator[UnmetPrecondition]:
    yield from about_skipped_columns(found)
    for column in found.final[name].not_broken_down_by:
        yield UnmetPrecondition(
            f"the column {column!r} has over {MOST_SUBGROUPS} classes", "merge the classes of that column"
        )


def _unread(subject: str, small: SmallSubgroup) -> Check:
    if small.rows < LEAST_ROWS:
        remedy = "give about a hundred test people of that subgroup or more, or merge it with another"
        doubt = UnmetPrecondition(f"it has only {small.rows} test rows", remedy)
    else:
        doubt = UnmetPrecondition(
            "its test rows have only one class", "merge that subgroup with another, or drop its column"
        )
    return undecided(subject, f"within {small.column} {small.name!r} is covered by the limit", [doubt])


def _check(found: SectionResults[ByAttribute], name: str, limit: float) -> Check:
    subject = f"{name} ({SCENARIOS['worst_subgroup']})"
    final = found.final[name]
    raw = {(one.column, one.name): one for one in found.before[name].subgroups} if found.before else {}
    unmet = [*about_attribute(found, name, limit), *_left_out(found, name)]
    checks = []
    for one in sorted(final.subgroups, key=lambda one: one.chance - (one.at_most or 1)):
        check = judge_attack(subject, one, limit, raw.get((one.column, one.name)), unmet, "test people of that group")
        checks.append(qualified(check, f"within {one.column} {one.name!r}"))
    checks += [_unread(subject, small) for small in final.small_subgroups]
    if not checks:
        return unmeasured(subject, f"give rows with another label column of at most {MOST_SUBGROUPS} classes")
    worst = worst_of(checks)
    others = sum(check.outcome != "passed" for check in checks) - 1
    return (
        worst.replace(reason=f"{worst.reason} ({others} more of {len(checks)} did not pass)") if others > 0 else worst
    )


def _checks(found: SectionResults[ByAttribute], limit: float) -> list[Check]:
    return [_check(found, name, limit) for name in found.final]


SECTION = Section[ByAttribute](
    name="subgroups",
    inside="leakage",
    order=45,
    result=ByAttribute,
    measure_attribute=_measure,
    limits=[Limit("leakage.worst_subgroup", ABOVE_CHANCE, _checks, SCENARIOS["worst_subgroup"])],
)
