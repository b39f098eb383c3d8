"""report.html: one file, with no scripts and nothing to fetch."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dvpf.audit.gate import gate_sentences
from dvpf.audit.representation import Representation
from dvpf.audit.results import METRICS, Audit
from dvpf.audit.verdict import summary_rows
from dvpf.data.atomic import atomic_files
from dvpf.progress import status
from dvpf.report import audit_plots
from dvpf.report.figures import data_uri, plot_style

_INFORMATION_NAMES = {
    "entropy": "Entropy of the label",
    "classifier_bound": "Mutual information, classifier bound",
    "mine_mlp": "Mutual information, MINE with an MLP critic",
    "mine_cnn": "Mutual information, MINE with a CNN critic",
    "renyi_2": "Rényi information, order 2",
    "arimoto_2": "Arimoto information, order 2",
    "f_kl": "f-information: KL",
    "f_total_variation": "f-information: total variation",
    "f_chi_squared": "f-information: χ²",
    "f_hellinger": "f-information: squared Hellinger",
    "f_hockey_stick": "f-information: hockey-stick at √2",
}


def _plots(audit: Audit, arrays: list[Representation]) -> dict[Any, str]:
    sides, final = audit.sides, audit.final
    figures: dict[Any, Any] = {}
    with plot_style():
        for name, found in final.leakage.items():
            figures["attackers", name] = audit_plots.attackers(sides, name)
            if found.confusion:
                figures["confusion", name] = audit_plots.confusions(sides, name)
        for key in final.utility.scored_pairs():
            figures["roc", key] = audit_plots.roc(sides, key)
        if arrays and (final.leakage or final.utility.task or final.utility.verification):  # something to colour by
            figures["maps"] = audit_plots.maps(arrays)
        if audit.training and audit.training.history:
            figures["training"] = audit_plots.training(audit.training.history)
        return {key: data_uri(figure) for key, figure in figures.items()}


def render_report(audit: Audit, arrays: list[Representation]) -> str:
    environment = Environment(
        loader=PackageLoader("dvpf.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share, digits=1: "n/a" if share is None else f"{100 * share:.{digits}f}%"
    environment.filters["number"] = lambda value: (
        "n/a" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
    )
    return environment.get_template("report.html.jinja").render(
        m=audit,
        summary=summary_rows(audit),
        gate=gate_sentences(audit.gate) if audit.gate else None,
        sides=audit.sides,
        final=audit.final,
        plots=_plots(audit, arrays),
        information_names=_INFORMATION_NAMES,
    )


def write_report(folder: Path, audit: Audit, arrays: list[Representation]) -> None:
    with status("Drawing the report"):
        page = render_report(audit, arrays)
    with atomic_files(folder, last=METRICS) as staged:
        (staged / "report.html").write_text(page, encoding="utf-8")
        (staged / METRICS).write_text(json.dumps(audit.to_json(), indent=2, allow_nan=False), encoding="utf-8")
