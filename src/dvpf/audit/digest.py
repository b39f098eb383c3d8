"""The few figures of an audit that a sweep compares."""

from typing import Any

import numpy as np
import torch

from dvpf.audit.measure import Side
from dvpf.audit.scenarios import learning_curve
from dvpf.audit.similarity import similarity_kept
from dvpf.audit.verification import usual_rate
from dvpf.data.labels import read_classes
from dvpf.data.splits import subsample
from dvpf.data.table import Table
from dvpf.releasing import as_input_of, release_array

_DECODER_ROWS = 5000


def _best_bound(information: dict[str, Any]) -> float:
    return float(max(information[key]["value"] for key in ("classifier_bound", "mine_mlp", "mine_cnn")))


def digest(side: Side, attribute: str, raw: Side | None) -> dict[str, Any]:
    found, utility = side.attribute(attribute, is_thorough=False), side.utility()
    known, truth = (side.subject.parts[part].labels[attribute] for part in ("attack", "test"))
    pairs = utility.get("protocol") or utility.get("verification")
    measure, value = "10 nearest neighbours kept", None
    if "task" in utility:
        measure, value = f"accuracy on {utility['task']['column']}", utility["task"]["accuracy"]
    elif pairs and (fmr := usual_rate(pairs)):
        measure, value = f"TMR at FMR {fmr}", pairs["at_fmr"][fmr]["tmr"]
    elif raw is not None:
        value = similarity_kept(raw.features["test"], side.features["test"])["neighbours_kept"]
    return {
        "attribute": attribute,
        "strongest": found["strongest"],
        "chance": found["chance"],
        "svc": found["attackers"].get("svc", {}).get("balanced_accuracy"),
        "by_rows": learning_curve(side.views, known, truth.codes, found["strongest"]),
        "entropy": found["information"]["entropy"]["value"],
        "information": _best_bound(found["information"]),
        "utility": value,
        "utility_measure": measure,
        "utility_information": _best_bound(utility["task"]["information"]) if "task" in utility else None,
        "tmr": pairs["at_fmr"]["1e-1"]["tmr"] if pairs else None,
    }


def decoder_accuracy(funnel: Any, decoder: Any, table: Table) -> float:
    """Of the run's own classifier of U, on one release of each row."""
    ((name, classes),) = decoder.config.attributes.items()
    rows = subsample(len(table), _DECODER_ROWS, 0)
    z = release_array(funnel, as_input_of(funnel, table).take(rows), seed=0)
    with torch.no_grad():
        return float(
            np.mean(decoder(torch.from_numpy(z)).argmax(1).numpy() == read_classes([table], name, classes).codes[rows])
        )
