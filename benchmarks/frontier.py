"""Draw the trade-off between verification and leakage, for dvpf and the baselines.

DATA is a folder with fairface/{train,attack,test,validation}.parquet and lfw/{train,test}.parquet, from any backbone.
Points already in OUTPUT_DIR are reused, so the command resumes, and several can share the seeds out.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import baselines
import dvpf
from dvpf.audit.attackers import attack
from dvpf.audit.leakage import strongest
from dvpf.audit.verification import all_pairs, verification_rows
from dvpf.audit.views import Views
from dvpf.data.atomic import write_json
from dvpf.data.labels import read_classes
from dvpf.data.readers import read_table
from dvpf.report.figures import panels, plot_style, save
from dvpf.statistics.whitening import Projection

ATTACKERS = ("linear", "quadratic", "svc", "weighted_neighbours", "tuned_neighbours")
COLOURS = {
    "raw": "black",
    "noise": "#8a8f98",
    "LEACE": "#8c564b",
    "INLP": "#e377c2",
    "IVE": "#bcbd22",
    "DisPF, paper recipe": "#ff7f0e",
    "GenPF, paper recipe": "#d62728",
    "projection alone": "#17becf",
    "default": "#1f4fd8",
}


class Benchmark:
    def __init__(self, data: Path, attribute: str, validation: bool, folder: Path) -> None:
        self.attribute, self.folder = attribute, folder
        splits = ("train", "attack", "validation" if validation else "test")
        self.tables = [read_table(data / f"fairface/{split}.parquet") for split in splits]
        self.x = [table.load() for table in self.tables]
        self.s = np.split(read_classes(self.tables, attribute).codes, np.cumsum([len(x) for x in self.x])[:-1])
        lfw = read_table(data / f"lfw/{'train' if validation else 'test'}.parquet")
        identities = read_classes([lfw], "identity").codes
        rows = verification_rows(identities)
        self.faces, self.identities = lfw.take(rows), identities[rows]

    def _funnel(self, name: str, seed: int, **options: Any) -> baselines.Release:
        run = self.folder / "runs" / f"{name}-{seed}"
        funnel = dvpf.train(self.tables[0], self.attribute, seed=seed, output_dir=run, resume=True, **options)
        return lambda rows: np.asarray(dvpf.apply(funnel, rows))

    def methods(self, seed: int, has_fixed_ones: bool) -> Iterator[tuple[str, str, Callable[[], baselines.Release]]]:
        x, s = self.x[0], self.s[0]
        rank = Projection.fit(x, whiten=False).basis.shape[1]
        for share in (None, 0.3, 0.62):
            size = share and round(share * rank)
            setting = f"{size} dimensions" if size else "default size"
            yield "default", setting, partial(self._funnel, f"default-{size}", seed, latent_dim=size)
            yield (
                "projection alone",
                setting,
                partial(self._funnel, f"projection-{size}", seed, latent_dim=size, epochs=0),
            )
        for model in ("DisPF", "GenPF"):
            for alpha in (0.1, 1, 10):
                options: dict[str, Any] = {"model": model.lower(), "recipe": "paper", "alpha": alpha}
                yield (
                    f"{model}, paper recipe",
                    f"alpha {alpha}",
                    partial(self._funnel, f"{model}-{alpha}", seed, **options),
                )
        for decibels in (3, -1):
            yield "noise", f"{decibels} dB", partial(baselines.noise, x, decibels, seed)
        yield "INLP", "20 rounds", partial(baselines.inlp, x, s, min(20, rank // (2 * s.max() + 2)), seed)
        for share in (0.67, 0.33):
            yield "IVE", f"{round(share * rank)} kept", partial(baselines.ive, x, s, round(share * rank), seed)
        if has_fixed_ones:
            yield "raw", "", lambda: lambda rows: rows
            yield "LEACE", "", partial(baselines.leace, x, s)

    def score(self, release: baselines.Release) -> dict[str, float]:
        scores = attack(Views(release(self.x[1]), release(self.x[2])), self.s[1], self.s[0].max() + 1, ATTACKERS)
        tmr = all_pairs(release(self.faces), self.identities).tmr_at(1e-3)
        return {"attacker": 100 * strongest(self.s[2], scores)[1], "tmr": 100 * tmr}


def draw(points: pd.DataFrame, attribute: str, chance: float, path: Path) -> None:
    with plot_style():
        figure, (both,) = panels(2, width=5.0, height=4.2)
        for axes in both:
            for method, colour in COLOURS.items():
                own = points.loc[method].sort_values(("tmr", "mean"))
                (x, x_spread), (y, y_spread) = (own[key].fillna(0).to_numpy().T[:2] for key in ("attacker", "tmr"))
                axes.errorbar(x, y, y_spread, x_spread, "o-", color=colour, markersize=4, linewidth=1, label=method)
            axes.set(
                xlabel=f"strongest attacker on {attribute} (%); chance is {chance:.0f}", ylabel="TMR at FMR 1e-3 (%)"
            )
            axes.set_xlim(left=chance)
            axes.grid(alpha=0.3)
        both[0].set(title="Better is up and to the left", ylim=(0, 102))
        both[1].set(title="The top, enlarged", ylim=(points["tmr", "mean"].max() - 15, points["tmr", "mean"].max() + 1))
        figure.legend(*both[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
        save(figure, path)


def main(
    data: Path, output_dir: Path, attribute: str = "gender", seed: list[int] | None = None, validation: bool = False
) -> None:
    folder = output_dir / f"{data.resolve().name}-{attribute}{'-validation' if validation else ''}"
    benchmark = Benchmark(data, attribute, validation, folder)
    for number in seed or [0, 1, 2]:
        for method, setting, fit in benchmark.methods(number, has_fixed_ones=number == (seed or [0])[0]):
            if not (path := folder / "points" / f"{method} {setting} {number * bool(setting)}.json").exists():
                write_json(path, {"method": method, "setting": setting, **benchmark.score(fit())})
    rows = pd.DataFrame(json.loads(path.read_text()) for path in (folder / "points").glob("*.json"))
    points = rows.groupby(["method", "setting"]).agg(["mean", "std", "count"])
    draw(points, attribute, 100 / (benchmark.s[0].max() + 1), folder / "frontier.png")
    print(points.round(1).to_string(), f"\nPlot: {folder / 'frontier.png'}")


if __name__ == "__main__":
    typer.run(main)
