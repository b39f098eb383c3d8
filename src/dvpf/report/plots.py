"""The plots of report.html. Its templates call these."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from dvpf.audit.measurements import Findings
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.splits import subsample
from dvpf.report.figures import SIDE_COLOURS, draw_confusion, log_x, panels, short
from dvpf.statistics.matching import comparison_for, unit

_MAP_ROWS = 800
_MAP_CLASSES = 10
_MAP_PEOPLE = 20


def attackers(audit: Findings, attribute: str) -> Figure:
    """Draw each attacker's score, and beside it the learning curve if that was measured."""
    sides = {name: side.leakage[attribute] for name, side in audit.sides.items()}
    has_curve = all(side.by_rows for side in sides.values())
    figure, ((bars, *curve),) = panels(1 + has_curve, height=4.2)
    names = list(dict.fromkeys(name for side in sides.values() for name in side.attackers))
    for number, (name, found) in enumerate(sides.items()):
        values = 100 * np.array([[a.balanced_accuracy, *a.interval] for a in found.attackers.values()])
        height = 0.8 / len(sides)
        offset = (number - (len(sides) - 1) / 2) * height
        places = np.array([names.index(attacker) for attacker in found.attackers]) + offset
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
        axes.set(xlabel="attacker's labelled rows", ylabel="balanced accuracy (%)")
        axes.set(ylim=(0, 102), title="The strongest, by its rows")
        log_x(axes)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def confusions(audit: Findings, attribute: str) -> Figure:
    figure, (row,) = panels(len(audit.sides), height=3.6)
    for axes, (name, side) in zip(row, audit.sides.items(), strict=True):
        found = side.leakage[attribute]
        draw_confusion(axes, np.array(found.confusion), found.classes)
        axes.set_title(f"{name}: {found.strongest_attacker.replace('_', ' ')} (% of row)")
    return figure


def roc(audit: Findings, pairs: str) -> Figure:
    figure, ((axes,),) = panels(1, width=5.5)
    for name, side in audit.sides.items():
        curve = side.utility.scored_pairs()[pairs].roc
        axes.plot(curve.fmr, 100 * np.array(curve.tmr), color=SIDE_COLOURS[name], label=name)
    axes.set(xlabel="false match rate", ylabel="true match rate (%)")
    log_x(axes)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def embed(z: np.ndarray, blocks: int) -> np.ndarray:
    """Return the rows' t-SNE, as [rows, 2]."""
    vectors = unit(z).numpy() if z.shape[1] > 2 else z
    if np.ptp(vectors, axis=0).max() == 0:
        return np.zeros((len(z), 2))
    start = "pca" if z.shape[1] > 1 else "random"
    tsne = TSNE(perplexity=min(30, (len(z) - 1) / 3), max_iter=400, init=start, random_state=0)
    if blocks:  # plain distances would scatter what the blinded score still finds close
        distances = (2 - 2 * comparison_for(blocks)(unit(z), unit(z))).clamp_min(0).sqrt()
        return np.asarray(tsne.set_params(metric="precomputed", init="random").fit_transform(distances.numpy()))
    return np.asarray(tsne.fit_transform(vectors))


def scatter(axes: Any, points: np.ndarray, codes: np.ndarray, title: str, palette: str) -> list[Any]:
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    colours = colormaps[palette]
    shown = np.unique(codes)[: colours.N]
    axes.scatter(*points[~np.isin(codes, shown)].T, s=6, color="lightgrey")
    return [axes.scatter(*points[codes == code].T, s=9, color=colours(n), linewidths=0) for n, code in enumerate(shown)]


def maps(vectors: AuditedVectors) -> Figure:
    """Draw the t-SNE of test rows by each attribute, and of a few people's rows by identity."""
    sides = [vectors.raw, vectors] if vectors.release else [vectors]
    data = vectors.data
    test = data.test
    people = data.parts.get("verification")
    names = [*data.sensitive, *([data.utility] if data.utility else [])]
    figure, grid = panels(len(sides), len(names) + (people is not None), height=3.0)
    rows = subsample(len(test.rows), _MAP_ROWS, 0)
    for column, side in enumerate(sides):
        points = embed(side.features["test"][rows], side.blocks)
        for axes, name in zip(grid[:, column], names, strict=False):
            labels = test.labels[name]
            marks = scatter(axes, points, labels.codes[rows], f"{side.name}, by {short(name)}", "tab10")
            if column == len(sides) - 1:
                shown = [short(labels.classes[code]) for code in np.unique(labels.codes[rows])[:_MAP_CLASSES]]
                axes.legend(marks, shown, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
        if people is not None:
            chosen = np.isin(people.groups, np.argsort(-np.bincount(people.groups), kind="stable")[:_MAP_PEOPLE])
            points = embed(side.features["verification"][chosen], side.blocks)
            scatter(grid[-1, column], points, people.groups[chosen], f"{side.name}, by identity", "tab20")
    return figure


def training_curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw the alpha schedule and each step's loss, by epoch."""
    series = {"alpha": [epoch["alpha"] for epoch in history]}
    for name in dict.fromkeys(name for epoch in history for name in epoch["losses"]):
        series[f"{name.replace('_', ' ')} loss"] = [epoch["losses"].get(name, np.nan) for epoch in history]
    columns = min(len(series), 4)
    figure, grid = panels(columns, math.ceil(len(series) / columns), width=8.8 / max(columns, 3), height=2.0)
    for axes, (title, values) in zip(grid.flat, series.items(), strict=False):
        axes.plot([epoch["epoch"] for epoch in history], values, ".-", color=SIDE_COLOURS["released"], markersize=3)
        axes.set_title(title, fontsize=9)
        axes.set_xlabel("epoch")
    for axes in grid.flat[len(series) :]:
        axes.remove()
    return figure
