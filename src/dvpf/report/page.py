"""report.html: one file, with no scripts and nothing to fetch."""

import importlib
import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from markupsafe import Markup

from dvpf.audit.catalogue import SECTIONS
from dvpf.audit.representation import Representation
from dvpf.audit.results import METRICS, Audit
from dvpf.audit.section import Section
from dvpf.data.atomic import atomic_files
from dvpf.progress import status
from dvpf.report.figures import data_uri, plot_style
from dvpf.report.first_page import first_page, in_full
from dvpf.report.maps import maps
from dvpf.report.templating import TEMPLATES
from dvpf.report.training_curves import training_curves


def _plots(audit: Audit, section: Section[Any]) -> dict[str, str]:
    module = f"dvpf.report.sections.{section.name}"
    figures = importlib.import_module(module).plots(audit.by(section)) if find_spec(module) else {}
    return {key: data_uri(figure) for key, figure in figures.items()}


def _render_section(audit: Audit, plots: dict[str, dict[str, str]], section: Section[Any], **further: object) -> Markup:
    """A template gets its own results as `sides` and `final`, and renders the sections `inside` it where it likes."""
    found = audit.by(section)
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


def render_report(audit: Audit, arrays: list[Representation]) -> str:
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
            maps=data_uri(maps(arrays)) if arrays and has_colours else None,
            training=data_uri(training_curves(history)) if history else None,
        )


def write_report(folder: Path, audit: Audit, arrays: list[Representation]) -> None:
    with status("Drawing the report"):
        page = render_report(audit, arrays)
    with atomic_files(folder, last=METRICS) as staged:
        (staged / "report.html").write_text(page, encoding="utf-8")
        (staged / METRICS).write_text(json.dumps(audit.to_json(), indent=2, allow_nan=False), encoding="utf-8")
