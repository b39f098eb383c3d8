"""I(S;Z) or I(X;Z) as an `evaluate` metric."""

from typing import Any

import datasets
import evaluate
import numpy as np

from dvpf.audit.metrics import mutual_information_of
from dvpf.audit.mine import mine_between

_VECTOR = datasets.List(datasets.Value("float32"))
_REFERENCES = (datasets.Value("int64"), _VECTOR)


class MutualInformation(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        description = "Bits between vectors (predictions) and class numbers or vectors (references), on held-out rows."
        features = [datasets.Features({"predictions": _VECTOR, "references": kind}) for kind in _REFERENCES]
        return evaluate.MetricInfo(description=description, citation="", features=features)

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        if np.ndim(references[0]) == 0:
            return mutual_information_of(predictions, references, **options)
        options.pop("blocks", None)  # a critic reads the vectors as they are
        return {f"mine_{options.get('critic', 'mlp')}": mine_between(references, predictions, **options).to_json()}
