"""The alpha schedule and each step's loss, by epoch."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel

from dvpf.report.figures import SIDE_COLOURS, panels


class Epoch(BaseModel):
    """The part of a run's record of one epoch that is drawn."""

    epoch: int
    alpha: float | None
    losses: dict[str, float | None]


def training_curves(records: Sequence[object]) -> Figure:
    history = [Epoch.model_validate(record) for record in records]
    names = list(dict.fromkeys(name for epoch in history for name in epoch.losses))
    columns = min(len(names) + 1, 4)
    figure, grid = panels(columns, -(-(len(names) + 1) // columns), width=8.8 / max(columns, 3), height=2.0)
    series = {"alpha": [epoch.alpha for epoch in history]}
    series |= {
        f"{name.replace('_', ' ')} loss": [epoch.losses.get(name, np.nan) for epoch in history] for name in names
    }
    for axes, (title, values) in zip(grid.flat, series.items(), strict=False):
        axes.plot([epoch.epoch for epoch in history], values, ".-", color=SIDE_COLOURS["released"], markersize=3)
        axes.set_title(title, fontsize=9)
        axes.set_xlabel("epoch")
    for axes in grid.flat[len(series) :]:
        axes.remove()
    return figure
