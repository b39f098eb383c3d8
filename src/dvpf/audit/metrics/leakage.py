"""Fresh attackers as an `evaluate` metric."""

from typing import Any

import datasets
import evaluate

from dvpf.audit.metrics import leakage_of


class Leakage(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Balanced accuracy of fresh attackers, trained on two thirds of the rows and scored on "
            "the rest.",
            citation="",
            inputs_description="predictions: vectors. references: class numbers. identities (optional): to split by. "
            "blocks (optional): of blinded vectors.",
            features=datasets.Features(
                {"predictions": datasets.List(datasets.Value("float32")), "references": datasets.Value("int64")}
            ),
        )

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        return leakage_of(predictions, references, **options)
