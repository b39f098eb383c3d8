"""t-SNE pictures of an audit's rows."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from dvpf.audit.representation import Representation
from dvpf.data.splits import subsample
from dvpf.report.figures import panels, short
from dvpf.statistics.comparison import comparison_for, unit

_MAP_ROWS = 800
_MAP_CLASSES = 10
_MAP_PEOPLE = 20


def embed(z: np.ndarray, blocks: int) -> np.ndarray:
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


def maps(sides: list[Representation]) -> Figure:
    """t-SNE of test rows by each attribute, and of a few people's rows by identity."""
    data = sides[0].data
    test = data.parts["test"]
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
            scatter(
                grid[-1, column],
                embed(side.features["verification"][chosen], side.blocks),
                people.groups[chosen],
                f"{side.name}, by identity",
                "tab20",
            )
    return figure
