"""python datasets_builders/build_morph.py --source DIR [--embeddings PATH] [--races 5] [--output-dir DIR]"""

from collections import Counter
from typing import Any

from builder_flags import run

import dvpf


def describe(**options: Any) -> None:
    """Show what a constant guess scores on MORPH, whose uneven classes are why audits use balanced accuracy."""
    for split, rows in dvpf.load_dataset("morph", **options).items():
        print(f"{split}: {len(rows):,} photos of {len(rows.unique('identity')):,} people")
        for name in ("gender", "race"):
            classes = rows.features[name]
            [(code, count)] = Counter(code for code in rows[name][:] if code is not None).most_common(1)
            print(f"  always {classes.int2str(code)}: {count / len(rows):.1%}, balanced {1 / classes.num_classes:.1%}")


if __name__ == "__main__":
    run("morph", describe, races=int)
