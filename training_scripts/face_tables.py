"""The Deep Privacy Funnel's Tables 1 and 2 and Figures 10 to 15, over any backbones and data sets."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer
from face_figures import Source, write_figures
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, run

import dvpf
from dvpf.audit.data import assemble
from dvpf.audit.runner import run_audit
from dvpf.audit.vectors import AuditedVectors, Scope
from dvpf.commands.audit_inputs import verification_inputs
from dvpf.commands.sweep import sweep_record
from dvpf.data.atomic import read_json, write_json
from dvpf.migrations import SWEEP_FORMAT, upgrade_sweep
from dvpf.report.sweep_results import Cell, Sweep, write_comparison

ALPHAS = {"dispf": [0.1, 1, 10], "genpf": [0.1, 0.5, 1, 10]}
_TRAINING_ROWS = 12_000  # an audit learns from two thirds of them


def filled(path: str, names: dict[str, str]) -> str:
    for key, name in names.items():
        path = path.replace(f"{{{key}}}", name)
    return path


def sources(train: str, test: str, **choices: list[str] | None) -> list[dict[str, str]]:
    """Every combination of the backbones and data sets. Each must stand for files of its own."""
    for key, names in choices.items():
        if any(bool(names) != (f"{{{key}}}" in path) for path in (train, test)):
            raise dvpf.DvpfError(f"Give --{key} and put {{{key}}} in both TRAIN and TEST, or do neither.")
    given = {key: names for key, names in choices.items() if names}
    return [dict(zip(given, names, strict=True)) for names in product(*given.values())]


def training_columns(path: Path, train: str, rows: int, attributes: list[str]) -> dict[str, Cell]:
    """Table 1's figures for the training file: attackers learn from some of its people, and are scored on others."""
    record = read_json(path, 1) if path.exists() else {}
    found: dict[str, Cell] = record["attributes"] if record.get("rows") == rows else {}
    for attribute in attributes:
        if attribute not in found:
            scope = Scope(frozenset({"leakage", "information"}))
            vectors = AuditedVectors(assemble([at_most(train, rows)], attributes), scope)
            found[attribute] = sweep_record(run_audit(vectors, None, [attribute])[0].final, attribute)
            write_json(path, {"format_version": 1, "rows": rows, "attributes": found})
    return found


def main(
    train: str,
    test: str,
    output_dir: Path,
    verification: Annotated[list[str], typer.Option(help="Rows with identities, and perhaps a protocol.")],
    backbone: Annotated[list[str] | None, typer.Option(help="Replaces {backbone} in the paths. Repeatable.")] = None,
    dataset: Annotated[list[str] | None, typer.Option(help="Replaces {dataset} in the paths. Repeatable.")] = None,
    sensitive: Annotated[list[str] | None, typer.Option(help="Gender and race otherwise.")] = None,
    latent_dim: Annotated[list[int] | None, typer.Option(help="The paper has 512, 256 and 128.")] = None,
    attack: Annotated[str | None, typer.Option(help="Rows that attackers learn from; part of TEST otherwise.")] = None,
    recipe: Recipe = "paper",
    rows: Rows = None,
    audit_rows: AuditRows = None,
    epochs: Epochs = None,
    quick: Quick = False,
) -> None:
    # The default recipe's funnel has no alpha: its width sets the trade-off.
    grids: list[dict[str, Any]] = [{"model": model, "alpha": alphas} for model, alphas in ALPHAS.items()]
    grids = [{}] if recipe == "default" else grids
    attributes = sensitive or ["gender", "race"]
    training_rows = min(most for most in (_TRAINING_ROWS, rows, audit_rows) if most)
    finished = []
    for names in sources(train, test, backbone=backbone, dataset=dataset):
        folder = output_dir.joinpath(*names.values())
        test_rows = at_most(filled(test, names), audit_rows)
        verified = [filled(path, names) for path in verification]
        for grid in grids:
            dvpf.sweep(
                at_most(filled(train, names), rows),
                attributes,
                latent_dim=latent_dim,
                recipe=recipe,
                epochs=epochs,
                attack_data=at_most(filled(attack, names), audit_rows) if attack else None,
                test_data=test_rows,
                verification=verified,
                quick=quick,
                output_dir=folder,
                **grid,
            )
        record = upgrade_sweep(read_json(folder / "sweep.json", SWEEP_FORMAT))
        training = training_columns(folder / "training_rows.json", filled(train, names), training_rows, attributes)
        sweep = Sweep(list(record["cells"].values()), record["raw"], training)
        pairs, _ = verification_inputs(verified, None)
        finished.append(Source(", ".join(names.values()), folder, sweep, test_rows, pairs))
    write_comparison(output_dir, {source.name: source.sweep for source in finished})
    write_figures(output_dir, finished, attributes)
    print((output_dir / "tables.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    run(main)
