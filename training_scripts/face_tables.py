"""The Deep Privacy Funnel's Tables 1 and 2 and Figures 10 and 11, over any backbones and data sets."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, run

import dvpf
from dvpf.data.atomic import read_json
from dvpf.report.sweep_results import write_comparison

ALPHAS = {"dispf": [0.1, 1, 10], "genpf": [0.1, 0.5, 1, 10]}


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
    sweeps = {}
    for names in sources(train, test, backbone=backbone, dataset=dataset):
        folder = output_dir.joinpath(*names.values())
        for grid in grids:
            dvpf.sweep(
                at_most(filled(train, names), rows),
                sensitive or ["gender", "race"],
                latent_dim=latent_dim,
                recipe=recipe,
                epochs=epochs,
                attack_data=at_most(filled(attack, names), audit_rows) if attack else None,
                test_data=at_most(filled(test, names), audit_rows),
                verification=[filled(path, names) for path in verification],
                quick=quick,
                output_dir=folder,
                **grid,
            )
        sweeps[", ".join(names.values())] = read_json(folder / "sweep.json", 1)
    if backbone or dataset:
        write_comparison(output_dir, sweeps)
    print((output_dir / "tables.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    run(main)
