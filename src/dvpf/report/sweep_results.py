"""What a sweep writes: its tables in the papers' form, results.csv, and its plots against alpha and beta."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.data.atomic import atomic_path
from dvpf.data.writers import write_list
from dvpf.report.cards import as_text, markdown_table
from dvpf.report.figures import log_x, number, panels, percent, plot_style, save, short

_INFORMATION_TITLES = {
    "complexity": "I(X;Z), at most",
    "utility_information": "I(U;Z), at least",
    "information": "I(S;Z), at least",
}
_ON_BOTH_FILES: dict[str, tuple[str, Callable[[float], str]]] = {
    "H(S)": ("entropy", number),
    "I(X;S)": ("information", number),
    "SVC": ("svc", percent),
    "Strongest": ("strongest", percent),
}
_CSV_SETTINGS = ("run", "attribute", "model", "latent_dim", "alpha", "beta")
_CSV_HEADLINES = ("utility", "strongest", "chance", "information", "pareto")
_CSV_DETAILS = ("estimator", "attacker", "complexity", "utility_information")

Cell = dict[str, Any]  # a record of sweep.json


def grouped(cells: list[Cell], *keys: str) -> dict[tuple[Any, ...], list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell[key] for key in keys)].append(cell)
    return groups


def weights_of(cell: Cell) -> str:
    weights = {"α": cell["alpha"], "β": cell["beta"]}
    return " ".join(f"{symbol} {value:g}" for symbol, value in weights.items() if value is not None)


def _trade_off(path: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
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


def _against_beta(path: Path, cells: list[Cell]) -> None:
    """Draw Variational Leakage's plots, with a column for each model and width."""
    columns = grouped(sorted(cells, key=lambda cell: cell["beta"]), "attribute", "model", "latent_dim", "alpha")
    figure, grid = panels(len(columns), 2 + len(_INFORMATION_TITLES), height=2.1)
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
        for axes, (key, title) in zip(information, _INFORMATION_TITLES.items(), strict=True):
            axes.plot(betas, [cell[key] for cell in series], "o-")  # None leaves a gap
            axes.set_ylabel(f"{title} (bits)")
        for axes in column if min(betas) > 0 else ():
            log_x(axes)
        column[-1].set_xlabel("β")
    for row in grid:  # so that the widths can be compared by eye
        limits = [limit for axes in row for limit in axes.get_ylim()]
        for axes in row:
            axes.set_ylim(min(limits), max(limits))
    save(figure, path)


def _against_alpha(path: Path, sweeps: dict[str, list[Cell]]) -> None:
    """Draw the paper's Figures 10 and 11: a row for each sweep and attribute, with utility beside leakage."""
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
        for line, ((model, size, beta), series) in enumerate(lines.items()):
            label = f"{model}, {size} dimensions" + ("" if beta is None else f", β {beta:g}")
            for axes, key in ((kept, "utility"), (leaked, "strongest")):
                _line(axes, series, key, "o-", color=f"C{line}", label=label)
            _line(kept, series, "tmr", "s--", color=f"C{line}")
            _line(leaked, series, "svc", "s--", color=f"C{line}")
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


def pareto_front(points: list[tuple[float, float]]) -> list[bool]:
    """Mark each (leakage, utility) point that no other beats by leaking no more and keeping no less."""
    return [
        not any(other != (leak, use) and other[0] <= leak and other[1] >= use for other in points)
        for leak, use in points
    ]


def _leakage(cell: Cell) -> dict[str, str]:
    return {
        "Estimator": LOWER_BOUND_ESTIMATORS.get(cell["estimator"], "not recorded"),
        "SVC": percent(cell["svc"]),
        "Strongest": percent(cell["strongest"]),
        "Attacker": (cell["attacker"] or "not recorded").replace("_", " "),
    }


def _row_before(name: str, test: Cell, training: Cell | None) -> dict[str, str]:
    row = {"Attribute": name}
    if training is None:
        row |= {"H(S)": number(test["entropy"]), "I(X;S)": number(test["information"]), **_leakage(test)}
    else:
        for title, (key, show) in _ON_BOTH_FILES.items():
            row |= {f"{title}, training": show(training[key]), f"{title}, test": show(test[key])}
    return row | {"Chance": percent(test["chance"])}


def _row_after(cell: Cell) -> dict[str, str]:
    row = {"Model": cell["model"], "Latent size": cell["latent_dim"], "Weights": weights_of(cell)}
    if cell["tmr"] is not None:
        row["TMR at FMR 0.1"] = percent(cell["tmr"])
    row[cell["utility_measure"]] = percent(cell["utility"])
    row |= {title: number(cell[key]) for key, title in _INFORMATION_TITLES.items() if cell[key] is not None}
    row |= _leakage(cell)
    for point in cell["by_rows"][:1]:
        row[f"With {point['share']:.0%} of its rows"] = percent(point["strongest"])
    return row | {"Pareto": "yes" if cell["pareto"] else ""}


def _table(rows: list[dict[str, str]]) -> str:
    """Lay out rows that may lack a column: a run that releases its mean has no bound on I(X;Z)."""
    titles = list(dict.fromkeys(title for row in sorted(rows, key=len, reverse=True) for title in row))
    return markdown_table([titles, *([row.get(title, "n/a") for title in titles] for row in rows)])


@dataclass(frozen=True)
class Sweep:
    cells: list[Cell]
    raw: dict[str, Cell]  # the test rows' figures before any funnel, by attribute
    training: dict[str, Cell] = field(default_factory=dict)  # the same for the training rows, if they were attacked


def _tables(sweeps: dict[str, Sweep]) -> str:
    """Render tables.md, from sweeps by the name of their source, which may be empty."""
    first = []
    second = []
    for source, sweep in sweeps.items():
        for attribute, before in sweep.raw.items():
            name = f"{source}: {attribute}" if source else attribute
            first.append(_row_before(name, before, sweep.training.get(attribute)))
            rows = [_row_after(cell) for cell in sweep.cells if cell["attribute"] == attribute]
            second += [f"### {as_text(name)}", _table(rows)]
    opening = [
        "# Sweep",
        "Every figure is from rows that the attackers did not learn from, and their scores are balanced accuracies. "
        "Information is in bits. H(S) comes from the class counts. I(X;Z) is an estimate of an upper bound. The others "
        "are each the highest of three estimates of a lower bound.",
    ]
    return (
        "\n\n".join([*opening, "## Table 1: before the funnel", _table(first), "## Table 2: after it", *second]) + "\n"
    )


def write_comparison(folder: Path, sweeps: dict[str, Sweep]) -> None:
    """Write the tables and the curves against alpha, and mark each cell with whether it is on its Pareto front."""
    for sweep in sweeps.values():
        for own in grouped(sweep.cells, "attribute").values():
            front = pareto_front([(cell["strongest"], cell["utility"]) for cell in own])
            for cell, is_on_front in zip(own, front, strict=True):
                cell["pareto"] = is_on_front
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(_tables(sweeps), encoding="utf-8")
    with plot_style():
        _against_alpha(folder / "alpha.png", {source: sweep.cells for source, sweep in sweeps.items()})


def write_results(folder: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    """Write the same for one sweep, and its results.csv and further plots."""
    write_comparison(folder, {"": Sweep(cells, raw)})
    columns = [*_CSV_SETTINGS, *_CSV_HEADLINES, *_CSV_DETAILS]
    write_list(folder / "results.csv", columns, ([cell.get(key) for key in columns] for cell in cells))
    with plot_style():
        _trade_off(folder / "tradeoff.png", cells, raw)
        if with_beta := [cell for cell in cells if cell["beta"] is not None]:
            _against_beta(folder / "beta.png", with_beta)
