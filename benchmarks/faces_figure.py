"""Draw the README's figure from the folders that faces.py wrote, one for each face model and named after it."""

import json
from pathlib import Path

import pandas as pd
import typer
from matplotlib.axes import Axes

from dvpf.report.figures import panels, plot_style, save

_COLOURS = {"raw": "#8a8f98", "default for gender": "#1f4fd8", "blinded": "#e8710a"}
_CHANCE = {"gender": 50, "race": 100 / 6, "age": 100 / 9}
_BAR = 0.27


def _draw(axes: Axes, found: pd.DataFrame) -> None:
    for place, (funnel, colour) in enumerate(_COLOURS.items(), -1):
        own = found[found.funnel == funnel]
        positions = [list(_CHANCE).index(attribute) + place * _BAR for attribute in own.attribute]
        label = f"{funnel}: TMR {own['TMR at 1e-3'].iloc[0]:.1f}"
        axes.bar_label(axes.bar(positions, own.leakage, _BAR, color=colour, label=label), fmt="%.0f")
    for position, chance in enumerate(_CHANCE.values()):
        axes.hlines(chance, position - 0.45, position + 0.45, "black", "dashed", linewidth=1)
    axes.set_xticks(range(len(_CHANCE)), list(_CHANCE))
    axes.set(ylim=(0, 108), ylabel="strongest attacker (%); dashes are chance")
    axes.legend(loc="upper right")


def main(figure_path: Path, folders: list[Path]) -> None:
    with plot_style():
        figure, (row,) = panels(len(folders), width=5.2, height=3.8)
        for axes, folder in zip(row, folders, strict=True):
            _draw(axes, pd.DataFrame(json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))))
            axes.set_title(folder.name)
        save(figure, figure_path)


if __name__ == "__main__":
    typer.run(main)
