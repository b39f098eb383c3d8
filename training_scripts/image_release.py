"""The Deep Privacy Funnel's Remark 1 on Colored-MNIST: a DisPF that takes an image and releases an image."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, run

import dvpf
from dvpf.data.readers import read_table
from dvpf.report.figures import contact_sheet

_SHEET_COLUMNS = 16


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
    test = at_most(data / "test.parquet", audit_rows)
    dvpf.apply(funnel, test, released, keep="digit", decoded=True, overwrite=True)
    first = np.arange(min(_SHEET_COLUMNS, len(test)))
    contact_sheet(output_dir / "sheet.png", {"input": test.take(first), "released": read_table(released).take(first)})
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
