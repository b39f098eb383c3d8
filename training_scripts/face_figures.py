"""The Deep Privacy Funnel's Figures 12 to 15, from finished sweeps. Each has a row for every source."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.labels import MISSING, read_classes, read_identities
from dvpf.data.splits import place_in_group, subsample
from dvpf.data.table import Table
from dvpf.inference.loading import load_funnel
from dvpf.inference.releasing import release_array
from dvpf.report.figures import draw_confusion, panels, plot_style, save, short
from dvpf.report.plots import embed, scatter
from dvpf.report.sweep_results import Cell, Sweep, grouped, weights_of

_MAP_ROWS = 1200
_PEOPLE = 16
_PHOTOS_EACH = 20


@dataclass(frozen=True)
class Source:
    """One backbone on one data set."""

    name: str
    folder: Path
    sweep: Sweep
    test: Table
    verification: Table | None

    def by_model(self, attribute: str) -> list[list[Cell]]:
        """Each model's runs at the narrowest width, in the order of alpha."""
        own = [cell for cell in self.sweep.cells if cell["attribute"] == attribute]
        width = min(cell["latent_dim"] for cell in own)
        models = grouped([cell for cell in own if cell["latent_dim"] == width], "model")
        return [sorted(cells, key=lambda cell: cell["alpha"] or 0) for cells in models.values()]

    def extremes(self, attribute: str) -> list[Cell]:
        """The first model at its lowest and its highest alpha."""
        cells = self.by_model(attribute)[0]
        return cells[:1] + cells[1:][-1:]

    def title(self, cell: Cell | None) -> str:
        run = "raw" if cell is None else f"{cell['model']} {weights_of(cell)}".strip()
        return f"{self.name}: {run}" if self.name else run

    def map_of(self, x: np.ndarray, cell: Cell | None) -> np.ndarray:
        if cell is None:
            return embed(x, 0)
        funnel = load_funnel(self.folder / "runs" / cell["run"])
        return embed(release_array(funnel, x, seed=0), funnel.config.blocks)


def _grid(shown: list[list[Any]]) -> tuple[Any, Any]:
    figure, grid = panels(max(map(len, shown)), len(shown), width=3.7, height=3.4)
    for row, cells in zip(grid, shown, strict=True):
        for axes in row[len(cells) :]:
            axes.set_visible(False)
    return figure, grid


def _by_attribute(path: Path, sources: list[Source], attribute: str) -> None:
    """Figures 12 and 13. Their captions name GenPF and the text DisPF, so both are drawn, at the highest alpha."""
    shown = [[None, *(cells[-1] for cells in source.by_model(attribute))] for source in sources]
    figure, grid = _grid(shown)
    for source, cells, row in zip(sources, shown, grid, strict=True):
        rows = subsample(len(source.test), _MAP_ROWS, 0)
        x = source.test.take(rows)
        labels = read_classes([source.test], attribute)
        for axes, cell in zip(row, cells, strict=False):
            marks = scatter(axes, source.map_of(x, cell), labels.codes[rows], source.title(cell), "tab10")
        names = [short(labels.classes[code]) for code in np.unique(labels.codes[rows])[: len(marks)]]
        axes.legend(marks, names, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
    save(figure, path)


def _confusions(path: Path, sources: list[Source], attribute: str) -> None:
    """Figure 14, for the strongest attacker. Sweeps of earlier releases recorded no confusions."""
    shown = [[cell for cell in source.extremes(attribute) if cell.get("confusion")] for source in sources]
    if not any(shown):
        return
    figure, grid = _grid(shown)
    for source, cells, row in zip(sources, shown, grid, strict=True):
        for axes, cell in zip(row, cells, strict=False):
            draw_confusion(axes, np.array(cell["confusion"]["counts"]), cell["confusion"]["classes"])
            axes.set_title(f"{source.title(cell)} (% of row)")
    save(figure, path)


def _photos_of_a_few(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Vectors and their people, for those with the most photos: most people have too few to form a cluster."""
    people = read_identities([table])
    assert people is not None  # the sweep has verified on this table
    chosen = np.argsort(-np.bincount(people[people != MISSING]), kind="stable")[:_PEOPLE]
    rows = np.flatnonzero(np.isin(people, chosen) & (place_in_group(people) < _PHOTOS_EACH))
    return table.take(rows), people[rows]


def _by_identity(path: Path, sources: list[Source], attribute: str) -> None:
    """Figure 15."""
    tables = [(source, source.verification) for source in sources if source.verification is not None]
    tables = [(source, table) for source, table in tables if table.find("identity")]
    if not tables:
        return
    shown = [[None, *source.extremes(attribute)] for source, _ in tables]
    figure, grid = _grid(shown)
    for (source, table), cells, row in zip(tables, shown, grid, strict=True):
        x, people = _photos_of_a_few(table)
        for axes, cell in zip(row, cells, strict=False):
            scatter(axes, source.map_of(x, cell), people, source.title(cell), "tab20")
    figure.suptitle(f"Each colour is one person. The funnels hide {short(attribute)}.")
    save(figure, path)


def write_figures(folder: Path, sources: list[Source], attributes: list[str]) -> None:
    with plot_style():
        for attribute in attributes:
            name = re.sub(r"[^\w-]", "_", attribute)
            _by_attribute(folder / f"tsne-{name}.png", sources, attribute)
            _confusions(folder / f"confusion-{name}.png", sources, attribute)
        _by_identity(folder / "identities.png", sources, attributes[0])
