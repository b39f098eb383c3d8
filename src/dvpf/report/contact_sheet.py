"""A picture of generated rows."""

from pathlib import Path

import numpy as np

from dvpf.report.figures import panels, plot_style, save, short


def contact_sheet(path: Path, rows: dict[str, np.ndarray]) -> None:
    """One labelled strip per entry: images side by side, or vectors as a heat map."""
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
