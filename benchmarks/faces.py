"""The face tables of docs/benchmarks.md. Finished runs and audits in OUTPUT_DIR are reused."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import dvpf
from dvpf.data.atomic import write_json
from dvpf.data.readers import read_table
from dvpf.report.cards import markdown_table
from face_data import FaceAudit, costs

_LABELLED_ROWS = 3000


def main(data: Path, output_dir: Path, only: list[str] | None = None) -> None:
    """`--only` runs the rows whose name contains that text, and repeats."""
    train = read_table(data / "fairface/train.parquet")
    position = np.arange(len(train))
    few, rest = train.select(position < _LABELLED_ROWS), train.select(position >= _LABELLED_ROWS)
    holdings = {"none": [], "all": [train], "half": [train.select(position % 2 == 1)]}

    def jobs() -> Iterator[tuple[str, list[str], dict[str, Any] | None, str | None]]:
        """Name, attributes, training options, and what the larger attacker also holds."""
        for attribute in ("gender", "race"):
            yield f"{attribute}, raw", [attribute], None, "all"
            yield f"{attribute}, default", [attribute], {"data": train}, "all"
            yield f"{attribute}, linear", [attribute], {"data": train, "recipe": "linear"}, "all"
        yield "gender and race", ["gender", "race"], {"data": train}, None
        yield "3,000 labelled, the rest unlabelled", ["gender"], {"data": few, "unlabelled": rest}, "all"
        yield "LFW unlabelled", ["gender"], {"data": train, "unlabelled": data / "lfw/train.parquet"}, "all"
        for recipe in ("default", "linear"):
            yield f"3,000 rows, {recipe}", ["gender"], {"data": few, "recipe": recipe}, None
            yield f"half, {recipe}", ["gender"], {"data": train.select(position % 2 == 0), "recipe": recipe}, "half"
        for epsilon in (8, 1000):
            earlier = output_dir / "runs" / "gender, default"
            options = {"data": train, "init_from": earlier, "epochs": 0, "epsilon": epsilon, "delta": 1e-5}
            yield f"epsilon {epsilon}", ["gender"], options, None

    @cache
    def audit(attributes: tuple[str, ...], held: str) -> FaceAudit:
        return FaceAudit(data, list(attributes), more_rows=holdings[held], lfw_attack=held == "none")

    rows: list[dict[str, Any]] = []
    for name, attributes, options, held in jobs():
        path = output_dir / f"{name}.json"
        if any(text in name for text in only or [""]) and not path.exists():
            run = output_dir / "runs" / name
            funnel = (
                None if options is None else dvpf.train(sensitive=attributes, output_dir=run, resume=True, **options)
            )
            found = audit(tuple(attributes), "none")(funnel)
            larger = None if held is None else audit(tuple(attributes), held)(funnel)
            lines = []
            for attribute, leakage in found.leakage.items():
                line = {"name": name, "attribute": attribute, "width": found.width, **costs(found)}
                for title, one in (("8,000 rows", leakage), ("more rows", larger and larger.leakage[attribute])):
                    if one and one.strangers:
                        line |= {title: 100 * one.strongest, f"{title}, strangers": 100 * one.strangers.strongest}
                        line[f"{title}, attackers"] = {a: s.balanced_accuracy for a, s in one.attackers.items()}
                lines.append({**line, "inside LFW": leakage.second_data and 100 * leakage.second_data.strongest})
            write_json(path, lines)
        rows += json.loads(path.read_text()) if path.exists() else []
    table = pd.DataFrame(rows).filter(regex="^(?!.*attackers)").round(1).astype(object).fillna("")
    print(markdown_table([list(table.columns), *table.to_numpy().tolist()]))


if __name__ == "__main__":
    typer.run(main)
