"""A sweep's trade-off plot, its tables in the papers' form, and its curves against alpha and beta."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.data.atomic import atomic_path
from dvpf.data.formats.writers import write_list
from dvpf.report.cards import as_text, markdown_table
from dvpf.report.figures import log_x, panels, plot_style, save, short

Cell = dict[str, Any]
_CSV_COLUMNS = (
    "run",
    "attribute",
    "model",
    "latent_dim",
    "alpha",
    "beta",
    "utility",
    "strongest",
    "chance",
    "information",
    "pareto",
    "estimator",
    "attacker",
)


def pareto_front(points: list[tuple[float, float]]) -> list[bool]:
    """For (leakage, utility) points: whether no other leaks no more and keeps no less."""
    return [
        not any(other != (leak, use) and other[0] <= leak and other[1] >= use for other in points)
        for leak, use in points
    ]


def _grouped(cells: list[Cell], *keys: str) -> dict[tuple[Any, ...], list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell[key] for key in keys)].append(cell)
    return groups


def _weights(cell: Cell) -> str:
    return " ".join(
        f"{symbol} {cell[key]:g}" for symbol, key in (("α", "alpha"), ("β", "beta")) if cell[key] is not None
    )


def _trade_off(path: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    figure, (row,) = panels(len(raw), width=6.4, height=4.4)
    for axes, (attribute, before) in zip(row, raw.items(), strict=True):
        own = [cell for cell in cells if cell["attribute"] == attribute]
        for (model, size), series in _grouped(own, "model", "latent_dim").items():
            points = [(100 * cell["strongest"], 100 * cell["utility"]) for cell in series]
            axes.plot(*zip(*points, strict=True), "o", label=f"{model}, {size} dimensions")
            for cell, point in zip(series, points, strict=True):
                axes.annotate(_weights(cell), point, xytext=(4, -9), textcoords="offset points", fontsize=7)
        front = sorted((100 * cell["strongest"], 100 * cell["utility"]) for cell in own if cell["pareto"])
        axes.step(*zip(*front, strict=True), where="post", color="black", linewidth=0.8, label="Pareto front")
        if before["utility"] is not None:
            axes.plot(100 * before["strongest"], 100 * before["utility"], "k*", markersize=10, label="raw")
        axes.axvline(100 * before["chance"], color="grey", linestyle=":", label="chance")
        axes.set(xlabel=f"strongest attacker on {short(attribute)} (%)", ylabel=f"{own[0]['utility_measure']} (%)")
        axes.margins(0.08)
        axes.legend()
    save(figure, path)


def _against_beta(path: Path, cells: list[Cell]) -> None:
    columns = _grouped(sorted(cells, key=lambda cell: cell["beta"]), "attribute", "model", "latent_dim", "alpha")
    figure, grid = panels(len(columns), 4, height=2.3)
    for column, ((attribute, model, size, alpha), series) in zip(grid.T, columns.items(), strict=True):
        betas = [cell["beta"] for cell in series]
        for split in series[0]["decoder_accuracy"]:
            column[0].plot(betas, [100 * cell["decoder_accuracy"][split] for cell in series], "o-", label=split)
        column[1].plot(betas, [100 * cell["strongest"] for cell in series], "ko-", label="strongest")
        for n, point in enumerate(min((cell["by_rows"] for cell in series), key=len)):  # a quick audit has none
            column[1].plot(
                betas,
                [100 * cell["by_rows"][n]["strongest"] for cell in series],
                "o-",
                label=f"{point['share']:.0%} of rows",
            )
        column[1].axhline(100 * series[0]["chance"], color="grey", linestyle=":")
        column[2].plot(betas, [cell["information"] for cell in series], "o-")
        column[3].plot(betas, [cell["utility_information"] for cell in series], "o-")
        titles = (
            "utility accuracy (%)",
            f"attacker on {short(attribute)} (%)",
            "I(S;Z) in bits, at least",
            "I(U;Z) in bits, at least",
        )
        for axes, title in zip(column, titles, strict=True):
            axes.set_ylabel(title)
            if min(betas) > 0:
                log_x(axes)
        column[0].set_title(f"{model}, {size} dimensions" + ("" if alpha is None else f", α {alpha:g}"))
        column[0].legend(fontsize=7)
        column[1].legend(fontsize=7)
        column[3].set_xlabel("β")
    save(figure, path)


def _against_alpha(path: Path, sweeps: dict[str, list[Cell]]) -> None:
    """The paper's Figures 10 and 11: a row for each sweep and attribute, with utility beside leakage."""
    rows = {
        (source, attribute): own
        for source, cells in sweeps.items()
        for (attribute,), own in _grouped([c for c in cells if c["alpha"] is not None], "attribute").items()
    }
    if not any(len({cell["alpha"] for cell in own}) > 1 for own in rows.values()):
        return
    figure, grid = panels(2, len(rows))
    for (kept, leaked), ((source, attribute), own) in zip(grid, rows.items(), strict=True):
        lines = _grouped(sorted(own, key=lambda cell: cell["alpha"]), "model", "latent_dim", "beta")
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


def _leakage(cell: Cell) -> list[str]:
    """Older sweeps did not record the estimator and the attacker."""
    return [
        f"{cell['information']:.3f}",
        LOWER_BOUND_ESTIMATORS.get(cell.get("estimator", ""), "not recorded"),
        _share(cell["svc"]),
        _share(cell["strongest"]),
        cell.get("attacker", "not recorded").replace("_", " "),
    ]


def _utility(cell: Cell, has_tmr: bool) -> list[str]:
    return [*([_share(cell["tmr"])] if has_tmr else []), _share(cell["utility"])]


def _tables(sweeps: dict[str, tuple[list[Cell], dict[str, Cell]]]) -> str:
    """`sweeps` holds the runs and the raw rows' figures, by the name of their source, which may be empty."""
    sources = ["Estimator", "SVC", "Strongest", "Attacker"]
    first = [["Attribute", "H(S)", "I(X;S)", *sources, "Chance"]]
    second = []
    for source, (cells, raw) in sweeps.items():
        for attribute, before in raw.items():
            name = f"{source}: {attribute}" if source else attribute
            first.append([name, f"{before['entropy']:.3f}", *_leakage(before), _share(before["chance"])])
            own = [cell for cell in cells if cell["attribute"] == attribute]
            has_tmr = own[0]["tmr"] is not None
            measures = [*(["TMR at FMR 0.1"] if has_tmr else []), own[0]["utility_measure"]]
            rows = [["Model", "Latent size", "Weights", *measures, "I(Z;S)", *sources, "Pareto"]]
            for c in own:
                front = "yes" if c["pareto"] else ""
                rows.append([c["model"], c["latent_dim"], _weights(c), *_utility(c, has_tmr), *_leakage(c), front])
            second += [f"### {as_text(name)}", markdown_table(rows)]
    parts = [
        "# Sweep",
        "Held-out rows. Attackers' scores are balanced accuracies. H(S) comes from the class counts. Information is in "
        "bits, and is the highest of three estimates of a lower bound; the table names the one that gave it.",
    ]
    parts += ["## Table 1: before the funnel", markdown_table(first), "## Table 2: after it", *second]
    return "\n\n".join(parts) + "\n"


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def _mark_fronts(cells: list[Cell]) -> None:
    for own in _grouped(cells, "attribute").values():
        for cell, is_on_front in zip(own, pareto_front([(c["strongest"], c["utility"]) for c in own]), strict=True):
            cell["pareto"] = is_on_front


def write_results(folder: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    """Also marks each cell with whether it is on its attribute's Pareto front."""
    _mark_fronts(cells)
    write_list(folder / "results.csv", list(_CSV_COLUMNS), ([cell.get(key) for key in _CSV_COLUMNS] for cell in cells))
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(_tables({"": (cells, raw)}), encoding="utf-8")
    with plot_style():
        _trade_off(folder / "tradeoff.png", cells, raw)
        _against_alpha(folder / "alpha.png", {"": cells})
        if with_beta := [cell for cell in cells if cell["beta"] is not None]:
            _against_beta(folder / "beta.png", with_beta)


def write_comparison(folder: Path, records: dict[str, dict[str, Any]]) -> None:
    """The tables and the curves against alpha of several sweeps together, from each one's sweep.json."""
    cells = {source: list(record["cells"].values()) for source, record in records.items()}
    for own in cells.values():
        _mark_fronts(own)
    tables = _tables({source: (cells[source], record["raw"]) for source, record in records.items()})
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(tables, encoding="utf-8")
    with plot_style():
        _against_alpha(folder / "alpha.png", cells)
