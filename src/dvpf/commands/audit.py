"""`dvpf audit`"""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.audit import soundness
from dvpf.audit.measure import Side
from dvpf.audit.mechanism import add_mechanism_figures, describe
from dvpf.audit.subject import Subject, assemble
from dvpf.commands.options import as_names, check_seed
from dvpf.data.atomic import atomic_files, check_output_folder
from dvpf.data.protocols import Protocol, read_protocol
from dvpf.data.readers import Data, as_sources, read_table
from dvpf.data.table import Table, common_stamp, concatenate
from dvpf.errors import DvpfError, warn
from dvpf.hub.attachment import attach_audit
from dvpf.loading import FunnelLike, load_funnel, run_folder_of
from dvpf.progress import status
from dvpf.releasing import as_input_of, release_array
from dvpf.report.verdict import METRICS, METRICS_FORMAT, gate, verdict
from dvpf.training import run_folder


def verification_inputs(sources: Data, column: str | None) -> tuple[Table | None, Protocol | None]:
    tables, protocols = [], []
    for source in as_sources(sources):
        if (protocol := read_protocol(source)) is None:
            tables.append(read_table(source, column=column))
        else:
            protocols.append(protocol)
    if len(protocols) > 1:
        raise DvpfError("Give one verification protocol at a time: LFW's pairs.txt or IJB-C's meta folder.")
    return concatenate(tables, ", ".join(t.name for t in tables)) if tables else None, next(iter(protocols), None)


def _training_history(folder: Path | None) -> dict[str, Any] | None:
    record = None if folder is None else run_folder.read_record(folder)
    return None if record is None else {key: record.get(key) for key in ("history", "candidates", "chosen")}


def _measure(
    subject: Subject, funnel: Any, is_released: bool, seed: int, is_thorough: bool
) -> tuple[dict[str, Any], list[Side]]:
    given = Side("released" if is_released else "raw", subject, subject.load())
    folder = None if funnel is None else run_folder_of(funnel)
    training_rows = None if folder is None else run_folder.read_training_rows(folder)
    seen = None if training_rows is None else soundness.seen_in_training(given.arrays, training_rows)
    if (
        seen
        and "verification" in seen
        and subject.parts["second" if "second" in seen else "test"].table is subject.parts["verification"].table
    ):
        del seen["verification"]  # the same rows need only one warning
    duplicates = soundness.near_duplicates(given.views)
    warnings = soundness.warnings_for(subject, seen, duplicates)
    if funnel is not None and seen is None:
        warnings.append(
            "This copy of the funnel has no record of its training rows. Check that the audit rows are not among them."
        )
    for message in warnings:
        warn(message)
    metrics: dict[str, Any] = {
        "format_version": METRICS_FORMAT,
        "funnel": None if funnel is None else describe(funnel),
        "data": {
            "names": {name: Path(part.table.name).name for name, part in subject.parts.items()},
            "rows": {name: len(part.rows) for name, part in subject.parts.items()},
            "split": subject.split,
            "seen_in_training": seen,
            **duplicates,
        },
        "warnings": warnings,
        "shortcuts": soundness.shortcuts(subject),
        "raw": None,
        "released": None,
        "training": _training_history(folder),
    }
    metrics[given.name] = given.measure(is_thorough)
    if funnel is None:
        return metrics, [given]
    for name, found in metrics["raw"]["leakage"].items():
        if found["interval"][0] <= found["chance"]:
            warnings.append(f"Even the raw rows show no clear sign of {name}. Check that the labels fit the rows.")
            warn(warnings[-1])
    rng = np.random.default_rng(seed)  # these releases never leave the audit, so a known seed does no harm
    released = Side("released", subject, {part: release_array(funnel, x, rng) for part, x in given.arrays.items()})
    metrics["released"] = released.measure(is_thorough)
    with status("Inverting the funnel and repeating releases"):
        add_mechanism_figures(metrics["released"], funnel, given, released, rng, is_thorough)
    return metrics, [given, released]


def audit(
    data: Data = None,
    sensitive: str | Sequence[str] = (),
    *,
    funnel: FunnelLike | None = None,
    attack_data: Data = None,
    test_data: Data = None,
    verification: Data = None,
    second_data: Data = None,
    utility: str | None = None,
    labels: Data = None,
    test_labels: Data = None,
    column: str | None = None,
    identity: str | None = None,
    fail_above: float | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    quick: bool = False,
    attach: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure what fresh attackers read and what utility is left. Returns what goes into metrics.json.

    Give `data` to have it split, or `attack_data` and `test_data`. With a `funnel` these are its inputs, and both
    they and their releases are measured. With `fail_above`, see `["gate"]["passed"]` in the result.
    """
    sensitive, folder = as_names(sensitive), None if output_dir is None else Path(output_dir)
    check_seed(seed)
    if not sensitive:
        raise DvpfError("Name the column to attack with --sensitive.")
    if (data is None) == (attack_data is None) or (attack_data is None) != (test_data is None):
        raise DvpfError("Give either --data, or both --attack-data and --test-data.")
    if test_labels is not None and test_data is None:
        raise DvpfError("--test-labels goes with --test-data. With --data, give all the labels as --labels.")
    if fail_above is not None and not 0 <= fail_above < 1:
        raise DvpfError(f"--fail-above is a share, such as 0.10 for 10 points above chance, not {fail_above}.")
    if folder is not None:
        check_output_folder(folder, METRICS, overwrite)
    model = None if funnel is None else load_funnel(funnel)
    home = None if model is None else run_folder_of(model)
    if attach and home is None:
        raise DvpfError("--attach stores the result with a funnel. Give its local folder as --funnel.")

    sources = [(data, labels)] if data is not None else [(attack_data, labels), (test_data, test_labels)]
    tables = [read_table(source, column=column, labels=own, label_name=sensitive[0]) for source, own in sources]
    pairs, protocol = verification_inputs(verification, column)
    second = None if second_data is None else read_table(second_data, column=column)
    everything = [*tables, *(table for table in (pairs, second) if table is not None)]
    stamp = common_stamp(everything)
    if model is not None:
        tables = [as_input_of(model, table) for table in tables]
        pairs, second = (None if table is None else as_input_of(model, table) for table in (pairs, second))
        kept = (model.config.provenance or {}).get("utility")
        utility = utility or (
            kept if kept and kept not in sensitive and all(table.find(kept) for table in tables) else None
        )
    subject = assemble(tables, sensitive, utility, identity, pairs, protocol, second, seed)
    if len({"funnel" in table.stamp for table in everything}) > 1:
        subject = replace(
            subject,
            notes=[
                *subject.notes,
                "Only some of these files say which funnel released them. Check that one funnel made all.",
            ],
        )

    metrics, sides = _measure(subject, model, model is None and "funnel" in stamp, seed, not quick)
    metrics["gate"] = None if fail_above is None else gate(metrics, fail_above)
    metrics["verdict"] = verdict(metrics)
    if folder is not None:
        from dvpf.report.page import render_report  # matplotlib is slow to import

        with status("Drawing the report"):
            page = render_report(metrics, [] if quick else sides)
        with atomic_files(folder, last=METRICS) as staged:
            (staged / "report.html").write_text(page, encoding="utf-8")
            (staged / METRICS).write_text(json.dumps(metrics, indent=2, allow_nan=False), encoding="utf-8")
    if attach and home is not None:
        attach_audit(home, metrics)
    return metrics
