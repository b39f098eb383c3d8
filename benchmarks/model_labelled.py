"""The table of docs/benchmarks.md for model-labelled audits: the same rows, audited without their labels and with.

DATA is a folder as for faces.py. PEOPLE holds labelled rows of another population, behind the same face model.
"""

from pathlib import Path

import pandas as pd
import typer

import dvpf
from faces import print_table

_ROWS = 6000


def main(data: Path, funnel: Path, people: Path, attributes: list[str]) -> None:
    rows = pd.read_parquet(people)
    rows = rows.sample(min(len(rows), _ROWS), random_state=0)
    unlabelled = rows.filter(["identity", "embedding"])
    guessed = dvpf.audit(unlabelled, attributes, funnel=funnel, reference=data / "fairface/train.parquet", quick=True)
    true = dvpf.audit(rows, attributes, funnel=funnel, quick=True)
    table: list[dict[str, object]] = []
    for attribute in attributes:
        name = f"{attribute} (model-labelled)"
        leakage = guessed["released"]["leakage"][name]
        shares = {
            "guesser": guessed["data"]["model_labelled"][name]["accuracy"],
            "against guesses": leakage["strongest"],
            **dict(zip(("from", "to"), leakage["interval"], strict=True)),
            "against true labels": true["released"]["leakage"][attribute]["strongest"],
        }
        table.append({"attribute": attribute} | {title: 100 * share for title, share in shares.items()})
    print_table(table)


if __name__ == "__main__":
    typer.run(main)
