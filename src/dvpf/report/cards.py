"""Model and data set cards, from the templates in hub_cards/."""

import re
import unicodedata
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import yaml
from jinja2 import Environment, StrictUndefined

from dvpf.audit.gate import gate_sentences
from dvpf.audit.measurements import Measurements
from dvpf.audit.results import Audit, summary_rows
from dvpf.inference.releasing import may_name_people, method_of
from dvpf.inference.threshold_notice import measure_notice
from dvpf.models.base import LOWEST_TRANSFORMERS
from dvpf.models.measured import CARD_SIGNATURE
from dvpf.models.release import FunnelBase

_MARKUP = re.compile(r"[\\`*\[\]<>&|#~$@!]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")


def as_text(value: object) -> str:
    """Make a user's text inert in Markdown: no markup, links, HTML or table cells."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))


def markdown_table(rows: list[list[Any]]) -> str:
    lines = ["| " + " | ".join(map(as_text, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _render(template: str, metadata: Mapping[str, object], **values: Any) -> str:
    templates = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    templates.filters.update(text=as_text, table=markdown_table)
    body = templates.from_string((files("dvpf.hub_cards") / template).read_text(encoding="utf-8")).render(**values)
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n\n{body}"


def module_name(funnel: FunnelBase) -> str:
    """Name a funnel as the paper does: data set, attribute, alpha, latent size, backbone, its loss and its data."""
    config = funnel.config
    origin = config.provenance or {}
    backbone = origin.get("backbone") or {}
    parts = [
        method_of(funnel) or "funnel",
        *(re.sub(r"/?(train)?\.\w+$", "", name) or "data" for name in origin.get("data", [])),
        *origin.get("sensitive", []),
        *(f"{weight}{origin[weight]:g}" for weight in ("alpha", "beta") if origin.get(weight) is not None),
        f"z{config.latent_dim}",
        backbone.get("architecture") or backbone.get("name"),
        backbone.get("loss"),
        backbone.get("training_set"),
    ]
    return "-".join(re.sub(r"[^\w.]+", "_", part).strip("_").lower() for part in parts if part)


def _dataset_id(name: str) -> str:
    """Reduce a name to ASCII, which is all that the Hub takes here."""
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"[^\w.-]+", "_", letters, flags=re.ASCII).strip("_.-") or "data"


def _model_index(name: str, metrics: Audit) -> list[object]:
    released = metrics.final
    data = metrics.data.names["test"]
    figures = [
        ("balanced_accuracy", f"Strongest attacker on {group.whose(attribute)} (lower is better)", found.strongest)
        for group in metrics.groups.values()
        for attribute, found in group.final.leakage.items()
    ]
    figures += [
        ("tmr", f"Strongest linker of {column}, TMR at FMR 1e-3 (lower is better)", found.strongest)
        for column, found in released.linkage.items()
    ]
    figures += [("utility", title, value) for title, value in released.utility.headlines().items()]
    result = {
        "task": {"type": "feature-extraction"},
        "dataset": {"name": data, "type": _dataset_id(data)},
        "metrics": [{"type": kind, "name": title, "value": round(value, 4)} for kind, title, value in figures],
    }
    return [{"name": name, "results": [result]}]


def _personal_classes(final: Measurements) -> list[str]:
    columns = {name: found.classes for name, found in final.leakage.items()}
    for table in (final.utility.group_errors(), final.utility.group_false_matches()):
        columns = {name: list(groups) for name, groups in table.items()} | columns
    columns |= {
        found.worst_subgroup.column: [*columns.get(found.worst_subgroup.column, []), found.worst_subgroup.name]
        for found in final.leakage.values()
        if found.worst_subgroup
    }
    return [label for name, classes in columns.items() if may_name_people(name, classes) for label in classes]


def _public_verdict(audit: Audit) -> list[dict[str, str]]:
    """Return the verdict without the names of classes that may be people."""
    personal = [label for one in (audit, audit.enrolled) if one for label in _personal_classes(one.final)]
    lines = []
    for line in audit.verdict:
        text = line.text
        for label in personal:
            text = text.replace(repr(label[:60]), "(name withheld)").replace(repr(label), "(name withheld)")
        lines.append({"title": f"Not hidden: {line.title}" if line.topic == "not_hidden" else line.title, "text": text})
    return lines


def _without_quoted_names(text: str) -> str:
    """Withhold quoted text. It is a class or a column, and a class may be a person's name."""
    return re.sub(r"""['"].*['"]""", "(names withheld)", text)


def _public_gate(audit: Audit | None) -> tuple[str, list[str]] | None:
    if audit is None or audit.gate is None:
        return None
    title, sentences = gate_sentences(audit.gate)
    return title, [_without_quoted_names(sentence) for sentence in sentences]


def _class_rows(classes: dict[str, int | dict[str, int]]) -> list[list[str]]:
    rows = []
    for column, counts in classes.items():
        if isinstance(counts, int):
            rows.append([column, f"{counts:,} classes, names withheld", ""])
        else:
            rows += [[column, label, f"{count:,}"] for label, count in sorted(counts.items())]
    return [["Attribute", "Class", "Labelled rows"], *rows] if rows else []


def is_our_card(text: str) -> bool:
    return CARD_SIGNATURE in text


def membership_sentence(funnel: FunnelBase) -> str:
    """Say what the weights tell of the training rows."""
    if not (found := funnel.measured("membership")):
        return (
            "A funnel's weights can tell whether a row trained it. That was not measured for these weights, which "
            "takes rows held out of their training."
        )
    return (
        f"An attacker who holds the weights and a row tells whether it trained the funnel with an AUC of "
        f"{found['auc']:.2f}, where 0.5 is chance, and finds {found['found_at_1_percent']:.0%} of the training rows at "
        f"1% false alarms. That was measured on {found['held_out_rows']:,} held-out rows."
    )


def _settings_table(funnel: FunnelBase) -> list[list[Any]]:
    config = funnel.config
    origin = config.provenance or {}
    backbone = origin.get("backbone") or {}
    facts = {
        "Model": method_of(funnel),
        "Replaced by the author's own": ", ".join(origin.get("replaced", [])),
        "Recipe": origin.get("recipe"),
        "Trained on": ", ".join(origin.get("data", [])),
        "Unlabelled rows": ", ".join(origin.get("unlabelled", [])),
        "Trained to hide": ", ".join(origin.get("sensitive", [])),
        "Trained to keep": origin.get("utility"),
        "Alpha": origin.get("alpha"),
        "Beta": origin.get("beta"),
        "Latent size": config.latent_dim,
        "Blinded blocks": config.blocks or None,
        "Releases": "the mean" if config.release == "mean" else "a sample",
        "Backbone": backbone.get("name") or "not recorded",
        "Backbone's loss": backbone.get("loss"),
        "Backbone's training set": backbone.get("training_set"),
        "Fingerprint": funnel.fingerprint(),
    }
    return [["Setting", "Value"], *([key, value] for key, value in facts.items() if value not in (None, ""))]


def _own_networks(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Return the classes of the author's own parts, without which the model cannot be built."""
    records = {name: part.get("network") or part for name, part in parts.items() if not part.get("is_stateless")}
    return {name: re.sub(r"\W", "_", record["own"]) for name, record in records.items() if "own" in record}


def model_card(
    funnel: FunnelBase,
    repo_id: str = "path/to/this/folder",
    metrics: Audit | None = None,
    has_old_code: bool = False,
    saved: Mapping[str, Any] | None = None,
) -> str:
    """Render a card. `has_old_code` is for a folder whose Python files were saved without today's guards.

    `saved` is the config in that folder, which may be of a model that holds the funnel.
    """
    saved = saved or {}
    config = funnel.config
    name = module_name(funnel)
    origin = config.provenance or {}
    metadata = {
        "license": origin.get("license") or "unknown",
        "library_name": "transformers",
        "tags": ["dvpf", "privacy"],
    }
    if metrics is not None:
        metadata["model-index"] = _model_index(name, metrics)
    return _render(
        "model_card.md",
        metadata,
        name=name,
        repo_id=repo_id,
        signature=CARD_SIGNATURE,
        has_old_code=has_old_code,
        membership=membership_sentence(funnel),
        thresholds=funnel.audited_thresholds(),
        has_failed_a_gate=funnel.unpassed_gate() is not None,
        lowest_transformers=LOWEST_TRANSFORMERS,
        origin=origin,
        class_rows=_class_rows((config.trained_on or {}).get("classes", {})),
        config=config,
        shape=funnel.input_shape,
        joined=saved if "trunk" in saved and "funnel" in saved else None,
        parts=saved.get("parts"),
        own_networks=_own_networks(saved.get("parts") or {"encoder": saved.get("funnel") or config.to_dict()}),
        measure_notice=measure_notice(funnel),
        facts=_settings_table(funnel),
        metrics=metrics,
        verdict=metrics and _public_verdict(metrics),
        gate=_public_gate(metrics),
        warnings=[_without_quoted_names(text) for text in (metrics.warnings if metrics else ())],
        summary=metrics and summary_rows(metrics),
    )


def dataset_card(record: dict[str, Any], title: str, credit: str, license_id: str) -> str:
    data_files = [{"split": split, "path": f"{split}.parquet"} for split in record["rows"]]
    metadata = {
        "pretty_name": title,
        "license": license_id,
        "tags": ["dvpf"],
        "configs": [{"config_name": "default", "data_files": data_files}],
    }
    return _render("dataset_card.md", metadata, record=record, title=title, credit=credit)
