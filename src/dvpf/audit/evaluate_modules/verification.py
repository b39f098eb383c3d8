"""How well scores tell pairs of one person from pairs of two."""

from typing import Any

from datasets import Features, Value
from evaluate import MetricInfo

from dvpf.audit.evaluate_modules import base
from dvpf.audit.metrics import verification_of


class Verification(base.AuditMetric):
    def _info(self) -> MetricInfo:
        return MetricInfo(
            description="Verification rates from the scores of pairs.",
            citation=base.DEEP_PRIVACY_FUNNEL,
            inputs_description="predictions: scores. references: 1 or 'genuine' for a pair of one person, and 0 or "
            "'impostor' for any other.",
            features=Features({"predictions": Value("float64"), "references": base.CLASS}),
        )

    def _compute(self, *, predictions: Any = None, references: Any = None, **_: Any) -> dict[str, Any]:
        return verification_of(predictions, references)
