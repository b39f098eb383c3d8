"""I(S;Z) as an `evaluate` metric."""

from typing import Any

import datasets
import evaluate

from dvpf.audit.of_arrays import mutual_information

_COLUMNS = {"predictions": datasets.List(datasets.Value("float32")), "references": datasets.Value("int64")}


class MutualInformation(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        description = "Bits between vectors (predictions) and class numbers (references), on held-out rows."
        return evaluate.MetricInfo(description=description, citation="", features=datasets.Features(_COLUMNS))

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        return mutual_information(predictions, references, **options)
