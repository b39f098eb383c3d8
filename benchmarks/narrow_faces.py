"""The table of docs/benchmarks.md for a narrow face model with few rows.

DATA holds fairface.parquet with labels, and other_people.parquet and enrolled.parquet with identities.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import dvpf
from dvpf.data.readers import read_table
from dvpf.inference.loading import load_funnel
from dvpf.statistics.matching import all_pairs, comparison_for
from dvpf.training.hiding import HidesTooLittleError
from dvpf.training.run_folder import BEST_FOUND
from faces import print_table


def main(data: Path, output_dir: Path) -> None:
    """The rows are too few to keep an attacker's set apart, so the leakage is the one that training prints."""
    enrolled = read_table(data / "enrolled.parquet")
    people = pd.factorize(pd.read_parquet(data / "enrolled.parquet").identity)[0]

    def tmr(z: np.ndarray, blocks: int = 0) -> float:
        return 100 * all_pairs(z, people, compare=comparison_for(blocks)).tmr_at(1e-3)

    pairs = data / "other_people.parquet"
    jobs: dict[str, dict[str, Any]] = {
        "default": {},
        "default with pairs": {"verification": pairs},
        "blinded with pairs": {"verification": pairs, "blind": True},
    }
    rows: list[dict[str, object]] = [{"funnel": "raw", "TMR at 1e-3": tmr(enrolled.load())}]
    for job, options in jobs.items():
        run = output_dir / job
        try:
            funnel = dvpf.train(data / "fairface.parquet", "gender", output_dir=run, resume=True, **options)
        except HidesTooLittleError:
            run /= BEST_FOUND
            funnel = load_funnel(run)
        record = json.loads((run / "run.json").read_text())
        rows[0]["leakage"] = 100 * record["trade_off"]["raw"]["leakage"]["gender"]["strongest"]
        rows.append(
            {
                "funnel": job,
                "fails": run.name == BEST_FOUND,
                "width": funnel.config.latent_dim,
                "blocks": funnel.config.blocks,
                "TMR at 1e-3": tmr(np.asarray(dvpf.apply(funnel, enrolled)), funnel.config.blocks),
                "leakage": 100 * record["validation"]["leakage"]["gender"]["strongest"],
            }
        )
    print_table(rows)


if __name__ == "__main__":
    typer.run(main)
