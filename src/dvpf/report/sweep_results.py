"""A sweep's trade-off plot, its tables in the papers' form, and its curves against beta."""

from collections import defaultdict
from pathlib import Path
from typing import Any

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
        for n, point in enumerate(series[0]["by_rows"]):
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


def _tables(cells: list[Cell], raw: dict[str, Cell]) -> str:
    first = [["Attribute", "H(S)", "I(X;S)", "Strongest attacker", "SVC", "Chance"]]
    for name, c in raw.items():
        first.append(
            [
                name,
                f"{c['entropy']:.3f}",
                f"{c['information']:.3f}",
                *(_share(c[key]) for key in ("strongest", "svc", "chance")),
            ]
        )
    parts = [
        "# Sweep",
        "Held-out rows. Information is in bits and estimates a lower bound; attackers' scores are balanced accuracies.",
    ]
    parts += ["## Table 1: before the funnel", markdown_table(first), "## Table 2: after it"]
    for (attribute,), own in _grouped(cells, "attribute").items():
        has_tmr = own[0]["tmr"] is not None
        header = [
            "Model",
            "Latent size",
            "Weights",
            *(["TMR at FMR 0.1"] if has_tmr else []),
            own[0]["utility_measure"],
            "I(Z;S)",
            "SVC",
            "Strongest",
            "Pareto",
        ]
        rows = [
            [
                c["model"],
                c["latent_dim"],
                _weights(c),
                *([_share(c["tmr"])] if has_tmr else []),
                _share(c["utility"]),
                f"{c['information']:.3f}",
                _share(c["svc"]),
                _share(c["strongest"]),
                "yes" if c["pareto"] else "",
            ]
            for c in own
        ]
        parts += [f"### {as_text(attribute)}", markdown_table([header, *rows])]
    return "\n\n".join(parts) + "\n"


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def write_results(folder: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    """Also marks each cell with whether it is on its attribute's Pareto front."""
    for own in _grouped(cells, "attribute").values():
        for cell, is_on_front in zip(own, pareto_front([(c["strongest"], c["utility"]) for c in own]), strict=True):
            cell["pareto"] = is_on_front
    write_list(folder / "results.csv", list(_CSV_COLUMNS), ([cell[key] for key in _CSV_COLUMNS] for cell in cells))
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(_tables(cells, raw), encoding="utf-8")
    with plot_style():
        _trade_off(folder / "tradeoff.png", cells, raw)
        if with_beta := [cell for cell in cells if cell["beta"] is not None]:
            _against_beta(folder / "beta.png", with_beta)
