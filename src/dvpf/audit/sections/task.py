"""How well fresh classifiers still read the label that was to be kept."""

from collections.abc import Iterator

from dvpf.attacks.campaign import attack
from dvpf.attacks.judging import judge_floor, unmeasured
from dvpf.attacks.results import Check, Result
from dvpf.attacks.scoring import reading
from dvpf.audit.evidence import Side
from dvpf.audit.facts import Figure
from dvpf.audit.information import posterior_information
from dvpf.audit.section import SHARE, Found, Limit, Section
from dvpf.audit.sections.information import mine_figures
from dvpf.audit.wording import COST_TO_UTILITY, with_raw

_CLASSIFIERS = ("linear", "svc", "kernel_ridge", "mlp")


class TaskUtility(Result):
    column: str
    accuracy: float
    balanced_accuracy: float
    information: dict[str, Figure]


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
    found = TaskUtility(
        column=name,
        accuracy=max(float((values.argmax(1) == truth).mean()) for values in scores.values()),
        balanced_accuracy=reading(truth, scores, test.groups).strongest,
        information={key: bits[key] for key in ("entropy", "classifier_bound")} | mine_figures(side.vectors, name),
    )
    return Task(task=found)


def headlines(found: Task) -> dict[str, float]:
    return {f"accuracy on {found.task.column}": found.task.accuracy} if found.task else {}


def sentences(found: Task, raw: Task | None) -> Iterator[str]:
    if found.task:
        before = raw.task.accuracy if raw and raw.task else None
        yield f"Accuracy on {found.task.column} is {with_raw(found.task.accuracy, before)}."


def _checks(found: Found[Task], floor: float) -> Iterator[Check]:
    task = found.final.task
    yield judge_floor("accuracy", task.accuracy, floor) if task else unmeasured("accuracy", "give --utility")


SECTION = Section[Task](
    name="task",
    inside="utility",
    order=150,
    result=Task,
    measure=_measure,
    limits=[Limit("utility.accuracy", SHARE, _checks, COST_TO_UTILITY)],
)
