"""The look that every plot shares."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from dvpf.data.atomic import atomic_path

SIDE_COLOURS = {"raw": "#8a8f98", "released": "#1f6feb"}
_MOST_CLASSES_NAMED = 12
_STYLE: Any = {
    "text.parse_math": False,  # a class called $x$ is text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "savefig.dpi": 130,
}


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(columns: int, rows: int = 1, width: float = 4.4, height: float = 3.2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def log_x(axes: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")


def short(label: object) -> str:
    text = str(label)
    return text if len(text) <= 18 else text[:17] + "…"


def draw_confusion(axes: Any, counts: np.ndarray, classes: list[str]) -> None:
    """In per cent of each true class."""
    labels = [short(label) for label in classes]
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(labels) <= _MOST_CLASSES_NAMED:
        axes.set_xticks(range(len(labels)), labels, rotation=35, ha="right")
        axes.set_yticks(range(len(labels)), labels)
        for (true, guess), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else "black"
            axes.text(guess, true, f"{100 * share:.0f}", ha="center", va="center", color=colour)
    axes.set(xlabel="guess", ylabel="truth")


def data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as staged:
        figure.savefig(staged)
