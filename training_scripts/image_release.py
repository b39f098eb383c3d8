"""The Deep Privacy Funnel's Remark 1 on Colored-MNIST: a DisPF that takes an image and releases an image."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from datasets import Dataset
from matplotlib.figure import Figure
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, parquet_rows, run

import dvpf

SHEET_COLUMNS = 16


def draw_sheet(path: Path, tables: dict[str, pa.Table]) -> None:
    """Draw the first images of each table side by side, with a strip for each table."""
    figure = Figure(figsize=(9, 0.56 * len(tables)), dpi=130, layout="constrained")
    for axes, (name, table) in zip(figure.subplots(len(tables)), tables.items(), strict=True):
        axes.imshow(np.hstack(Dataset(table)[:SHEET_COLUMNS]["image"]))
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center", fontsize=9)
    figure.savefig(path)


def main(
    output_dir: Path,
    source: Annotated[str | None, typer.Option(help="Folder of IDX files; the Hub otherwise.")] = None,
    recipe: Recipe = "redraw",
    alpha: float | None = None,
    latent_dim: int | None = None,
    rows: Rows = None,
    audit_rows: AuditRows = None,
    epochs: Epochs = None,
    quick: Quick = False,
) -> None:
    data = output_dir / "data"
    funnel = output_dir / "funnel"
    released = output_dir / "released.parquet"
    if not (data / "train.parquet").exists():
        dvpf.dataset("colored-mnist", source, output_dir=data)
    dvpf.train(
        at_most(data / "train.parquet", rows),
        "color",
        model="dispf",
        recipe=recipe,
        alpha=alpha,
        latent_dim=latent_dim,
        epochs=epochs,
        output_dir=funnel,
        resume=True,
    )
    test = parquet_rows(data / "test.parquet", audit_rows)
    dvpf.apply(funnel, test, released, keep="digit", decoded=True, overwrite=True)
    draw_sheet(output_dir / "sheet.png", {"input": test, "released": pq.read_table(released)})
    metrics = dvpf.audit(
        test,
        "color",
        funnel=funnel,
        decoded=True,
        utility="digit",
        quick=quick,
        output_dir=output_dir / "audit",
        overwrite=True,
    )
    print(*(f"{line['title']} {line['text']}" for line in metrics["verdict"]), sep="\n")


if __name__ == "__main__":
    run(main)
