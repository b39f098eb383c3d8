"""python datasets_builders/build_colored_mnist.py [--colors biased] [--correlation 0.5] [--output-dir DIR]"""

from math import log
from typing import Any

from builder_flags import run
from sklearn.metrics import mutual_info_score

import dvpf


def describe(**options: Any) -> None:
    """Measure how much the digit tells of the colour. A funnel that keeps the whole digit leaks at least that."""
    rows = dvpf.load_dataset("colored-mnist", **options)["train"]
    digits, colors = rows["digit"][:], rows["color"][:]
    for code, name in enumerate(rows.features["color"].names):
        print(f"{name}: {colors.count(code) / len(rows):.1%}")
    entropy, shared = (mutual_info_score(colors, other) / log(2) for other in (colors, digits))
    print(f"The colour holds {entropy:.2f} bits, of which the digit tells {shared:.2f}.")


if __name__ == "__main__":
    run("colored-mnist", describe, colors=str, correlation=float)
