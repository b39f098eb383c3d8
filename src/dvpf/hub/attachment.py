"""Keep an audit's result, and the thresholds it found, with the funnel that it measured."""

import json
from pathlib import Path

from dvpf.audit.results import Audit, read_audit
from dvpf.data.atomic import write_json
from dvpf.errors import DvpfError
from dvpf.loading import load_funnel
from dvpf.models.release import FunnelBase

ATTACHED_AUDIT = "audit.json"


def audited_thresholds(audit: Audit) -> dict[str, float] | None:
    scored = audit.final.utility.scored_pairs().values()
    points = max(scored, key=lambda one: one.impostor_pairs).at_fmr if scored else {}
    return {fmr: point.threshold for fmr, point in points.items() if point.threshold is not None} or None


def _is_about(audit: Audit, funnel: FunnelBase) -> bool:
    return audit.funnel is not None and audit.funnel.fingerprint == funnel.fingerprint()


def audit_of(funnel: FunnelBase, path: Path) -> Audit:
    """The audit at `path`, provided that it measured this very funnel."""
    audit = read_audit(path)
    if not _is_about(audit, funnel):
        raise DvpfError(f"{path} is not an audit of this funnel. Run `dvpf audit --funnel` on it first.")
    return audit


def attach_audit(run: Path, audit: Audit) -> None:
    if not _is_about(audit, load_funnel(run)):
        raise DvpfError(f"The funnel was changed after it was loaded from {run}. Save it, and audit that folder.")
    write_json(run / ATTACHED_AUDIT, audit.to_json())
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    write_json(run / "config.json", {**config, "thresholds": audited_thresholds(audit) or config.get("thresholds")})
