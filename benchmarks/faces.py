"""The face tables of docs/benchmarks.md, for one face model. Finished runs and audits in OUTPUT_DIR are reused."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import dvpf
from dvpf.attacks.suite import ROW_HUNGRY
from dvpf.data.atomic import write_json
from dvpf.data.readers import read_table
from dvpf.models.release import FunnelBase
from dvpf.report.cards import markdown_table
from face_data import FaceAudit, costs

ATTRIBUTES = ("gender", "race", "age")


@dataclass(frozen=True)
class Job:
    name: str
    training: dict[str, Any] | None  # the arguments of `dvpf.train`; None for the raw rows
    attributes: tuple[str, ...] = ("gender",)
    attacker: str = "8,000 rows"


def _jobs(data: Path, runs: Path) -> Iterator[Job]:
    train = read_table(data / "fairface/train.parquet")
    half = train.select(np.arange(len(train)) < len(train) // 2)
    yield Job("raw", None, ATTRIBUTES)
    yield Job("default for gender", {"data": train, "sensitive": "gender"}, ATTRIBUTES)
    yield Job("default for race", {"data": train, "sensitive": "race"}, ATTRIBUTES)
    yield Job("blinded", {"data": train, "blind": True}, ATTRIBUTES)
    yield Job("default on half", {"data": half, "sensitive": "gender"}, attacker="other half")
    yield Job("blinded on half", {"data": half, "blind": True}, attacker="other half")
    private = {"init_from": runs / "default for gender", "epochs": 0, "epsilon": 8, "delta": 1e-5}
    yield Job("epsilon 8", {"data": train, "sensitive": "gender", **private})


@cache
def _audit(data: Path, attacker: str) -> FaceAudit:
    """With many rows, only the attackers that gain most from rows are run."""
    if attacker == "8,000 rows":
        return FaceAudit.of_fairface(data, list(ATTRIBUTES))
    train, *others = (read_table(data / f"fairface/{n}.parquet") for n in ("train", "validation", "attack", "test"))
    tables = [train.select(np.arange(len(train)) >= len(train) // 2), *others]
    return FaceAudit(tables, read_table(data / "lfw/test.parquet"), ["gender"], ROW_HUNGRY)


def measure(audit: FaceAudit, funnel: FunnelBase | None, attribute: str) -> dict[str, object]:
    found = audit(funnel, attribute)
    return {"width": found.width, **costs(found), "leakage": 100 * found.leakage[attribute].strongest}


def print_table(rows: list[dict[str, object]]) -> None:
    table = pd.DataFrame(rows).round(1).convert_dtypes().astype(object).fillna("")
    print(markdown_table([list(table.columns), *table.to_numpy().tolist()]))


def main(data: Path, output_dir: Path, only: list[str] | None = None) -> None:
    """`--only` runs the lines whose "funnel, attribute, attacker" starts with that text, and repeats."""
    runs = output_dir / "runs"
    rows = []
    for job in _jobs(data, runs):
        for attribute in job.attributes:
            path = output_dir / f"{job.name}, {attribute}, {job.attacker}.json"
            if path.name.startswith(tuple(only or [""])) and not path.exists():
                funnel = None
                if job.training is not None:
                    funnel = dvpf.train(output_dir=runs / job.name, resume=True, **job.training)
                found = measure(_audit(data, job.attacker), funnel, attribute)
                write_json(path, {"funnel": job.name, "attribute": attribute, "attacker": job.attacker, **found})
            if path.exists():
                rows.append(json.loads(path.read_text()))
    print_table(rows)


if __name__ == "__main__":
    typer.run(main)
