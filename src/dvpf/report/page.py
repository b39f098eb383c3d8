"""report.html: one file, with no scripts and nothing to fetch."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from markupsafe import Markup

from dvpf.audit.results import Audit, summary_rows
from dvpf.audit.section import Section
from dvpf.audit.sections import SECTIONS
from dvpf.audit.stored import METRICS
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.atomic import atomic_files
from dvpf.inference.threshold_notice import score_name
from dvpf.report import plots
from dvpf.report.figures import plot_style
from dvpf.report.first_page import first_page
from dvpf.report.sheet_figures import plainly
from dvpf.report.templating import TEMPLATES
from dvpf.runtime import status


def _render_section(audit: Audit, section: Section[Any], **further: object) -> Markup:
    """Render a template. It gets its own results as `sides` and `final`, and renders the sections `inside` it."""
    found = section.results_in(audit)
    text = TEMPLATES.get_template(f"{section.name}.html.jinja").render(
        audit=audit,
        sides=found.sides,
        final=found.final,
        inside=[other for other in SECTIONS if other.inside == section.name],
        render=partial(_render_section, audit),
        plots=plots,
        score_name=score_name,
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
            subject=plainly(", ".join(final.attacked), audit) or "leakage not measured",
            first_page=first_page(audit),
            headlines=summary_rows(audit),
            sections=[section for section in SECTIONS if section.inside is None],
            render=partial(_render_section, audit),
            maps=plots.maps(vectors) if vectors and has_colours else None,
            training=plots.training_curves(history) if history else None,
        )


def write_report(folder: Path, audit: Audit, vectors: AuditedVectors | None = None) -> None:
    with status("Drawing the report"):
        page = render_report(audit, vectors)
    with atomic_files(folder, last=METRICS) as staged:
        (staged / "report.html").write_text(page, encoding="utf-8")
        (staged / METRICS).write_text(json.dumps(audit.to_json(), indent=2, allow_nan=False), encoding="utf-8")
