"""The table of docs/benchmarks.md for one's own people: leakage and TMR against their number.

DATA is a folder as for faces.py. With utkface/{attack,test}.parquet in it, that population is measured too.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import dvpf
from dvpf.attacks.suite import QUICK, ROW_HUNGRY
from dvpf.audit.data import assemble
from dvpf.audit.enrolment import marked
from dvpf.audit.mechanisms import OwnFunnel
from dvpf.audit.runner import run_audit
from dvpf.audit.vectors import AuditedVectors, Scope
from dvpf.data.atomic import write_json
from dvpf.data.readers import read_table
from dvpf.data.table import fingerprints_of
from dvpf.statistics.matching import MatchScores
from dvpf_gallery.scores import pooled, scores
from faces import print_table

_SCOPE = Scope(frozenset({"leakage", "scenarios"}), (*QUICK, *ROW_HUNGRY))
_FUNNELS: dict[str, dict[str, Any]] = {"blinded": {"blind": True}, "default": {"sensitive": "gender"}}


@dataclass(frozen=True)
class Job:
    population: str
    funnel: str
    people: int
    photos: int = 1
    is_fitted: bool = True

    @property
    def name(self) -> str:
        fit = f"{self.people} people" if self.is_fitted else "public rows alone"
        return f"{self.population}, {self.funnel}, {self.photos} photos, {fit}"


def _jobs(data: Path) -> Iterator[Job]:
    series = [
        ("lfw", "blinded", 1, (250, 500, 1000, 2000)),
        ("lfw", "blinded", 4, (400,)),
        ("lfw", "default", 1, (2000,)),
    ]
    if (data / "utkface").is_dir():
        series += [("utkface", "blinded", 1, (2000,))]
    for population, funnel, photos, sizes in series:
        yield Job(population, funnel, sizes[-1], photos, is_fitted=False)
        yield from (Job(population, funnel, people, photos) for people in sizes)


def _rows(data: Path, job: Job) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the attacker's rows, and up to ten of each other person."""
    if job.population == "utkface":
        known, others = (pd.read_parquet(data / f"utkface/{name}.parquet") for name in ("attack", "test"))
        return known.assign(identity=-2 - known.index), others.assign(identity=others.index)
    known, others = (pd.read_parquet(data / f"lfw/{name}.parquet") for name in ("train", "test"))
    if job.photos > 1:  # few people have so many, so they are taken from both files
        everyone = pd.concat([known, others], ignore_index=True)
        has_enough = everyone.groupby("identity").identity.transform("size") >= job.photos
        known, others = everyone[~has_enough], everyone[has_enough]
    return known.groupby("identity").head(3), others.groupby("identity").head(10)


def measure(data: Path, job: Job, runs: Path) -> dict[str, object]:
    known, others = _rows(data, job)
    stored = others.groupby("identity").head(job.photos)
    chosen = stored.identity.drop_duplicates().sample(frac=1, random_state=0)[: job.people]
    enrolled = stored[stored.identity.isin(chosen)].sort_values("identity")
    funnel = dvpf.train(
        data / "fairface/train.parquet",
        enrolled=enrolled[["identity", "embedding"]] if job.is_fitted else None,
        output_dir=runs / (job.name if job.is_fitted else job.funnel),
        resume=True,
        **_FUNNELS[job.funnel],
    )
    found: dict[str, object] = {"rows": job.name, "width": funnel.config.latent_dim}

    def release(rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(funnel(rows).z)

    blocks, probes = funnel.config.blocks, others.drop(stored.index).query("identity in @chosen")
    if len(probes):
        templates = pooled(release(enrolled).reshape(job.people, job.photos, -1), blocks=blocks)
        is_genuine = probes.identity.to_numpy()[:, None] == np.unique(enrolled.identity)
        strangers = release(known.groupby("identity").head(1))
        genuine, impostor = (scores(z, templates, blocks=blocks) for z in (release(probes), strangers))
        found["TMR at 1e-3"] = 100 * MatchScores(genuine[is_genuine], impostor.ravel()).tmr_at(1e-3)

    tables = [read_table(rows[["identity", "embedding", "gender"]]) for rows in (known, stored)]
    fitted = fingerprints_of(read_table(enrolled))
    rows = replace(assemble(marked(tables, fitted, None, []), ["gender"]), enrolled_rows=len(fitted))
    audit, _ = run_audit(AuditedVectors(rows, _SCOPE), OwnFunnel(funnel), ["gender"])
    for group, findings in audit.groups.items():
        for side, measured in findings.sides.items():
            leakage = measured.leakage["gender"]
            found[f"{group}, {side}"] = 100 * (leakage.template or leakage).strongest
    return found


def main(data: Path, output_dir: Path, only: list[str] | None = None) -> None:
    """`--only` runs the lines that start with that text, and repeats."""
    rows = []
    for job in _jobs(data):
        path = output_dir / f"{job.name}.json"
        if job.name.startswith(tuple(only or [""])) and not path.exists():
            write_json(path, measure(data, job, output_dir / "runs"))
        if path.exists():
            rows.append(json.loads(path.read_text()))
    print_table(rows)


if __name__ == "__main__":
    typer.run(main)
