"""How well fresh classifiers still read the label that was to be kept."""

from collections.abc import Iterator

from dvpf.attacks.limits import judge_floor, unmeasured
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import Check, Result
from dvpf.attacks.scoring import attack_result
from dvpf.attacks.suite import attack
from dvpf.audit.evidence import Side
from dvpf.audit.information import posterior_information
from dvpf.audit.measurements import Figure
from dvpf.audit.preconditions import about_rows
from dvpf.audit.section import SHARE, Limit, Section, SectionResults
from dvpf.audit.sections.information import mine_figures
from dvpf.audit.wording import COST_TO_UTILITY, with_raw
from dvpf.errors import listing
from dvpf.statistics.intervals import interval_of_hits

_CLASSIFIERS = ("linear", "svc", "kernel_ridge", "mlp")
_MOST_NEAR_COPIES = 0.05


class TaskUtility(Result):
    column: str
    accuracy: float
    balanced_accuracy: float
    information: dict[str, Figure]
    interval: tuple[float, float] | None = None  # of the accuracy
    untested_classes: list[str] = []


class Task(Result):
    task: TaskUtility | None = None


def _measure(side: Side) -> Task:
    name = side.data.utility
    if name is None:
        return Task()
    known = side.data.parts["attack"].labels[name]
    test = side.data.parts["test"]
    truth = test.labels[name].codes
    scores = attack(side.vectors.views, known.codes, len(known.classes), _CLASSIFIERS)
    bits = posterior_information(scores, truth, test.groups)
    is_right = max((values.argmax(1) == truth for values in scores.values()), key=lambda one: one.sum())
    counts = test.labels[name].counts()
    found = TaskUtility(
        column=name,
        accuracy=is_right.mean(),
        interval=interval_of_hits(is_right, test.groups),
        untested_classes=[label for label, count in zip(known.classes, counts, strict=True) if not count],
        balanced_accuracy=attack_result(truth, scores, test.groups).strongest,
        information={key: bits[key] for key in ("entropy", "classifier_bound")} | mine_figures(side.vectors, name),
    )
    return Task(task=found)


def headlines(found: Task) -> dict[str, float]:
    return {f"accuracy on {found.task.column}": found.task.accuracy} if found.task else {}


def sentences(found: Task, raw: Task | None) -> Iterator[str]:
    if found.task:
        before = raw.task.accuracy if raw and raw.task else None
        yield f"Accuracy on {found.task.column} is {with_raw(found.task.accuracy, before)}."


def _checks(found: SectionResults[Task], floor: float) -> Iterator[Check]:
    task = found.final.task
    if task is None:
        yield unmeasured("accuracy", "give --utility")
        return
    unmet = list(about_rows(found, "test"))
    if task.untested_classes:
        unmet.append(
            UnmetPrecondition(f"no test row is of {listing(task.untested_classes, 3)}", "give test rows of every class")
        )
    if found.data.near_copies > _MOST_NEAR_COPIES:
        finding = f"{found.data.near_copies:.0%} of the test rows have a near copy among the attack rows"
        unmet.append(UnmetPrecondition(finding, "give test rows that the classifiers did not learn from"))
    people = found.data.people.get("test")
    yield judge_floor("accuracy", task.accuracy, floor, task.interval, people=people, unmet=unmet)


SECTION = Section[Task](
    name="task",
    inside="utility",
    order=150,
    result=Task,
    measure=_measure,
    limits=[Limit("utility.accuracy", SHARE, _checks, COST_TO_UTILITY)],
)
