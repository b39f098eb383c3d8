"""TMR, thresholds and EER as an `evaluate` metric."""

from typing import Any

import datasets
import evaluate

from dvpf.audit.metrics import verification_of

_COLUMNS = {"predictions": datasets.Value("float64"), "references": datasets.Value("int64")}


class Verification(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        description = "Verification rates from pair scores (predictions) and 1 for a genuine pair, else 0 (references)."
        return evaluate.MetricInfo(description=description, citation="", features=datasets.Features(_COLUMNS))

    def _compute(self, *, predictions: Any = None, references: Any = None, **_: Any) -> dict[str, Any]:
        return verification_of(predictions, references)
