"""What a sweep writes: its tables in the papers' form, results.csv and its plots."""

from dataclasses import dataclass, field
from pathlib import Path

from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.data.atomic import atomic_path
from dvpf.data.writers import write_list
from dvpf.report.cards import as_text, markdown_table
from dvpf.report.figures import plot_style
from dvpf.report.sweep_plots import (
    INFORMATION_TITLES,
    Cell,
    against_alpha,
    against_beta,
    grouped,
    trade_off,
    weights_of,
)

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
    "complexity",
    "utility_information",
)


def pareto_front(points: list[tuple[float, float]]) -> list[bool]:
    """For (leakage, utility) points: whether no other leaks no more and keeps no less."""
    return [
        not any(other != (leak, use) and other[0] <= leak and other[1] >= use for other in points)
        for leak, use in points
    ]


def _bits(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _leakage(cell: Cell) -> dict[str, str]:
    """Older sweeps did not record the estimator and the attacker."""
    return {
        "Estimator": LOWER_BOUND_ESTIMATORS.get(cell.get("estimator", ""), "not recorded"),
        "SVC": _share(cell["svc"]),
        "Strongest": _share(cell["strongest"]),
        "Attacker": cell.get("attacker", "not recorded").replace("_", " "),
    }


def _row_before(name: str, test: Cell, training: Cell | None) -> dict[str, str]:
    row = {"Attribute": name}
    if training is None:
        row |= {"H(S)": _bits(test["entropy"]), "I(X;S)": _bits(test["information"]), **_leakage(test)}
        return row | {"Chance": _share(test["chance"])}
    columns = (("H(S)", "entropy", _bits), ("I(X;S)", "information", _bits))
    for title, key, as_cell in (*columns, ("SVC", "svc", _share), ("Strongest", "strongest", _share)):
        row |= {f"{title}, training": as_cell(training[key]), f"{title}, test": as_cell(test[key])}
    return row | {"Chance": _share(test["chance"])}


def _row_after(cell: Cell) -> dict[str, str]:
    row = {"Model": cell["model"], "Latent size": cell["latent_dim"], "Weights": weights_of(cell)}
    if cell["tmr"] is not None:
        row["TMR at FMR 0.1"] = _share(cell["tmr"])
    row[cell["utility_measure"]] = _share(cell["utility"])
    row |= {title: _bits(cell[key]) for key, title in INFORMATION_TITLES.items() if cell.get(key) is not None}
    row |= _leakage(cell)
    for point in cell.get("by_rows", [])[:1]:
        row[f"With {point['share']:.0%} of its rows"] = _share(point["strongest"])
    return row | {"Pareto": "yes" if cell["pareto"] else ""}


def _table(rows: list[dict[str, str]]) -> str:
    """A run may lack a column: one that releases its mean has no bound on I(X;Z)."""
    titles = list(dict.fromkeys(title for row in sorted(rows, key=len, reverse=True) for title in row))
    return markdown_table([titles, *([row.get(title, "n/a") for title in titles] for row in rows)])


@dataclass(frozen=True)
class Sweep:
    cells: list[Cell]
    raw: dict[str, Cell]  # the test rows' figures before any funnel, by attribute
    training: dict[str, Cell] = field(default_factory=dict)  # the same for the training rows, if they were attacked


def _tables(sweeps: dict[str, Sweep]) -> str:
    """By the name of their source, which may be empty."""
    first = []
    second = []
    for source, sweep in sweeps.items():
        for attribute, before in sweep.raw.items():
            name = f"{source}: {attribute}" if source else attribute
            first.append(_row_before(name, before, sweep.training.get(attribute)))
            rows = [_row_after(cell) for cell in sweep.cells if cell["attribute"] == attribute]
            second += [f"### {as_text(name)}", _table(rows)]
    parts = [
        "# Sweep",
        "Every figure is from rows that the attackers did not learn from, and their scores are balanced accuracies. "
        "Information is in bits. H(S) comes from the class counts. I(X;Z) is an estimate of an upper bound. The others "
        "are each the highest of three estimates of a lower bound.",
    ]
    parts += ["## Table 1: before the funnel", _table(first), "## Table 2: after it", *second]
    return "\n\n".join(parts) + "\n"


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def _mark_fronts(cells: list[Cell]) -> None:
    for own in grouped(cells, "attribute").values():
        for cell, is_on_front in zip(own, pareto_front([(c["strongest"], c["utility"]) for c in own]), strict=True):
            cell["pareto"] = is_on_front


def write_results(folder: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    """Also marks each cell with whether it is on its attribute's Pareto front."""
    _mark_fronts(cells)
    write_list(folder / "results.csv", list(_CSV_COLUMNS), ([cell.get(key) for key in _CSV_COLUMNS] for cell in cells))
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(_tables({"": Sweep(cells, raw)}), encoding="utf-8")
    with plot_style():
        trade_off(folder / "tradeoff.png", cells, raw)
        against_alpha(folder / "alpha.png", {"": cells})
        if with_beta := [cell for cell in cells if cell["beta"] is not None]:
            against_beta(folder / "beta.png", with_beta)


def write_comparison(folder: Path, sweeps: dict[str, Sweep]) -> None:
    """The tables and the curves against alpha of several sweeps together."""
    for sweep in sweeps.values():
        _mark_fronts(sweep.cells)
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(_tables(sweeps), encoding="utf-8")
    with plot_style():
        against_alpha(folder / "alpha.png", {source: sweep.cells for source, sweep in sweeps.items()})
