"""report.html: one file, with no scripts and nothing to fetch. Its templates escape whatever they are given."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dvpf.audit.results import METRICS, Audit
from dvpf.audit.section import Section
from dvpf.audit.sections import SECTIONS
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.atomic import atomic_files
from dvpf.inference.threshold_notice import score_name
from dvpf.progress import status
from dvpf.report.figures import data_uri, plot_style
from dvpf.report.first_page import first_page, in_full, without_middle
from dvpf.report.plots import SECTION_PLOTS, maps, training_curves

TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("dvpf.report"), PackageLoader("dvpf.report", "sections")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _plots(audit: Audit, section: Section[Any]) -> dict[str, str]:
    figures = SECTION_PLOTS[section.name](section.results_in(audit)) if section.name in SECTION_PLOTS else {}
    return {key: data_uri(figure) for key, figure in figures.items()}


def _render_section(audit: Audit, plots: dict[str, dict[str, str]], section: Section[Any], **further: object) -> Markup:
    """Render a template. It gets its own results as `sides` and `final`, and renders the sections `inside` it."""
    found = section.results_in(audit)
    text = TEMPLATES.get_template(f"{section.name}.html.jinja").render(
        audit=audit,
        sides=found.sides,
        final=found.final,
        plots=plots[section.name],
        inside=[other for other in SECTIONS if other.inside == section.name],
        render=partial(_render_section, audit, plots),
        **further,
    )
    return Markup(f"{text}\n")


def render_report(audit: Audit, vectors: AuditedVectors | None = None) -> str:
    """Render the page. With the `vectors` that were audited, it also shows their t-SNE."""
    final = audit.final
    has_colours = final.leakage or final.utility.task or final.utility.verification
    history = audit.training and audit.training.history
    with plot_style():
        return TEMPLATES.get_template("report.html.jinja").render(
            audit=audit,
            final=final,
            subject=", ".join(final.attacked),
            first_page=first_page(audit),
            in_full=in_full(audit),
            sections=[section for section in SECTIONS if section.inside is None],
            render=partial(_render_section, audit, {section.name: _plots(audit, section) for section in SECTIONS}),
            maps=data_uri(maps(vectors)) if vectors and has_colours else None,
            training=data_uri(training_curves(history)) if history else None,
        )


def write_report(folder: Path, audit: Audit, vectors: AuditedVectors | None = None) -> None:
    with status("Drawing the report"):
        page = render_report(audit, vectors)
    with atomic_files(folder, last=METRICS) as staged:
        (staged / "report.html").write_text(page, encoding="utf-8")
        (staged / METRICS).write_text(json.dumps(audit.to_json(), indent=2, allow_nan=False), encoding="utf-8")


def _percent(share: float | None, digits: int = 1) -> str:
    return "n/a" if share is None else f"{100 * share:.{digits}f}%"


def _number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


TEMPLATES.filters.update(percent=_percent, number=_number, without_middle=without_middle, score_name=score_name)
