"""A sweep's trade-off plot, and its curves against alpha and beta."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from dvpf.report.figures import log_x, panels, save, short

Cell = dict[str, Any]  # a record of sweep.json
INFORMATION_TITLES = {
    "complexity": "I(X;Z), at most",
    "utility_information": "I(U;Z), at least",
    "information": "I(S;Z), at least",
}


def grouped(cells: list[Cell], *keys: str) -> dict[tuple[Any, ...], list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell[key] for key in keys)].append(cell)
    return groups


def weights_of(cell: Cell) -> str:
    return " ".join(
        f"{symbol} {cell[key]:g}" for symbol, key in (("α", "alpha"), ("β", "beta")) if cell[key] is not None
    )


def trade_off(path: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    figure, (row,) = panels(len(raw), width=6.4, height=4.4)
    for axes, (attribute, before) in zip(row, raw.items(), strict=True):
        own = [cell for cell in cells if cell["attribute"] == attribute]
        for (model, size), series in grouped(own, "model", "latent_dim").items():
            points = [(100 * cell["strongest"], 100 * cell["utility"]) for cell in series]
            axes.plot(*zip(*points, strict=True), "o", label=f"{model}, {size} dimensions")
            for cell, point in zip(series, points, strict=True):
                axes.annotate(weights_of(cell), point, xytext=(4, -9), textcoords="offset points", fontsize=7)
        front = sorted((100 * cell["strongest"], 100 * cell["utility"]) for cell in own if cell["pareto"])
        axes.step(*zip(*front, strict=True), where="post", color="black", linewidth=0.8, label="Pareto front")
        if before["utility"] is not None:
            axes.plot(100 * before["strongest"], 100 * before["utility"], "k*", markersize=10, label="raw")
        axes.axvline(100 * before["chance"], color="grey", linestyle=":", label="chance")
        axes.set(xlabel=f"strongest attacker on {short(attribute)} (%)", ylabel=f"{own[0]['utility_measure']} (%)")
        axes.margins(0.08)
        axes.legend()
    save(figure, path)


def _attackers_against_beta(axes: Any, betas: list[float], series: list[Cell]) -> None:
    axes.plot(betas, [100 * cell["strongest"] for cell in series], "ko-", label="all its rows")
    for n, point in enumerate(min((cell["by_rows"] for cell in series), key=len)[:-1]):  # a quick audit has none
        scores = [100 * cell["by_rows"][n]["strongest"] for cell in series]
        axes.plot(betas, scores, "o-", markersize=3, linewidth=1, label=f"{point['share']:.0%} of them")
    axes.axhline(100 * series[0]["chance"], color="grey", linestyle=":", label="chance")


def against_beta(path: Path, cells: list[Cell]) -> None:
    """Variational Leakage's plots: a column for each model and width."""
    columns = grouped(sorted(cells, key=lambda cell: cell["beta"]), "attribute", "model", "latent_dim", "alpha")
    figure, grid = panels(len(columns), 2 + len(INFORMATION_TITLES), height=2.1)
    for column, ((attribute, model, size, alpha), series) in zip(grid.T, columns.items(), strict=True):
        kept, leaked, *information = column
        betas = [cell["beta"] for cell in series]
        for split in series[0]["decoder_accuracy"]:
            kept.plot(betas, [100 * cell["decoder_accuracy"][split] for cell in series], "o-", label=split)
        title = f"{model}, {size} dimensions" + ("" if alpha is None else f", α {alpha:g}")
        kept.set(title=title, ylabel="utility accuracy (%)")
        kept.legend(fontsize=7)
        _attackers_against_beta(leaked, betas, series)
        leaked.set_ylabel(f"attacker on {short(attribute)} (%)")
        leaked.legend(fontsize=7)
        for axes, (key, title) in zip(information, INFORMATION_TITLES.items(), strict=True):
            axes.plot(betas, [cell.get(key) for cell in series], "o-")  # None leaves a gap
            axes.set_ylabel(f"{title} (bits)")
        for axes in column if min(betas) > 0 else ():
            log_x(axes)
        column[-1].set_xlabel("β")
    for row in grid:  # so that the widths can be compared by eye
        limits = [limit for axes in row for limit in axes.get_ylim()]
        for axes in row:
            axes.set_ylim(min(limits), max(limits))
    save(figure, path)


def against_alpha(path: Path, sweeps: dict[str, list[Cell]]) -> None:
    """The paper's Figures 10 and 11: a row for each sweep and attribute, with utility beside leakage."""
    rows = {
        (source, attribute): own
        for source, cells in sweeps.items()
        for (attribute,), own in grouped([c for c in cells if c["alpha"] is not None], "attribute").items()
    }
    if not any(len({cell["alpha"] for cell in own}) > 1 for own in rows.values()):
        return
    figure, grid = panels(2, len(rows))
    for (kept, leaked), ((source, attribute), own) in zip(grid, rows.items(), strict=True):
        lines = grouped(sorted(own, key=lambda cell: cell["alpha"]), "model", "latent_dim", "beta")
        for number, ((model, size, beta), series) in enumerate(lines.items()):
            label = f"{model}, {size} dimensions" + ("" if beta is None else f", β {beta:g}")
            for axes, key in ((kept, "utility"), (leaked, "strongest")):
                _line(axes, series, key, "o-", color=f"C{number}", label=label)
            _line(kept, series, "tmr", "s--", color=f"C{number}")
            _line(leaked, series, "svc", "s--", color=f"C{number}")
        for axes, key, label in ((kept, "tmr", "TMR at FMR 0.1"), (leaked, "svc", "SVC")):
            if own[0][key] is not None:
                axes.plot([], [], "s--", color="grey", label=label)
        leaked.axhline(100 * own[0]["chance"], color="grey", linestyle=":", label="chance")
        kept.set_ylabel(f"{own[0]['utility_measure']} (%)")
        leaked.set_ylabel("strongest attacker (%)")
        for axes in (kept, leaked):
            axes.set(xlabel="α", title=" ".join([source, f"hiding {short(attribute)}"]).strip())
            axes.legend(fontsize=7)
            if min(cell["alpha"] for cell in own) > 0:
                log_x(axes)
    save(figure, path)


def _line(axes: Any, series: list[Cell], key: str, style: str, **options: Any) -> None:
    measured = [cell for cell in series if cell[key] is not None]
    axes.plot([cell["alpha"] for cell in measured], [100 * cell[key] for cell in measured], style, **options)
