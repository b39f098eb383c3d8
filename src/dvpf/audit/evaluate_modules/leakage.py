"""How well fresh attackers read a class from vectors."""

from typing import Any

from datasets import Features
from evaluate import MetricInfo

from dvpf.audit.evaluate_modules import base
from dvpf.audit.metrics import leakage_of


class Leakage(base.AuditMetric):
    def _info(self) -> MetricInfo:
        return MetricInfo(
            description="Balanced accuracy of fresh attackers, trained on two thirds of the rows and scored on "
            "the rest.",
            citation=base.DEEP_PRIVACY_FUNNEL + base.VARIATIONAL_LEAKAGE,
            inputs_description="predictions: vectors. references: class names or numbers. identities (optional): to "
            "split by. blocks (optional): of blinded vectors.",
            features=Features({"predictions": base.VECTOR, "references": base.CLASS}),
        )

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        return leakage_of(predictions, references, **options)
