"""What the vectors are still good for: the label that was to be kept, and without labels X's neighbours."""

from collections.abc import Iterator

from dvpf.attacks.limits import judge_floor, unmeasured
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import Check
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import attack
from dvpf.audit.information import posterior_information
from dvpf.audit.measurements import Measurements, Similarity, TaskUtility, Utility
from dvpf.audit.preconditions import about_rows
from dvpf.audit.section import COST_TO_UTILITY, SHARE, Limit, Line, Section, SectionResults, are_released, with_raw
from dvpf.audit.sections.information import mine_figures
from dvpf.audit.sections.verification import matching_headlines, matching_sentences
from dvpf.audit.vectors import AuditedVectors
from dvpf.errors import listing
from dvpf.statistics.intervals import interval_of_hits
from dvpf.statistics.similarity import neighbours_kept, similarity_correlation

_CLASSIFIERS = ("linear", "svc", "kernel_ridge", "mlp")
_MOST_NEAR_COPIES = 0.05
_NEIGHBOURS = 10
NEIGHBOURS_KEPT = f"{_NEIGHBOURS} nearest neighbours kept"


def _measure_task(vectors: AuditedVectors, found: Measurements) -> Utility:
    name = vectors.data.utility
    if name is None:
        return found.utility
    known = vectors.data.attack.labels[name]
    test = vectors.data.test
    truth = test.labels[name].codes
    scores = attack(vectors.views, known.codes, len(known.classes), _CLASSIFIERS)
    bits = posterior_information(scores, truth, test.groups)
    is_right = max((values.argmax(1) == truth for values in scores.values()), key=lambda one: one.sum())
    counts = test.labels[name].counts()
    task = TaskUtility(
        column=name,
        accuracy=is_right.mean(),
        interval=interval_of_hits(is_right, test.groups),
        untested_classes=[label for label, count in zip(known.classes, counts, strict=True) if not count],
        balanced_accuracy=strongest(truth, scores)[1],
        information={key: bits[key] for key in ("entropy", "classifier_bound")} | mine_figures(vectors, name),
    )
    return found.utility.replace(task=task)


def _task_check(found: SectionResults[Utility], floor: float) -> list[Check]:
    task = found.final.task
    data = found.audit.data
    if task is None:
        return [unmeasured("accuracy", "give --utility")]
    unmet = list(about_rows(found.audit, "test"))
    if task.untested_classes:
        finding = f"no test row is of {listing(task.untested_classes, 3)}"
        unmet.append(UnmetPrecondition(finding, "give test rows of every class"))
    if data.near_copies > _MOST_NEAR_COPIES:
        finding = f"{data.near_copies:.0%} of the test rows have a near copy among the attack rows"
        unmet.append(UnmetPrecondition(finding, "give test rows that the classifiers did not learn from"))
    return [judge_floor("accuracy", task.accuracy, floor, task.interval, data.people.get("test"), unmet)]


def _measure_similarity(vectors: AuditedVectors, found: Measurements) -> Utility:
    x = vectors.raw.features["test"]
    z = vectors.features["test"]
    kept = neighbours_kept(x, z, _NEIGHBOURS, vectors.compare)
    correlation = similarity_correlation(x, z, vectors.compare)
    return found.utility.replace(similarity=Similarity(similarity_correlation=correlation, neighbours_kept=kept))


def utility_headlines(found: Utility, always_neighbours: bool = False) -> dict[str, float]:
    """Return the main figures by title, the most telling first. Neighbours stand in if nothing better was measured."""
    figures = matching_headlines(found)
    if found.task:
        figures[f"accuracy on {found.task.column}"] = found.task.accuracy
    if found.similarity and (always_neighbours or not figures):
        figures[NEIGHBOURS_KEPT] = found.similarity.neighbours_kept
    return figures


def _lines(found: SectionResults[Utility]) -> Iterator[Line]:
    sentences = list(matching_sentences(found.final, found.before))
    if task := found.final.task:
        before = found.before.task.accuracy if found.before and found.before.task else None
        sentences.append(f"Accuracy on {task.column} is {with_raw(task.accuracy, before)}.")
    if not sentences and (similarity := found.final.similarity):
        sentences.append(
            f"A row keeps {similarity.neighbours_kept:.1%} of its {_NEIGHBOURS} nearest neighbours. The cost to "
            "matching was not measured: that needs rows with identities."
        )
    if sentences:
        title = "What it costs." if found.before else "What these vectors can do."
        yield Line(level="utility", topic="cost", title=title, text=" ".join(sentences))


def _rows(found: SectionResults[Utility]) -> Iterator[list[str]]:
    both = [utility_headlines(side) for side in found.sides.values()]
    for title in both[-1]:
        digits = 2 if "-fold" in title else 1
        yield [title, *(f"{one[title]:.{digits}%}" if title in one else "" for one in both), ""]


UTILITY = Section(name="utility", order=120, lines=_lines, rows=_rows)
TASK = Section(
    name="task",
    inside="utility",
    order=150,
    measure=_measure_task,
    limits=[Limit("utility.accuracy", SHARE, _task_check, COST_TO_UTILITY)],
)
SIMILARITY = Section(name="similarity", inside="utility", order=160, applies=are_released, measure=_measure_similarity)
