"""Keep an audit's result, and the thresholds it found, with the funnel that it measured."""

import json
from pathlib import Path
from typing import Any

from dvpf.data.atomic import write_json
from dvpf.errors import DvpfError
from dvpf.loading import load_funnel
from dvpf.report.verdict import read_metrics

ATTACHED_AUDIT = "audit.json"


def audited_thresholds(metrics: dict[str, Any]) -> dict[str, float] | None:
    utility = metrics["released"]["utility"]
    scored = [utility[key] for key in ("verification", "protocol") if key in utility]
    points = max(scored, key=lambda one: one["impostor_pairs"])["at_fmr"] if scored else {}
    return {fmr: point["threshold"] for fmr, point in points.items() if point["threshold"] is not None} or None


def audit_of(funnel: Any, path: Path) -> dict[str, Any]:
    """The audit at `path`, provided that it measured this very funnel."""
    metrics = read_metrics(path)
    if (metrics.get("funnel") or {}).get("fingerprint") != funnel.fingerprint():
        raise DvpfError(f"{path} is not an audit of this funnel. Run `dvpf audit --funnel` on it first.")
    return metrics


def attach_audit(run: Path, metrics: dict[str, Any]) -> None:
    if load_funnel(run).fingerprint() != metrics["funnel"]["fingerprint"]:
        raise DvpfError(f"The funnel was changed after it was loaded from {run}. Save it, and audit that folder.")
    write_json(run / ATTACHED_AUDIT, metrics)
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    write_json(run / "config.json", {**config, "thresholds": audited_thresholds(metrics) or config.get("thresholds")})
