"""Keep an audit's result, and the thresholds it found, with the funnel that it measured."""

import json
from pathlib import Path

from dvpf.audit.matching.results import Verification
from dvpf.audit.results import Audit, read_audit
from dvpf.data.atomic import atomic_path, write_json
from dvpf.errors import DvpfError, warn
from dvpf.fitting.run_folder import CARD
from dvpf.loading import load_funnel
from dvpf.models.release import FunnelBase
from dvpf.report.cards import is_our_card, model_card

ATTACHED_AUDIT = "audit.json"


def _thresholds_of(scored: Verification) -> dict[str, float]:
    return {fmr: point.threshold for fmr, point in scored.at_fmr.items() if point.threshold is not None}


def audited_thresholds(audit: Audit, stored: dict[str, float] | None = None) -> dict[str, float] | None:
    """For two single rows: from the audit's largest set of such pairs or, if it has none, the `stored` ones."""
    scored = audit.final.utility.scored_pairs().values()
    of_rows = [one for one in scored if not one.compares_templates and _thresholds_of(one)]
    if of_rows:
        return _thresholds_of(max(of_rows, key=lambda one: one.impostor_pairs))
    of_templates = [_thresholds_of(one) for one in scored if one.compares_templates]
    kept = None if stored in of_templates else stored  # an earlier release stored those of templates too
    if of_templates and not kept:
        warn(
            "The audit's thresholds are for templates pooled from several photos, so the funnel stores none. To get "
            "thresholds for two photos, audit rows with identities or a list of pairs."
        )
    return kept


def _is_about(audit: Audit, funnel: FunnelBase) -> bool:
    return audit.funnel is not None and audit.funnel.fingerprint == funnel.fingerprint()


def audit_of(funnel: FunnelBase, path: Path) -> Audit:
    """The audit at `path`, provided that it measured this very funnel."""
    audit = read_audit(path)
    if not _is_about(audit, funnel):
        raise DvpfError(f"{path} is not an audit of this funnel. Run `dvpf audit --funnel` on it first.")
    return audit


def _refresh_card(run: Path, funnel: FunnelBase, audit: Audit) -> None:
    if (run / CARD).exists() and not is_our_card((run / CARD).read_text(encoding="utf-8", errors="replace")):
        warn(f"{run / CARD} was not written by dvpf, so it is left as it is. Delete it to get a model card there.")
        return
    with atomic_path(run / CARD) as staged:
        staged.write_text(model_card(funnel, metrics=audit), encoding="utf-8")


def attach_audit(run: Path, audit: Audit) -> None:
    funnel = load_funnel(run)
    if not _is_about(audit, funnel):
        raise DvpfError(f"The funnel was changed after it was loaded from {run}. Save it, and audit that folder.")
    write_json(run / ATTACHED_AUDIT, audit.to_json())
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    funnel.config.thresholds = audited_thresholds(audit, config.get("thresholds"))
    write_json(run / "config.json", {**config, "thresholds": funnel.config.thresholds})
    _refresh_card(run, funnel, audit)
