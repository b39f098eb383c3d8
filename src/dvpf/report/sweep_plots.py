"""A sweep's plots: the trade-off, and the curves against alpha and beta. A mark is the mean over seeds."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dvpf.report.figures import log_x, panels, plot_style, save, short
from dvpf.report.sweep_runs import Cell, Combination, Spread, grouped, has_several_seeds

INFORMATION_TITLES = {
    "complexity": "I(X;Z), at most",
    "utility_information": "I(U;Z), at least",
    "information": "I(S;Z), at least",
}


def _values(spread: Spread | None, scale: float) -> np.ndarray:
    return scale * np.array(spread.values if spread else [np.nan])  # NaN leaves a gap


def _draw(axes: Any, xs: list[np.ndarray], ys: list[np.ndarray], style: str, **options: Any) -> None:
    """Draw each point at the mean of its seeds' values, with bars from their lowest to their highest."""
    (line,) = axes.plot([x.mean() for x in xs], [y.mean() for y in ys], style, **options)
    for x, y in zip(xs, ys, strict=True):
        bars = {"xerr": x, "yerr": y}
        errors = {name: np.abs([[v.min()], [v.max()]] - v.mean()) for name, v in bars.items() if len(v) > 1}
        if errors:
            axes.errorbar(x.mean(), y.mean(), **errors, fmt="none", color=line.get_color(), linewidth=0.8, capsize=2.5)


def _curve(
    axes: Any,
    series: list[Combination],
    weight: str,
    *path: str | int,
    style: str = "o-",
    scale: float = 100,
    **options: Any,
) -> None:
    """Draw the figure at `path` against a weight."""
    weights = [np.array([one[weight]]) for one in series]
    _draw(axes, weights, [_values(one.spread(*path), scale) for one in series], style, **options)


def _save(figure: Figure, path: Path, shown: list[Combination]) -> None:
    if has_several_seeds(shown):
        counts = [len(one.runs) for one in shown]
        seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
        figure.suptitle(f"Means of {seeds} seeds, with bars from the lowest to the highest", fontsize=9)
    save(figure, path)


def _trade_off(path: Path, combinations: list[Combination], raw: dict[str, Cell]) -> None:
    figure, (row,) = panels(len(raw), width=6.4, height=4.4)
    for axes, (attribute, before) in zip(row, raw.items(), strict=True):
        own = [one for one in combinations if one["attribute"] == attribute]
        for (model, width), series in grouped(own, lambda one: (one["model"], one.width)).items():
            leaks, uses = ([_values(one.spread(key), 100) for one in series] for key in ("strongest", "utility"))
            _draw(axes, leaks, uses, "o", label=f"{model}, {width} dimensions")
            for one, leak, use in zip(series, leaks, uses, strict=True):
                point = (leak.mean(), use.mean())
                axes.annotate(one.weights, point, xytext=(4, -9), textcoords="offset points", fontsize=7)
        label = "Pareto front"
        if has_several_seeds(own):
            label += " of the worst seeds"
            axes.plot(
                *(100 * np.array([one.point for one in own])).T, "kx", markersize=5, label="worst seed's attacker"
            )
        front = 100 * np.array(sorted(one.point for one in own if one["pareto"]))
        axes.step(*front.T, where="post", color="black", linewidth=0.8, label=label)
        if before["utility"] is not None:
            axes.plot(100 * before["strongest"], 100 * before["utility"], "k*", markersize=10, label="raw")
        axes.axvline(100 * before["chance"], color="grey", linestyle=":", label="chance")
        axes.set(xlabel=f"strongest attacker on {short(attribute)} (%)", ylabel=f"{own[0]['utility_measure']} (%)")
        axes.margins(0.08)
        axes.legend()
    _save(figure, path, combinations)


def _attackers_against_beta(axes: Any, series: list[Combination]) -> None:
    _curve(axes, series, "beta", "strongest", style="ko-", label="all its rows")
    for n, share in enumerate(min((one.row_shares for one in series), key=len)[:-1]):
        _curve(axes, series, "beta", "by_rows", n, "strongest", markersize=3, linewidth=1, label=f"{share:.0%} of them")
    axes.axhline(100 * series[0]["chance"], color="grey", linestyle=":", label="chance")


def _against_beta(path: Path, combinations: list[Combination]) -> None:
    """Draw Variational Leakage's plots, with a column for each model and width."""
    shown = sorted((one for one in combinations if one["beta"] is not None), key=lambda one: one["beta"])
    if not shown:
        return
    columns = grouped(shown, lambda one: (one["attribute"], one["model"], one.width, one["alpha"]))
    figure, grid = panels(len(columns), 2 + len(INFORMATION_TITLES), height=2.1)
    for first, *others in grid:
        for axes in others:
            axes.sharey(first)  # so that the widths can be compared by eye
    for column, ((attribute, model, width, alpha), series) in zip(grid.T, columns.items(), strict=True):
        kept, leaked, *information = column
        for split in series[0]["decoder_accuracy"]:
            _curve(kept, series, "beta", "decoder_accuracy", split, label=split)
        title = f"{model}, {width} dimensions" + ("" if alpha is None else f", α {alpha:g}")
        kept.set(title=title, ylabel="utility accuracy (%)")
        kept.legend(fontsize=7)
        _attackers_against_beta(leaked, series)
        leaked.set_ylabel(f"attacker on {short(attribute)} (%)")
        leaked.legend(fontsize=7)
        for axes, (key, title) in zip(information, INFORMATION_TITLES.items(), strict=True):
            _curve(axes, series, "beta", key, scale=1)
            axes.set_ylabel(f"{title} (bits)")
        for axes in column if series[0]["beta"] > 0 else ():
            log_x(axes)
        column[-1].set_xlabel("β")
    _save(figure, path, shown)


def _against_alpha(path: Path, combinations: list[Combination]) -> None:
    """Draw the paper's Figures 10 and 11: a row for each attribute, with utility beside leakage."""
    shown = [one for one in combinations if one["alpha"] is not None]
    rows = grouped(shown, lambda one: one["attribute"])
    if not any(len({one["alpha"] for one in own}) > 1 for own in rows.values()):
        return
    figure, grid = panels(2, len(rows))
    for (kept, leaked), (attribute, own) in zip(grid, rows.items(), strict=True):
        lines = grouped(sorted(own, key=lambda one: one["alpha"]), lambda one: (one["model"], one.width, one["beta"]))
        for line, ((model, width, beta), series) in enumerate(lines.items()):
            label = f"{model}, {width} dimensions" + ("" if beta is None else f", β {beta:g}")
            for axes, key, papers_key in ((kept, "utility", "tmr"), (leaked, "strongest", "svc")):
                _curve(axes, series, "alpha", key, color=f"C{line}", label=label)
                _curve(axes, series, "alpha", papers_key, style="s--", color=f"C{line}")
        for axes, key, label in ((kept, "tmr", "TMR at FMR 0.1"), (leaked, "svc", "SVC")):
            if own[0][key] is not None:
                axes.plot([], [], "s--", color="grey", label=label)
        leaked.axhline(100 * own[0]["chance"], color="grey", linestyle=":", label="chance")
        kept.set_ylabel(f"{own[0]['utility_measure']} (%)")
        leaked.set_ylabel("strongest attacker (%)")
        for axes in (kept, leaked):
            axes.set(xlabel="α", title=f"hiding {short(attribute)}")
            axes.legend(fontsize=7)
            if min(one["alpha"] for one in own) > 0:
                log_x(axes)
    _save(figure, path, shown)


def write_plots(folder: Path, combinations: list[Combination], raw: dict[str, Cell]) -> None:
    with plot_style():
        _trade_off(folder / "tradeoff.png", combinations, raw)
        _against_alpha(folder / "alpha.png", combinations)
        _against_beta(folder / "beta.png", combinations)
