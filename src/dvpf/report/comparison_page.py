"""The files of `dvpf compare-audits`: a page, its plot of leakage against utility, and its table."""

import math
from collections import Counter
from itertools import cycle
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dvpf.audit.measurements import Measurements
from dvpf.data.atomic import atomic_files, remove
from dvpf.data.writers import write_frame
from dvpf.report import side_by_side
from dvpf.report.figures import SIDE_COLOURS, data_uri, panels, plot_style, save
from dvpf.report.side_by_side import COMPARISON_PAGE, Audits, have_same_rows, headline_leakage, utility
from dvpf.report.templating import TEMPLATES
from dvpf.report.text import without_middle

_PLOT = "tradeoff.png"
_PANELS_IN_A_ROW = 3
_RAW_MARKER = "*"
_MARKERS = "osD^vPX"  # so that a page in grey can be read too


def _plotted_utility(audits: Audits) -> str | None:
    """Choose the most telling of the figures that most audits have."""
    counts = Counter(title for audit in audits.values() for title in utility(audit.final))
    return max(counts, key=counts.__getitem__, default=None)


def _draw_point(axes: Axes, side: Measurements, leak: str, kept: str, label: str, marker: str, colour: str) -> None:
    x = headline_leakage(side).get(leak)
    y = utility(side).get(kept)
    if x is None or y is None or x.interval is None or x.chance is None:
        return
    axes.plot([100 * end for end in x.interval], [100 * y.value] * 2, color=colour, linewidth=1)
    size = 18 if marker == _RAW_MARKER else 7  # so that it shows behind a mechanism that changes little
    axes.plot(100 * x.value, 100 * y.value, marker, color=colour, markersize=size, label=label)
    axes.axvline(100 * x.chance, color="black", linestyle=":", linewidth=1, label="chance")


def trade_off(audits: Audits, kept: str) -> Figure:
    raw = side_by_side.shared_raw(audits)
    sides = side_by_side.final_sides(audits)
    leaks = list(dict.fromkeys(title for side in sides.values() for title in headline_leakage(side)))
    columns = min(len(leaks), _PANELS_IN_A_ROW)
    figure, grid = panels(columns, math.ceil(len(leaks) / columns), width=6.4 if columns == 1 else 4.4, height=4)
    for axes, leak in zip(grid.flat, leaks, strict=False):
        if raw is not None:
            _draw_point(axes, raw, leak, kept, "raw", _RAW_MARKER, SIDE_COLOURS["raw"])
        for number, ((name, side), marker) in enumerate(zip(sides.items(), cycle(_MARKERS))):
            _draw_point(axes, side, leak, kept, f" {name}", marker, f"C{number}")  # a leading _ would hide it
        axes.set(xlabel=f"{without_middle(leak, 45)} (%); lower is better", ylabel=f"{without_middle(kept, 45)} (%)")
        axes.margins(0.12)
        axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
        axes.grid(alpha=0.25)
    for axes in grid.flat[len(leaks) :]:
        axes.set_visible(False)
    lines = {str(line.get_label()): line for axes in grid.flat for line in axes.get_legend_handles_labels()[0]}
    labels = [without_middle(label.strip(), 32) for label in lines]
    figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=2 * columns)
    if not have_same_rows(audits):  # the picture may travel without the page
        figure.suptitle("Not shown to be measured on the same rows", color="#9a6700")
    return figure


def write_comparison(folder: Path, audits: Audits, warnings: list[str]) -> None:
    kept = _plotted_utility(audits)
    with atomic_files(folder, last=COMPARISON_PAGE) as staged, plot_style():
        figure = trade_off(audits, kept) if kept and any(audit.groups for audit in audits.values()) else None
        if figure is None:
            remove(folder / _PLOT)  # of the comparison that this one replaces
        else:
            save(figure, staged / _PLOT)
        page = TEMPLATES.get_template("comparison.html.jinja").render(
            audits=audits,
            rows=side_by_side.table_rows(audits),
            warnings=warnings,
            same_rows=have_same_rows(audits),
            plot=figure and data_uri(figure),
            kept=kept,
            not_plotted=[name for name, audit in audits.items() if kept not in utility(audit.final)],
        )
        write_frame(staged / "comparison.csv", side_by_side.as_frame(audits))
        (staged / COMPARISON_PAGE).write_text(page, encoding="utf-8")
