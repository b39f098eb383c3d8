"""Each attacker's score, and the strongest's by its number of rows."""

import numpy as np
from matplotlib.figure import Figure

from dvpf.audit.section import Found
from dvpf.audit.sections.leakage import ByAttribute, Leakage
from dvpf.report.figures import SIDE_COLOURS, log_x, panels


def _attackers(sides: dict[str, Leakage]) -> Figure:
    has_curve = all(side.by_rows for side in sides.values())
    figure, ((bars, *curve),) = panels(1 + has_curve, height=4.2)
    names = list(dict.fromkeys(name for side in sides.values() for name in side.attackers))
    for number, (name, found) in enumerate(sides.items()):
        values = 100 * np.array([[a.balanced_accuracy, *a.interval] for a in found.attackers.values()])
        height = 0.8 / len(sides)
        places = (
            np.array([names.index(attacker) for attacker in found.attackers]) + (number - (len(sides) - 1) / 2) * height
        )
        errors = np.abs(values[:, 1:] - values[:, :1]).T
        bars.barh(places, values[:, 0], height, xerr=errors, color=SIDE_COLOURS[name], label=name, error_kw={"lw": 0.7})
        for axes in curve:
            points = np.array([[point.rows, 100 * point.strongest] for point in found.by_rows or ()])
            axes.plot(*points.T, "o-", color=SIDE_COLOURS[name])
    bars.set_yticks(range(len(names)), [name.replace("_", " ") for name in names])
    bars.axvline(100 * found.chance, color="black", linestyle=":", label="chance")
    bars.set(xlim=(0, 100), xlabel="balanced accuracy (%)", title="Each attacker")
    bars.invert_yaxis()
    for axes in curve:
        axes.axhline(100 * found.chance, color="black", linestyle=":")
        axes.set(
            ylim=(0, 102),
            xlabel="attacker's labelled rows",
            ylabel="balanced accuracy (%)",
            title="The strongest, by its rows",
        )
        log_x(axes)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def plots(found: Found[ByAttribute]) -> dict[str, Figure]:
    return {name: _attackers({side: one[name] for side, one in found.sides.items()}) for name in found.final}
