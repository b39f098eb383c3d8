"""Label the rows that have no label, by a model fitted on those that do. These labels never leave memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import AttackSuite, label_scores
from dvpf.attacks.views import Views
from dvpf.data.labels import MISSING
from dvpf.data.splits import hold_out, subsample
from dvpf.data.table import regrouped
from dvpf.errors import DvpfError, warn
from dvpf.runtime import from_main_rank, say, status
from dvpf.training.training_data import TrainingData
from dvpf.training.validation import ValidationSettings

_HELD_OUT_SHARE = 0.25
_MOST_KNOWN_ROWS = 12_000
_LEAST_KNOWN_ROWS = 20
_ROWS_PER_PASS = 32_000
_USELESS_SKILL = 0.3  # of the way from chance to perfect


def _best_labeller(
    x: np.ndarray, y: np.ndarray, classes: int, people: np.ndarray, settings: ValidationSettings
) -> tuple[str, float]:
    """Return the best of the labellers, and its balanced accuracy on labelled people whom it did not see."""
    held = hold_out(people, _HELD_OUT_SHARE, 0, y)
    views = Views(x[~held], x[held])
    suite = AttackSuite(given=views, labels=y[~held], classes=classes, groups=people[~held], settings=settings)
    return strongest(y[held], suite.scores(views, settings.labellers))


def _one_class_per_person(
    scores: np.ndarray, people: np.ndarray, labelled_people: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Label each scored row: by its person's labelled rows, or else by the best class over all that person's rows."""
    persons, person = np.unique(people, return_inverse=True)
    totals = np.zeros((len(persons), scores.shape[1]), np.float32)
    np.add.at(totals, person, scores)
    given = np.zeros_like(totals)
    shared = np.isin(labelled_people, persons)
    np.add.at(given, (np.searchsorted(persons, labelled_people[shared]), labels[shared]), 1)
    return np.where(given.any(1), given.argmax(1), totals.argmax(1))[person]


def _label(
    data: TrainingData, name: str, wanted: np.ndarray, settings: ValidationSettings
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the labels of the wanted rows, and what run.json says of them."""
    codes = data.source.codes[name]
    classes = len(data.task.sensitive[name])
    labelled = data.source.rows[codes[data.source.rows] != MISSING]
    known = labelled[subsample(len(labelled), _MOST_KNOWN_ROWS, 0)]
    if len(known) < _LEAST_KNOWN_ROWS or len(np.unique(data.people[known])) < _LEAST_KNOWN_ROWS / 2:
        raise DvpfError(f"Only {len(known)} training rows have {name!r}: too few to label the others. Label hundreds.")
    x = data.table.take(known)
    y = codes[known]
    labeller, accuracy = _best_labeller(x, y, classes, data.people[known], settings)
    suite = AttackSuite(given=Views(x, x[:1]), labels=y, classes=classes, settings=settings)
    is_wanted = np.zeros(len(codes), bool)
    is_wanted[wanted] = True
    passes = regrouped(data.table.select(is_wanted).chunks(), _ROWS_PER_PASS)
    scores = np.concatenate([label_scores(suite, rows, [labeller]) for rows in passes])
    found = _one_class_per_person(scores, data.people[wanted], data.people[labelled], codes[labelled])
    chance = 1 / len(np.unique(y))
    _tell(name, accuracy, chance)
    return found, {"rows": len(wanted), "labeller": labeller, "estimated_accuracy": accuracy, "chance": chance}


def _tell(name: str, accuracy: float, chance: float) -> None:
    say(
        f"The self-labels of {name} are about {accuracy:.0%} right, judged on labelled rows; on another "
        "population they may be less so."
    )
    if accuracy - chance < _USELESS_SKILL * (1 - chance):
        warn(
            f"Self-labels of {name} are only {accuracy:.0%} right (chance {chance:.0%}), so the "
            "unlabelled rows help little. Label more rows."
        )


def self_labelled(data: TrainingData, settings: ValidationSettings) -> TrainingData:
    """Return the data with its gaps filled. Rows labelled here are matched as sources of their own."""
    codes = dict(data.source.codes)
    sources = data.source.origins.copy()
    first_new = sources.max() + 1
    reports = {}
    for name, wanted in data.gaps.items():
        with status(f"Labelling {name} on {len(wanted):,} rows"):
            found, reports[name] = from_main_rank(_label(data, name, wanted, settings))
        codes[name] = codes[name].copy()
        codes[name][wanted] = found
        sources[wanted] = data.source.origins[wanted] + first_new
    return replace(data, source=data.source.relabelled(codes, sources), gaps={}, self_labels=reports)
