"""Label the rows that have no label, by a model fitted on those that do. These labels never leave memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from dvpf.attacks.campaign import attack
from dvpf.attacks.raw_rows.cells import Cells
from dvpf.attacks.scoring import strongest
from dvpf.attacks.views import Views
from dvpf.data.labels import MISSING, Labels
from dvpf.data.splits import hold_out, subsample
from dvpf.data.table import regrouped
from dvpf.errors import DvpfError, warn
from dvpf.fitting.partitions import from_main_rank
from dvpf.fitting.training_data import TrainingData
from dvpf.progress import say, status

_LABELLERS = ("linear", "weighted_neighbours", "mixture", "mixture_and_neighbours", "ensemble")
_MOST_KNOWN_ROWS = 12_000
_LEAST_KNOWN_ROWS = 20
_ROWS_PER_PASS = 32_000
_HELD_OUT_SHARE = 0.25
_USELESS_SKILL = 0.3  # of the way from chance to perfect


def _best_labeller(x: np.ndarray, y: np.ndarray, classes: int, people: np.ndarray) -> tuple[str, float]:
    """With its balanced accuracy on labelled people whom it did not see."""
    held = hold_out(people, _HELD_OUT_SHARE, 0, y)
    return strongest(y[held], attack(Views(x[~held], x[held]), y[~held], classes, _LABELLERS, groups=people[~held]))


def _pooled(scores: np.ndarray, people: np.ndarray, labelled_people: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One class per person: the one that they have on another row, or else the best over all their rows."""
    persons, person = np.unique(people, return_inverse=True)
    totals, given = np.zeros((2, len(persons), scores.shape[1]), np.float32)
    np.add.at(totals, person, scores)
    shared = np.isin(labelled_people, persons)
    np.add.at(given, (np.searchsorted(persons, labelled_people[shared]), y[shared]), 1)
    return np.where(given.any(1), given.argmax(1), totals.argmax(1))[person]


def _label(data: TrainingData, name: str, wanted: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    codes, classes = data.source.codes[name], len(data.task.sensitive[name])
    labelled = data.source.rows[codes[data.source.rows] != MISSING]
    known = labelled[subsample(len(labelled), _MOST_KNOWN_ROWS, 0)]
    x, y = data.table.take(known), codes[known]
    if len(known) < _LEAST_KNOWN_ROWS or len(np.unique(data.people[known])) < _LEAST_KNOWN_ROWS / 2:
        raise DvpfError(f"Only {len(known)} training rows have {name!r}: too few to label the others. Label hundreds.")
    labeller, accuracy = _best_labeller(x, y, classes, data.people[known])
    cells, is_wanted, parts = Cells(Views(x, x[:1]), y, thorough=False), np.zeros(len(codes), bool), []
    is_wanted[wanted] = True
    for rows in regrouped(data.table.select(is_wanted).chunks(), _ROWS_PER_PASS):
        parts.append(attack(Views(x, rows), y, classes, [labeller], cells=cells)[labeller])
    found = _pooled(np.concatenate(parts), data.people[wanted], data.people[labelled], codes[labelled])
    return found, {
        "rows": len(wanted),
        "labeller": labeller,
        "estimated_accuracy": accuracy,
        "chance": 1 / len(np.unique(y)),
    }


def self_labelled(data: TrainingData) -> TrainingData:
    """The data with its gaps filled. Rows labelled here are matched as sources of their own."""
    codes, sources, reports = dict(data.source.codes), data.source.origins.copy(), {}
    first_new = sources.max() + 1
    for name, wanted in data.gaps.items():
        with status(f"Labelling {name} on {len(wanted):,} rows"):
            found, reports[name] = from_main_rank(_label(data, name, wanted))
        codes[name] = codes[name].copy()
        codes[name][wanted], sources[wanted] = found, data.source.origins[wanted] + first_new
        accuracy, chance = reports[name]["estimated_accuracy"], reports[name]["chance"]
        say(
            f"The self-labels of {name} are about {accuracy:.0%} right, judged on labelled rows; on another "
            "population they may be less so."
        )
        if accuracy - chance < _USELESS_SKILL * (1 - chance):
            warn(
                f"Self-labels of {name} are only {accuracy:.0%} right (chance {chance:.0%}), so the "
                "unlabelled rows help little. Label more rows."
            )
    rows = data.source.rows
    counts = {name: Labels(classes, codes[name][rows]).counts() for name, classes in data.task.sensitive.items()}
    return replace(data, source=data.source.relabelled(codes, sources), counts=counts, gaps={}, self_labels=reports)
