"""The Deep Privacy Funnel's Figures 10 to 15, from finished sweeps. Each has a row for every source."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
from datasets import Dataset
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import ConfusionMatrixDisplay
from transformers import AutoModel, logging

import dvpf

PEOPLE = 16
PHOTOS_EACH = 20
STYLE: Any = {"font.size": 9, "savefig.dpi": 130, "legend.frameon": False, "text.parse_math": False}


@dataclass(frozen=True)
class Source:
    """One backbone on one data set."""

    name: str
    folder: Path
    runs: pd.DataFrame  # what dvpf.sweep returned
    test: pd.DataFrame
    people: pd.DataFrame | None  # rows with identities

    def narrowest(self, attribute: str) -> pd.DataFrame:
        """The runs at the narrowest width, by model and then by alpha."""
        own = self.runs[self.runs.attribute == attribute]
        return own[own.latent_dim == own.latent_dim.min()].sort_values(["model", "alpha"])

    def extremes(self, attribute: str) -> list[Any]:
        """The first model at its lowest and its highest alpha."""
        runs = self.narrowest(attribute)
        first = list(runs[runs.model == runs.model.iloc[0]].itertuples())
        return first[:1] + first[1:][-1:]

    def title(self, run: Any) -> str:
        title = "raw" if run is None else run.model + ("" if pd.isna(run.alpha) else f" α {run.alpha:g}")
        return f"{self.name}: {title}" if self.name else title


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Return the rows with their classes' names in place of codes, and with column names in lower case."""
    rows = table.to_pandas()
    for column, feature in Dataset(table).features.items():
        if hasattr(feature, "names"):
            rows[column] = rows[column].map(dict(enumerate(feature.names)))
    rows = rows.rename(columns=str.lower)
    if "embedding" not in rows:
        raise dvpf.DvpfError(f"A file with the columns {table.column_names[:5]} lacks 'embedding'. Run `dvpf embed`.")
    return rows


def tsne(scores: np.ndarray) -> np.ndarray:
    distances = np.sqrt((2 - 2 * scores).clip(0))
    perplexity = min(30, (len(scores) - 1) / 3)
    mapper = TSNE(metric="precomputed", init="random", perplexity=perplexity, max_iter=400, random_state=0)
    return mapper.fit_transform(distances)


def draw_map(axes: Any, source: Source, run: Any, rows: pd.DataFrame, column: str, palette: str) -> None:
    """Draw the rows as they are, or as a run releases them, coloured by a column."""
    z, blocks = np.stack(rows.embedding), 0
    if run is not None:
        folder = source.folder / "runs" / run.run
        if (folder / "best_found").exists():  # where a fit that hides next to nothing is kept
            folder /= "best_found"
        funnel = AutoModel.from_pretrained(folder)
        z, blocks = funnel(z, seed=0).z.detach().numpy(), funnel.config.blocks  # these releases are only drawn
    is_usable = np.nan_to_num(z).any(1)  # a failed embedding is zeros, and a refused row NaN
    points = tsne(dvpf.compare(z[is_usable], z[is_usable], blocks=blocks))
    axes.set_prop_cycle(color=matplotlib.color_sequences[palette])
    for label, own in pd.DataFrame(points).groupby(rows[column].to_numpy()[is_usable]):
        axes.scatter(own[0], own[1], s=9, linewidths=0, label=str(label))
    axes.set_title(source.title(run))
    axes.set_axis_off()


def panels(lengths: list[int]) -> tuple[Figure, list[list[Any]]]:
    """Return a figure with rows of so many axes."""
    figure = Figure(figsize=(4 * max(lengths), 3.4 * len(lengths)), layout="constrained")
    grid = figure.add_gridspec(len(lengths), max(lengths))
    return figure, [[figure.add_subplot(grid[row, n]) for n in range(length)] for row, length in enumerate(lengths)]


def against_alpha(sources: list[Source]) -> Figure | None:
    """Figures 10 and 11. The dashed lines are the paper's measures."""
    shown = [(one, name, runs) for one in sources for name, runs in one.runs.groupby("attribute", sort=False)]
    if all(runs.alpha.nunique() < 2 for *_, runs in shown):
        return None
    figure, grid = panels([2] * len(shown))
    for (kept, leaked), (source, attribute, runs) in zip(grid, shown, strict=True):
        measures = [
            (kept, "utility", runs.utility_measure.iloc[0], "tmr", "TMR at FMR 0.1"),
            (leaked, "strongest", "strongest attacker", "svc", "SVC"),
        ]
        leaked.axhline(100 * runs.chance.iloc[0], color="grey", linestyle=":", label="chance")
        for axes, solid, solid_name, dashed, dashed_name in measures:
            for n, ((model, width), line) in enumerate(runs.sort_values("alpha").groupby(["model", "latent_dim"])):
                axes.plot(line.alpha, 100 * line[solid], "o-", color=f"C{n}", label=f"{model}, {width} dimensions")
                axes.plot(line.alpha, 100 * line[dashed].astype(float), "s--", color=f"C{n}")
            axes.plot([], [], "s--", color="grey", label=dashed_name)
            axes.set(xscale="log", xlabel="α", ylabel=f"{solid_name} (%)", title=f"{source.name} hiding {attribute}")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.legend(fontsize=7)
    return figure


def by_attribute(sources: list[Source], attribute: str) -> Figure:
    """Figures 12 and 13. Their captions name GenPF and the text DisPF, so both are drawn, at the highest alpha."""
    shown = [[None, *source.narrowest(attribute).groupby("model").tail(1).itertuples()] for source in sources]
    figure, grid = panels([len(runs) for runs in shown])
    for source, runs, row in zip(sources, shown, grid, strict=True):
        for axes, run in zip(row, runs, strict=True):
            draw_map(axes, source, run, source.test, attribute.lower(), "tab10")
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
    return figure


def confusions(sources: list[Source], attribute: str) -> Figure | None:
    """Figure 14, for the strongest attacker. Sweeps of earlier releases recorded no confusions."""
    shown = [[run for run in one.extremes(attribute) if pd.notna(getattr(run, "confusion", None))] for one in sources]
    if not any(shown):
        return None
    figure, grid = panels([len(runs) for runs in shown])
    for source, runs, row in zip(sources, shown, grid, strict=True):
        for axes, run in zip(row, runs, strict=True):
            counts = np.array(run.confusion["counts"])
            shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
            ConfusionMatrixDisplay(shares, display_labels=run.confusion["classes"]).plot(
                ax=axes,
                cmap="Blues",
                values_format=".0f",
                xticks_rotation="vertical",
                colorbar=False,
                im_kw={"vmin": 0, "vmax": 100},
            )
            axes.set_title(f"{source.title(run)} (% of row)")
    return figure


def by_identity(sources: list[Source], attribute: str) -> Figure | None:
    """Figure 15, of the people with the most photos: most have too few to form a cluster."""
    shown = [(one, one.people, [None, *one.extremes(attribute)]) for one in sources if one.people is not None]
    if not shown:
        return None
    figure, grid = panels([len(runs) for *_, runs in shown])
    for (source, people, runs), row in zip(shown, grid, strict=True):
        chosen = people.identity.value_counts().index[:PEOPLE]
        photos = people[people.identity.isin(chosen)].groupby("identity").head(PHOTOS_EACH)
        for axes, run in zip(row, runs, strict=True):
            draw_map(axes, source, run, photos, "identity", "tab20")
    figure.suptitle(f"Each colour is one person. The funnels hide {attribute}.")
    return figure


@matplotlib.rc_context(STYLE)
def write_figures(folder: Path, sources: list[Source], attributes: list[str]) -> None:
    logging.disable_progress_bar()  # one for every funnel that is loaded
    figures = {"alpha": against_alpha(sources), "identities": by_identity(sources, attributes[0])}
    for attribute in attributes:
        name = re.sub(r"[^\w-]", "_", attribute)
        figures[f"tsne-{name}"] = by_attribute(sources, attribute)
        figures[f"confusion-{name}"] = confusions(sources, attribute)
    for name, figure in figures.items():
        if figure is not None:
            figure.savefig(folder / f"{name}.png")
