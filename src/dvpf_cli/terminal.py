"""What the commands print."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

_console = Console(markup=False, highlight=False, emoji=False)


def _printable(text: str) -> str:
    """Blank out control characters, so that a class name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"  # as in `dvpf.runtime`, which cannot be imported without torch


def show(message: str) -> None:
    if _is_main_rank():
        _console.print(_printable(message), soft_wrap=True)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if _is_main_rank():
        print(f"Warning: {message}", file=sys.stderr)


def show_table(rows: list[list[str]]) -> None:
    table = Table(box=None, header_style="bold")
    for number, title in enumerate(rows[0]):
        table.add_column(_printable(title), justify="right" if number else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(_printable, row))
    if _is_main_rank():
        _console.print(table)


def beside_chance(leak: dict[str, float]) -> str:
    return f"{leak['strongest']:.1%} (chance {leak['chance']:.1%})"


def show_audit(metrics: dict[str, Any], folder: Path) -> None:
    from dvpf.audit.gate import gate_sentences
    from dvpf.audit.results import Audit, summary_rows

    audit = Audit.model_validate(metrics)
    show_table(summary_rows(audit))
    for line in audit.verdict:
        show(f"Not hidden: {line.title} {line.text}" if line.topic == "not_hidden" else f"{line.title} {line.text}")
    if audit.gate is not None:
        title, sentences = gate_sentences(audit.gate)
        text = "\n  ".join(map(_printable, [title, *sentences]))
        print(text, file=sys.stdout if audit.gate.passed else sys.stderr)
    show(f"Report: {folder / 'report.html'}")


def show_run(folder: Path) -> None:
    from dvpf.training.run_folder import read_record
    from dvpf.training.scores import TradeOff

    record = read_record(folder.expanduser()) or {}
    if "method" in record:
        show(record["method"])
    for name, found in record.get("training_leakage", {}).items():
        show(
            f"On its own training rows, quick attackers read {name} at {found['strongest']:.1%} (raw "
            f"{found['raw']:.1%}, chance {found['chance']:.1%}). New rows and an audit's attackers give more."
        )
    if not record.get("validation") and not record.get("training_leakage"):
        show("No rows were held out and attacked, so nothing shows yet what this funnel hides.")
    if "trade_off" in record:
        trade_off = TradeOff.model_validate(record["trade_off"])
        show_table(trade_off.table())
        for sentence in trade_off.sentences():
            show(sentence)
    if validation := record.get("validation"):
        for name, found in validation["leakage"].items():
            show(f"Validation: the strongest attacker reads {name} at {beside_chance(found)}.")
        for found in validation.get("linkage", {}).values():
            show(f"Validation: unseen people link at a TMR of {found['strongest']:.2%} (FMR 1e-3).")
        show(f"Validation: {validation['utility_measure']} {validation['utility']:.1%}.")
    config = json.loads((folder.expanduser() / "config.json").read_text(encoding="utf-8"))
    if enrolled := config.get("enrolled"):
        show(
            f"Saved the funnel in {folder}. It tells who its {enrolled['people']:,} people are, so guard it as you "
            "guard their gallery."
        )
        show(
            "No leakage was measured on your people. Measure it with "
            f"`dvpf audit --funnel {folder} --data PEOPLE --reference LABELLED_ROWS`."
        )
        return
    if membership := config.get("membership"):
        show(f"The weights tell training rows from others with an AUC of {membership['auc']:.2f}. Keep them private.")
    show(f"Saved the funnel in {folder}. Measure it on new rows with `dvpf audit --funnel {folder}`.")
