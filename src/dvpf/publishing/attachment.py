"""Keep an audit's result, and the thresholds it found, with the funnel that it measured."""

import json
from contextlib import ExitStack
from pathlib import Path

from dvpf.audit.rates import VerificationRates
from dvpf.audit.results import Audit
from dvpf.data.atomic import FILE_MODE, atomic_path, json_text
from dvpf.data.outputs import locked_folder
from dvpf.errors import DvpfError, warn
from dvpf.inference.loading import load_funnel
from dvpf.migrations import has_unguarded_code, thresholds_of_rows
from dvpf.models.parts import ATTACHED_AUDIT, ENCODER
from dvpf.models.release import FunnelBase
from dvpf.report.cards import is_our_card, model_card
from dvpf.training.run_folder import CARD, CONFIG

_UNFINISHED = "attaching"  # a file that lies in the run's folder while an attachment moves into place


def _thresholds_of(scored: VerificationRates) -> dict[str, float]:
    return {fmr: point.threshold for fmr, point in scored.at_fmr.items() if point.threshold is not None}


def _thresholds_to_keep(audit: Audit, stored: dict[str, float] | None) -> dict[str, float] | None:
    """Return thresholds for two single rows: from the audit's largest set of such pairs, or else those `stored`."""
    scored = audit.final.utility.scored_pairs().values()
    of_rows = [one for one in scored if not one.compares_templates and _thresholds_of(one)]
    if of_rows:
        largest = _thresholds_of(max(of_rows, key=lambda one: one.impostor_pairs))
        # A gallery holds both enrolled and later people, who score differently, so the stricter serves both.
        every = [_thresholds_of(one) for one in of_rows if audit.final.utility.enrolled_pairs]
        return {rate: max([value, *(one.get(rate, value) for one in every)]) for rate, value in largest.items()}
    of_templates = [_thresholds_of(one) for one in scored if one.compares_templates]
    kept = thresholds_of_rows(stored, of_templates)
    if of_templates and not kept:
        warn(
            "The audit's thresholds are for templates pooled from several photos, so the funnel stores none. To get "
            "thresholds for two photos, audit rows with identities or a list of pairs."
        )
    return kept


def _is_about(audit: Audit, funnel: FunnelBase) -> bool:
    return audit.funnel is not None and audit.funnel.fingerprint == funnel.fingerprint()


def audit_of(funnel: FunnelBase, path: Path) -> Audit:
    """Read the audit at `path`, provided that it measured this very funnel."""
    audit = Audit.read(path)
    if not _is_about(audit, funnel):
        raise DvpfError(f"{path} is not an audit of this funnel. Run `dvpf audit --funnel` on it first.")
    return audit


def take_results(funnel: FunnelBase, audit: Audit) -> None:
    """Put an audit of the funnel into its config. Only another gate replaces the outcome of an earlier one."""
    funnel.config.thresholds = _thresholds_to_keep(audit, funnel.audited_thresholds() or None)
    funnel.record("audit", {"gate": audit.gate.word if audit.gate else funnel.measured("audit").get("gate")})


def attached_audit(funnel: FunnelBase, run: Path | None) -> Audit | None:
    """Read the audit in the run's folder, unless the funnel's weights have changed since."""
    if run is None:
        return None
    if (run / _UNFINISHED).exists():
        raise DvpfError(f"The last `dvpf audit --attach` on {run} did not finish. Run it again.")
    audit = Audit.read(run / ATTACHED_AUDIT) if (run / ATTACHED_AUDIT).exists() else None
    return audit if audit is not None and _is_about(audit, funnel) else None


def check_gate(funnel: FunnelBase, is_failure_allowed: bool) -> None:
    """Refuse a funnel whose attached audit did not pass its gate."""
    gate = funnel.unpassed_gate()
    if gate is not None and not is_failure_allowed:
        raise DvpfError(
            f"The gate of this funnel's audit {'failed' if gate == 'failed' else 'was undecided'}, so it is neither "
            "exported nor pushed. Attach an audit that passes its gate, or pass --allow-failed-gate."
        )


def _attached_files(run: Path, funnel: FunnelBase, audit: Audit) -> dict[str, str]:
    config = json.loads((run / CONFIG).read_text(encoding="utf-8"))
    of_the_funnel = config["parts"][ENCODER] if "parts" in config else config.get("funnel", config)
    of_the_funnel |= {"thresholds": funnel.config.thresholds, "audit": funnel.config.audit}
    files = {
        ATTACHED_AUDIT: json_text(audit.to_json()),
        CARD: model_card(funnel, metrics=audit, has_old_code=has_unguarded_code(run), saved=config),
        CONFIG: json_text(config),
    }
    if (run / CARD).exists() and not is_our_card((run / CARD).read_text(encoding="utf-8", errors="replace")):
        warn(f"{run / CARD} was not written by dvpf, so it is left as it is. Delete it to get a model card there.")
        del files[CARD]
    return files


def attach_audit(run: Path, audit: Audit) -> None:
    """Store an audit in the run. Every file is written before any moves, and the config, with the thresholds, first."""
    with locked_folder(run):
        funnel = load_funnel(run)
        if not _is_about(audit, funnel):
            raise DvpfError(f"The funnel was changed after it was loaded from {run}. Save it, and audit that folder.")
        take_results(funnel, audit)
        with ExitStack() as moves:  # they are made in reverse order
            for name, text in _attached_files(run, funnel, audit).items():
                moves.enter_context(atomic_path(run / name)).write_text(text, encoding="utf-8")
            (run / _UNFINISHED).touch(FILE_MODE)
        (run / _UNFINISHED).unlink()
