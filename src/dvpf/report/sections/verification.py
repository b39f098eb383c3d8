"""The true match rate against the false match rate."""

import numpy as np
from matplotlib.figure import Figure

from dvpf.audit.section import Found
from dvpf.audit.sections.verification import Verified
from dvpf.report.figures import SIDE_COLOURS, log_x, panels


def _roc(sides: dict[str, Verified], key: str) -> Figure:
    figure, ((axes,),) = panels(1, width=5.5)
    for name, side in sides.items():
        curve = side.scored_pairs()[key].roc
        axes.plot(curve.fmr, 100 * np.array(curve.tmr), color=SIDE_COLOURS[name], label=name)
    axes.set(xlabel="false match rate", ylabel="true match rate (%)")
    log_x(axes)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def plots(found: Found[Verified]) -> dict[str, Figure]:
    return {key: _roc(found.sides, key) for key in found.final.scored_pairs()}
