"""report.html: one file, with no scripts and nothing to fetch."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dvpf.audit.measure import Side
from dvpf.report import audit_plots
from dvpf.report.figures import data_uri, plot_style
from dvpf.report.verdict import sides_of, stronger_attackers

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


def _plots(metrics: dict[str, Any], arrays: list[Side]) -> dict[Any, str]:
    sides = sides_of(metrics)
    final = list(sides.values())[-1]
    figures: dict[Any, Any] = {}
    with plot_style():
        for name, found in final["leakage"].items():
            figures["attackers", name] = audit_plots.attackers(sides, name)
            if "confusion" in found:
                figures["confusion", name] = audit_plots.confusions(sides, name)
        for key in final["utility"].keys() & {"verification", "protocol"}:
            figures["roc", key] = audit_plots.roc(sides, key)
        if arrays:
            figures["maps"] = audit_plots.maps(arrays)
        if metrics["training"] and metrics["training"]["history"]:
            figures["training"] = audit_plots.training(metrics["training"]["history"])
        return {key: data_uri(figure) for key, figure in figures.items()}


def render_report(metrics: dict[str, Any], arrays: list[Side]) -> str:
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
    sides = sides_of(metrics)
    return environment.get_template("report.html.jinja").render(
        m=metrics,
        sides=sides,
        final=list(sides.values())[-1],
        plots=_plots(metrics, arrays),
        information_names=_INFORMATION_NAMES,
        stronger_attackers=stronger_attackers,
    )
