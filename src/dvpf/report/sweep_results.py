"""What a sweep writes: its tables in the papers' form, results.csv, and its plots."""

from pathlib import Path

from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.data.atomic import atomic_path
from dvpf.data.writers import write_list
from dvpf.report.cards import as_text, markdown_table
from dvpf.report.figures import number, percent
from dvpf.report.sweep_plots import INFORMATION_TITLES, write_plots
from dvpf.report.sweep_runs import Cell, Combination, combinations_of, has_several_seeds, mark_pareto_front

_CSV_SETTINGS = ("run", "attribute", "model", "latent_dim", "alpha", "beta")
_CSV_HEADLINES = ("utility", "strongest", "chance", "information", "pareto")
_CSV_DETAILS = ("estimator", "attacker", "complexity", "utility_information", "seed", "combination")
_HOW_TO_READ = (
    "Every figure is from rows that the attackers did not learn from, and their scores are balanced accuracies. "
    "Information is in bits. H(S) comes from the class counts. I(X;Z) is an estimate of an upper bound. The others "
    "are each the highest of three estimates of a lower bound."
)
_HOW_TO_READ_SEEDS = (
    "With several seeds a figure is their mean, followed by the lowest and the highest. All seeds are scored on the "
    "same rows, so the range leaves out the luck of those rows. The attacker and the estimator are named for the seed "
    "that leaks most by each, and the Pareto front judges by the worst seed's attacker and the mean utility."
)


def _leakage(one: Combination, with_seeds: bool = False) -> dict[str, str]:
    worst = one.highest("strongest")
    return {
        "Estimator": LOWER_BOUND_ESTIMATORS.get(one.highest("information")["estimator"], "not recorded"),
        "SVC": one.text(percent, "svc"),
        "Strongest": one.text(percent, "strongest"),
        **({"Worst seed": f"{percent(one.worst_leak)} (seed {worst['seed']})"} if with_seeds else {}),
        "Attacker": (worst["attacker"] or "not recorded").replace("_", " "),
    }


def _row_before(name: str, raw: Cell) -> dict[str, str]:
    information = {"H(S)": number(raw["entropy"]), "I(X;S)": number(raw["information"])}
    return {"Attribute": name, **information, **_leakage(Combination([raw])), "Chance": percent(raw["chance"])}


def _row_after(one: Combination, with_seeds: bool) -> dict[str, str]:
    row = {"Model": one["model"], "Latent size": one.width, "Weights": one.weights}
    if with_seeds:
        row["Seeds"] = str(len(one.runs))
    if one.spread("tmr"):
        row["TMR at FMR 0.1"] = one.text(percent, "tmr")
    row[one["utility_measure"]] = one.text(percent, "utility")
    row |= {title: one.text(number, key) for key, title in INFORMATION_TITLES.items() if one.spread(key)}
    row |= _leakage(one, with_seeds)
    for share in one.row_shares[:1]:
        row[f"With {share:.0%} of its rows"] = one.text(percent, "by_rows", 0, "strongest")
    return row | {"Pareto": "yes" if one["pareto"] else ""}


def _table(rows: list[dict[str, str]]) -> str:
    """Lay out rows that may lack a column: a run that releases its mean has no bound on I(X;Z)."""
    titles = list(dict.fromkeys(title for row in sorted(rows, key=len, reverse=True) for title in row))
    return markdown_table([titles, *([row.get(title, "n/a") for title in titles] for row in rows)])


def _tables(combinations: list[Combination], raw: dict[str, Cell]) -> str:
    with_seeds = has_several_seeds(combinations)
    parts = ["# Sweep", _HOW_TO_READ, *([_HOW_TO_READ_SEEDS] if with_seeds else [])]
    parts += ["## Table 1: before the funnel", _table([_row_before(*item) for item in raw.items()])]
    parts.append("## Table 2: after it")
    for attribute in raw:
        rows = [_row_after(one, with_seeds) for one in combinations if one["attribute"] == attribute]
        parts += [f"### {as_text(attribute)}", _table(rows)]
    return "\n\n".join(parts) + "\n"


def summary_rows(cells: list[Cell]) -> list[list[str]]:
    """Return the headlines for a terminal: the titles, and then a row for each combination of settings."""
    combinations = combinations_of(cells)
    with_seeds = has_several_seeds(combinations)
    rows = [
        {
            "run": one["combination"] if with_seeds else one["run"],
            **({"seeds": str(len(one.runs)), "worst seed": percent(one.worst_leak)} if with_seeds else {}),
            "strongest attacker": one.text(percent, "strongest"),
            cells[0]["utility_measure"]: one.text(percent, "utility"),
            "Pareto": "yes" if one["pareto"] else "",
        }
        for one in combinations
    ]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def write_results(folder: Path, cells: list[Cell], raw: dict[str, Cell]) -> None:
    """Write the tables and plots, and mark each cell with whether its settings are on the Pareto front."""
    combinations = combinations_of(cells)
    mark_pareto_front(combinations)
    with atomic_path(folder / "tables.md") as staged:
        staged.write_text(_tables(combinations, raw), encoding="utf-8")
    columns = [*_CSV_SETTINGS, *_CSV_HEADLINES, *_CSV_DETAILS]
    write_list(folder / "results.csv", columns, ([cell.get(key) for key in columns] for cell in cells))
    write_plots(folder, combinations, raw)
