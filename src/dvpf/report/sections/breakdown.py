"""The strongest attacker's confusion matrices."""

import numpy as np
from matplotlib.figure import Figure

from dvpf.attacks.results import Headline
from dvpf.audit.section import Found
from dvpf.audit.sections import leakage
from dvpf.report.figures import draw_confusion, panels


def _confusions(sides: dict[str, Headline]) -> Figure:
    figure, (row,) = panels(len(sides), height=3.6)
    for axes, (name, found) in zip(row, sides.items(), strict=True):
        draw_confusion(axes, np.array(found.confusion), found.classes)
        title = f"{name}: {found.strongest_attacker.replace('_', ' ')} (% of row)"
        axes.set_title(title)
    return figure


def plots(found: Found[object]) -> dict[str, Figure]:
    headlines = found.by(leakage.SECTION)
    return {
        name: _confusions({side: one[name] for side, one in headlines.sides.items()})
        for name, final in headlines.final.items()
        if final.confusion
    }
