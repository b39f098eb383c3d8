"""python datasets_builders/build_fairface.py [--source DIR] [--embeddings PATH] [--races 7] [--output-dir DIR]"""

from typing import Any

import pandas as pd
from builder_flags import run

import dvpf


def describe(**options: Any) -> None:
    """Count FairFace by race and gender. An audit of a subgroup is only as sure as its cell is large."""
    for split, rows in dvpf.load_dataset("fairface", **options).items():
        race, gender = (rows.features[name].int2str(rows[name][:]) for name in ("race", "gender"))
        print(pd.crosstab(race, gender, rownames=[split], colnames=["gender"], margins=True), end="\n\n")


if __name__ == "__main__":
    run("fairface", describe, races=int)
