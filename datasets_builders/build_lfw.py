"""python datasets_builders/build_lfw.py [--source DIR] [--embeddings PATH] [--labels FILE] [--output-dir DIR]"""

from collections import Counter
from math import comb
from typing import Any

from builder_flags import run

import dvpf


def describe(**options: Any) -> None:
    """Count LFW's genuine pairs. A few people give most of them, so audits take ten photos of each at most."""
    for split, rows in dvpf.load_dataset("lfw", **options).items():
        pairs = [comb(photos, 2) for photos in Counter(rows["identity"][:]).values()]
        print(f"{split}: {len(rows):,} photos of {len(pairs):,} people, of whom {pairs.count(0):,} have only one")
        print(f"  {sum(pairs):,} genuine pairs, of which one person gives {max(pairs):,}")


if __name__ == "__main__":
    run("lfw", describe, labels=str)
