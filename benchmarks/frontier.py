"""Draw the trade-off between verification and leakage, for dvpf and the baselines.

Points already in OUTPUT_DIR are reused, so the command resumes, and several can share the seeds out.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import baselines
import dvpf
from dvpf.data.atomic import write_json
from dvpf.data.labels import read_classes
from dvpf.data.readers import read_table
from dvpf.data.table import Table
from dvpf.models.release import FunnelBase
from dvpf.report.figures import panels, plot_style, save
from dvpf.statistics.moments import Projection
from face_data import FaceAudit, costs

COLOURS = {
    "raw": "black",
    "noise": "#8a8f98",
    "LEACE": "#8c564b",
    "INLP": "#e377c2",
    "IVE": "#bcbd22",
    "LEOPARD": "#2ca02c",
    "DisPF": "#ff7f0e",
    "GenPF": "#d62728",
    "linear recipe": "#17becf",
    "default": "#1f4fd8",
    "blinded": "#9467bd",
}
PANELS = {
    "TMR at 1e-3": "TMR at FMR 1e-3 (%)",
    "TMR at 1e-5": "TMR at FMR 1e-5 (%)",
    "open set": "search at 1 % false alarms (%)",
}
_MARKERS = {"LEACE": "x", "INLP": "+", "IVE": "1"}  # they lie on top of one another
_LOWEST_SHOWN = 70
_PAPER_WIDTH = 128  # the narrowest of the paper's three, which hides most

Method = tuple[str, str, Callable[[], FunnelBase | None]]  # its name, its setting, and how to fit it


def methods(table: Table, attribute: str, folder: Path, seed: int) -> Iterator[Method]:
    def trained(name: str, **options: Any) -> FunnelBase:
        return dvpf.train(table, attribute, seed=seed, output_dir=folder / f"{name}-{seed}", resume=True, **options)

    x, s = table.load(), read_classes([table], attribute).codes
    rank = Projection.fit(x, whiten=False).basis.shape[1]
    yield "raw", "", lambda: None
    for method, recipe, shares in (("default", "default", (0.45, 0.75)), ("linear recipe", "linear", (0.6,))):
        for width in (None, *(round(share * rank) for share in shares)):
            setting = f"{width} dimensions" if width else "default width"
            yield method, setting, partial(trained, f"{recipe}-{width}", recipe=recipe, latent_dim=width)
    yield "blinded", "default width", partial(trained, "blinded", blind=True)
    for width in (round(share * rank) for share in (0.3, 0.5)):
        yield "LEOPARD", f"{width} dimensions", partial(baselines.mmd_projection, x, s, width, seed)
    for model, alpha in product(("DisPF", "GenPF"), (0.1, 1, 10)):
        fit = partial(trained, f"{model}-{alpha}", model=model.lower(), alpha=alpha, latent_dim=_PAPER_WIDTH)
        yield model, f"alpha {alpha}", fit
    yield "noise", "3 dB", partial(baselines.noise, x, 3)
    yield "INLP", "20 rounds", partial(baselines.inlp, x, s, min(20, rank // (2 * s.max() + 2)), seed)
    yield "IVE", f"{rank // 2} kept", partial(baselines.ive, x, s, rank // 2, seed)
    yield "LEACE", "", partial(baselines.leace, x, s)


def draw(points: pd.DataFrame, attribute: str, path: Path) -> None:
    with plot_style():
        figure, (row,) = panels(len(PANELS), width=3.8, height=3.9)
        for axes, (key, title) in zip(row, PANELS.items(), strict=True):
            for method in [method for method in COLOURS if method in points.index]:
                own, colour = points.loc[method].sort_values("attacker"), COLOURS[method]
                axes.plot(
                    own["attacker"], own[key], _MARKERS.get(method, "o-"), color=colour, linewidth=1, label=method
                )
            axes.set(xlabel=f"strongest attacker on {attribute} (%)", ylabel=title, ylim=(_LOWEST_SHOWN, 101))
            axes.set_xlim(left=points["chance"].max())
            axes.grid(alpha=0.3)
        figure.suptitle("Better is up and to the left; the left edge is chance", fontsize=10)
        figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
        save(figure, path)


def main(
    data: Path,
    output_dir: Path,
    attribute: str = "gender",
    seed: list[int] | None = None,
    validation: bool = False,
    skip: list[str] | None = None,
) -> None:
    """`--skip` leaves out the points whose method or setting contains that text, and repeats."""
    folder = output_dir / f"{data.resolve().name}-{attribute}{'-validation' if validation else ''}"
    table, audit = read_table(data / "fairface/train.parquet"), FaceAudit.of_fairface(data, [attribute], validation)
    for number in seed or [0]:
        for method, setting, fit in methods(table, attribute, folder / "runs", number):
            path = folder / "audits" / f"{method} {setting} {number}.json"
            if not path.exists() and not any(text in path.name for text in skip or []):
                found = audit(fit(), attribute)
                leakage = {
                    "attacker": 100 * found.leakage[attribute].strongest,
                    "linear attacker": 100 * found.leakage[attribute].attackers["linear"].balanced_accuracy,
                    "chance": 100 * found.leakage[attribute].chance,
                }
                write_json(path, {"method": method, "setting": setting, **leakage, **costs(found)})
    rows = pd.DataFrame(json.loads(path.read_text()) for path in (folder / "audits").glob("*.json"))
    points = rows.groupby(["method", "setting"]).mean()
    draw(points, attribute, folder / "frontier.png")
    print(points.round(1).to_string(), f"\nPlot: {folder / 'frontier.png'}")


if __name__ == "__main__":
    typer.run(main)
