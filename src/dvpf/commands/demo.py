"""`dvpf demo`"""

import os
from typing import Any

import numpy as np

from dvpf.commands.audit import audit
from dvpf.commands.train import train
from dvpf.data.atomic import remove
from dvpf.data.outputs import output_folder
from dvpf.data.splits import hold_out

_MARKER = "demo.txt"


def _in_every_color(grey: np.ndarray, digits: np.ndarray) -> dict[str, np.ndarray]:
    from dvpf.builders.data_sets import COLORS, paint  # `datasets` is slow to import

    drawing, color = np.divmod(np.arange(len(grey) * len(COLORS)), len(COLORS))
    pixels = paint(grey[drawing], color).reshape(len(drawing), -1)
    return {"embedding": pixels, "digit": digits[drawing], "color": np.array(COLORS)[color]}


def demo(output_dir: str | os.PathLike[str] = "runs/demo", *, seed: int = 0, overwrite: bool = False) -> dict[str, Any]:
    """Train a funnel that keeps the digit and hides its colour, and audit it on digits that it never saw.

    Args:
        output_dir: Where the run and its audit go.
        seed: The same seed gives the same result.
        overwrite: Replace an earlier output.

    Returns:
        The audit's metrics.

    Example:
        >>> dvpf.demo("runs/demo")["verdict"]
    """
    from sklearn.datasets import load_digits

    with output_folder(output_dir, _MARKER, overwrite) as folder:
        remove(folder / "funnel")
        (folder / _MARKER).write_text("Made by `dvpf demo`: funnel/ is the run, audit/report.html its audit.\n")
        digits = load_digits()
        grey = (digits.images / 16).astype(np.float32)
        labels = digits.target
        is_unseen = hold_out(np.arange(len(grey)), 0.35, seed, labels)
        is_test = hold_out(np.arange(len(grey)), 0.15, seed, labels)
        seen, known, test = (
            _in_every_color(grey[rows], labels[rows]) for rows in (~is_unseen, is_unseen & ~is_test, is_test)
        )
        funnel = train(seen, "color", utility="digit", epochs=60, seed=seed, output_dir=folder / "funnel")
        return audit(
            sensitive="color",
            funnel=funnel,
            attack_data=known,
            test_data=test,
            output_dir=folder / "audit",
            overwrite=True,
            seed=seed,
        )
