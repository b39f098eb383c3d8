"""python datasets_builders/build_celeba.py [--source DIR] [--embeddings PATH] [--output-dir DIR]"""

from typing import Any

from builder_flags import run
from datasets import ClassLabel

import dvpf


def describe(**options: Any) -> None:
    """List the attributes of CelebA that go most with Male. A funnel that keeps one of them cannot hide all of Male."""
    rows = next(iter(dvpf.load_dataset("celeba", **options).values()))
    attributes = [name for name, feature in rows.features.items() if isinstance(feature, ClassLabel)]
    correlations = rows.select_columns(attributes).to_pandas().corr()["Male"].drop("Male").dropna()
    for name, correlation in correlations.sort_values(key=abs, ascending=False).head(10).items():
        print(f"{name}: {correlation:+.2f}")


if __name__ == "__main__":
    run("celeba", describe)
