"""The Deep Privacy Funnel's Tables 1 and 2 and Figures 10 to 15, over any backbones and data sets."""

import json
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from face_figures import Source, as_frame, write_figures
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, parquet_rows, run

import dvpf

ALPHAS = {"dispf": [0.1, 1, 10], "genpf": [0.1, 0.5, 1, 10]}
TRAINING_ROWS = 12_000  # an audit learns from two thirds of them
MAP_ROWS = 1200
# title: (figure, format)
TABLE_1 = {
    "H(S)": ("entropy", ".3f"),
    "I(X;S)": ("information", ".3f"),
    "SVC": ("svc", ".1%"),
    "Strongest": ("strongest", ".1%"),
}
TABLE_2 = "## Table 2: after it\n"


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


def attack_training_rows(path: Path, train: str, rows: int, attributes: list[str]) -> dict[str, Any]:
    """Table 1's figures for the training file: attackers learn from some of its people, and are scored on others."""
    stored = json.loads(path.read_text()) if path.exists() else {}
    found = stored["attributes"] if stored.get("rows") == rows else {}
    if found.keys() >= set(attributes):
        return found
    for attribute, leak in dvpf.audit(at_most(train, rows), attributes, quick=True)["raw"]["leakage"].items():
        bits = leak["information"]
        found[attribute] = {
            "entropy": bits["entropy"]["value"],
            "information": max(bits[name]["value"] for name in ("classifier_bound", "mine_mlp", "mine_cnn")),
            "svc": leak["attackers"].get("svc", {}).get("balanced_accuracy"),
            "strongest": leak["strongest"],
        }
    staged = path.with_suffix(".partial")  # so that an interruption leaves no half of a file
    staged.write_text(json.dumps({"format_version": 1, "rows": rows, "attributes": found}, indent=2))
    staged.replace(path)
    return found


def table_1_row(name: str, training: dict[str, Any], test: dict[str, Any]) -> dict[str, str]:
    row = {"Attribute": name}
    for title, (key, form) in TABLE_1.items():
        for side, figures in (("training", training), ("test", test)):
            row[f"{title}, {side}"] = "n/a" if figures.get(key) is None else format(figures[key], form)
    return row | {"Chance": f"{test['chance']:.1%}"}


def joined_tables(sources: list[Source], training: list[dict[str, Any]]) -> str:
    """Table 1 gains the training files' columns, and Table 2 is each sweep's own under its source's name."""
    rows, after = [], ""
    for source, trained in zip(sources, training, strict=True):
        prefix = f"{source.name}: " if source.name else ""
        raw = json.loads((source.folder / "sweep.json").read_text())["raw"]
        rows += [table_1_row(prefix + name, trained.get(name, {}), test) for name, test in raw.items()]
        before, _, own = (source.folder / "tables.md").read_text(encoding="utf-8").partition(TABLE_2)
        after += own.replace("### ", f"### {prefix}")
    header, *lines = [f"| {' | '.join(cells)} |\n" for cells in (rows[0], *(row.values() for row in rows))]
    opening = before[: before.index("| Attribute")]
    return "".join([opening, header, "|---" * len(rows[0]), "|\n", *lines, "\n", TABLE_2, after])


def people_in(paths: list[str]) -> pd.DataFrame | None:
    """The verification rows that have identities. A path may also be a protocol, such as LFW's pairs.txt."""
    frames = [as_frame(parquet_rows(path)) for path in paths if path.endswith(".parquet")]
    named = [rows for rows in frames if "identity" in rows]
    return pd.concat(named) if named else None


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
    training_rows = min(most for most in (TRAINING_ROWS, rows, audit_rows) if most)
    finished, training = [], []
    for names in sources(train, test, backbone=backbone, dataset=dataset):
        folder = output_dir.joinpath(*names.values())
        train_file, test_file = filled(train, names), filled(test, names)
        verified = [filled(path, names) for path in verification]
        parquet_rows(train_file, 1)  # these three refuse a file that cannot be used, before the long part
        people = people_in(verified)
        mapped = as_frame(parquet_rows(test_file, min(MAP_ROWS, audit_rows or MAP_ROWS)))
        for grid in grids:  # each call returns all the runs in the folder so far
            runs = dvpf.sweep(
                at_most(train_file, rows),
                attributes,
                latent_dim=latent_dim,
                recipe=recipe,
                epochs=epochs,
                attack_data=at_most(filled(attack, names), audit_rows) if attack else None,
                test_data=at_most(test_file, audit_rows),
                verification=verified,
                quick=quick,
                output_dir=folder,
                **grid,
            )
        training.append(attack_training_rows(folder / "training_rows.json", train_file, training_rows, attributes))
        drawn = pd.DataFrame(runs).query("seed == 0")
        finished.append(Source(", ".join(names.values()), folder, drawn, mapped, people))
    (output_dir / "tables.md").write_text(joined_tables(finished, training), encoding="utf-8")
    write_figures(output_dir, finished, attributes)
    print((output_dir / "tables.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    run(main)
