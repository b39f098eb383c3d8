"""The strongest attacker's confusion matrices."""

import numpy as np
from matplotlib.figure import Figure

from dvpf.attacks.results import Headline
from dvpf.audit.section import Found
from dvpf.audit.sections import leakage
from dvpf.report.figures import panels, short

_MOST_CLASSES_NAMED = 12


def _confusions(sides: dict[str, Headline]) -> Figure:
    figure, (row,) = panels(len(sides), height=3.6)
    for axes, (name, found) in zip(row, sides.items(), strict=True):
        counts = np.array(found.confusion)
        labels = [short(label) for label in found.classes]
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        if len(labels) <= _MOST_CLASSES_NAMED:
            axes.set_xticks(range(len(labels)), labels, rotation=35, ha="right")
            axes.set_yticks(range(len(labels)), labels)
            for (true, guess), share in np.ndenumerate(shares):
                colour = "white" if share > 0.55 else "black"
                axes.text(guess, true, f"{100 * share:.0f}", ha="center", va="center", color=colour)
        title = f"{name}: {found.strongest_attacker.replace('_', ' ')} (% of row)"
        axes.set(title=title, xlabel="guess", ylabel="truth")
    return figure


def plots(found: Found[object]) -> dict[str, Figure]:
    headlines = found.by(leakage.SECTION)
    return {
        name: _confusions({side: one[name] for side, one in headlines.sides.items()})
        for name, final in headlines.final.items()
        if final.confusion
    }
