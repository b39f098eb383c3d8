"""The few figures of an audit that a sweep compares."""

from typing import Any

import numpy as np
import torch

from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.audit.measurements import Figure, Measurements
from dvpf.audit.sections.information import COMPLEXITY
from dvpf.audit.sections.utility import NEIGHBOURS_KEPT
from dvpf.data.labels import read_classes
from dvpf.data.splits import subsample
from dvpf.data.table import Table
from dvpf.inference.releasing import as_input_of, release_array
from dvpf.models.release import FunnelBase

_DECODER_ROWS = 5000


def _best_estimator(information: dict[str, Figure]) -> str:
    return max(LOWER_BOUND_ESTIMATORS, key=lambda name: information[name].value)


def _best_bound(information: dict[str, Figure]) -> float:
    return information[_best_estimator(information)].value


def sweep_record(side: Measurements, attribute: str) -> dict[str, Any]:
    """Return one record of sweep.json."""
    found = side.leakage[attribute]
    utility = side.utility
    pairs = utility.protocol or utility.verification
    measure = NEIGHBOURS_KEPT
    value = utility.similarity.neighbours_kept if utility.similarity else None
    if utility.task:
        measure = f"accuracy on {utility.task.column}"
        value = utility.task.accuracy
    elif pairs and pairs.usual_rate:
        measure = f"TMR at FMR {pairs.usual_rate}"
        value = pairs.at_fmr[pairs.usual_rate].tmr
    complexity = COMPLEXITY.of(side)
    return {
        "attribute": attribute,
        "strongest": found.strongest,
        "chance": found.chance,
        "svc": found.attackers["svc"].balanced_accuracy if "svc" in found.attackers else None,
        "by_rows": [point.to_json() for point in found.by_rows or ()],
        "entropy": found.information["entropy"].value,
        "information": _best_bound(found.information),
        "utility": value,
        "utility_measure": measure,
        "utility_information": _best_bound(utility.task.information) if utility.task else None,
        "tmr": pairs.at_fmr["1e-1"].tmr if pairs else None,
        "attacker": found.strongest_attacker,
        "estimator": _best_estimator(found.information),
        "estimates": {name: found.information[name].value for name in LOWER_BOUND_ESTIMATORS},
        "complexity": complexity.value if complexity else None,
        "confusion": {"classes": found.classes, "counts": found.confusion} if found.confusion else None,
    }


@torch.no_grad()
def decoder_accuracy(funnel: FunnelBase, decoder: Any, table: Table) -> float:
    """Return the accuracy of the run's own classifier of U, on one release of each row."""
    ((name, classes),) = decoder.config.attributes.items()
    rows = subsample(len(table), _DECODER_ROWS, 0)
    z = release_array(funnel, as_input_of(funnel, table).take(rows), seed=0)
    guesses = decoder(torch.from_numpy(z)).argmax(1).numpy()
    return float(np.mean(guesses == read_classes([table], name, classes).codes[rows]))
