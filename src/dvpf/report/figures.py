"""The look that every plot and table shares, and the pictures that several commands draw."""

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


def percent(share: float | None, digits: int = 1) -> str:
    return "n/a" if share is None else f"{share:.{digits}%}"


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def short(label: object) -> str:
    text = str(label)
    return text if len(text) <= 18 else text[:17] + "…"


def draw_confusion(axes: Any, counts: np.ndarray, classes: list[str]) -> None:
    """Draw a confusion matrix, in per cent of each true class."""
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


def contact_sheet(path: Path, rows: dict[str, np.ndarray]) -> None:
    """Save one labelled strip for each entry: images side by side, or vectors as a heat map."""
    with plot_style():
        is_image = next(iter(rows.values())).ndim == 4
        figure, grid = panels(1, len(rows), width=9, height=0.56 if is_image else 1.0)
        limit = max(float(np.quantile(np.abs(x), 0.99)) for x in rows.values())
        for (axes,), (label, x) in zip(grid, rows.items(), strict=True):
            if is_image:
                axes.imshow(np.concatenate(list(x.transpose(0, 2, 3, 1)), 1))
            else:
                axes.imshow(x, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
            axes.set(xticks=[], yticks=[], anchor="W")
            axes.set_ylabel(short(label), rotation=0, ha="right", va="center")
        save(figure, path)
