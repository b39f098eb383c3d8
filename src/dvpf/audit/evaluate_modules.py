"""The audit's metrics as `evaluate` modules. Only `load_metric` imports this."""

from typing import Any

import numpy as np
from datasets import Features, List, Value
from evaluate import Metric, MetricInfo

from dvpf.audit.metrics import leakage_of, mutual_information_of, verification_of
from dvpf.audit.mine import mine_between

_VECTOR = List(Value("float32"))
_CLASS = Value("int64")


class Leakage(Metric):
    def _info(self) -> MetricInfo:
        return MetricInfo(
            description="Balanced accuracy of fresh attackers, trained on two thirds of the rows and scored on "
            "the rest.",
            citation="",
            inputs_description="predictions: vectors. references: class numbers. identities (optional): to split by. "
            "blocks (optional): of blinded vectors.",
            features=Features({"predictions": _VECTOR, "references": _CLASS}),
        )

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        return leakage_of(predictions, references, **options)


class MutualInformation(Metric):
    def _info(self) -> MetricInfo:
        description = "Bits between vectors (predictions) and class numbers or vectors (references), on held-out rows."
        features = [Features({"predictions": _VECTOR, "references": kind}) for kind in (_CLASS, _VECTOR)]
        return MetricInfo(description=description, citation="", features=features)

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        if np.ndim(references[0]) == 0:
            return mutual_information_of(predictions, references, **options)
        options.pop("blocks", None)  # a critic reads the vectors as they are
        return {f"mine_{options.get('critic', 'mlp')}": mine_between(references, predictions, **options).to_json()}


class Verification(Metric):
    def _info(self) -> MetricInfo:
        description = "Verification rates from pair scores (predictions) and 1 for a genuine pair, else 0 (references)."
        features = Features({"predictions": Value("float64"), "references": _CLASS})
        return MetricInfo(description=description, citation="", features=features)

    def _compute(self, *, predictions: Any = None, references: Any = None, **_: Any) -> dict[str, Any]:
        return verification_of(predictions, references)


MODULES = {"leakage": Leakage, "mutual_information": MutualInformation, "verification": Verification}
