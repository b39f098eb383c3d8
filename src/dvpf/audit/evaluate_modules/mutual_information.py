"""The information that vectors hold about a class, or about other vectors."""

from typing import Any

from datasets import Features
from evaluate import MetricInfo

from dvpf.audit.evaluate_modules import base
from dvpf.audit.metrics import mutual_information_of
from dvpf.audit.mine import mine_between


class MutualInformation(base.AuditMetric):
    def _info(self) -> MetricInfo:
        return MetricInfo(
            description="Bits between vectors and classes or other vectors, on held-out rows.",
            citation=base.MINE + base.DEEP_PRIVACY_FUNNEL,
            inputs_description="predictions: vectors. references: class names or numbers, or vectors.",
            features=[Features({"predictions": base.VECTOR, "references": kind}) for kind in (base.CLASS, base.VECTOR)],
        )

    def _compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any]:
        if isinstance(references[0], str):
            return mutual_information_of(predictions, references, **options)
        options.pop("blocks", None)  # a critic reads the vectors as they are
        return {f"mine_{options.get('critic', 'mlp')}": mine_between(references, predictions, **options).to_json()}
