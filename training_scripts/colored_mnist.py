"""The Deep Privacy Funnel's Colored-MNIST experiment with GenPF: hide the colour, then the digit."""

from pathlib import Path
from typing import Annotated

import typer
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, run

import dvpf

PAPER_LATENT_DIM = 8  # appendix D
# The paper leaves the distortion's scale open. Colour saves the decoder some 200 nats of pixel cross-entropy and costs
# alpha times 1.1 nats of KL, so at a scale of 1 the paper's alphas all keep it.
PAPER_RECIPE = {"extends": "paper", "weights": {"distortion": 0.02}}
# name: (hidden, measured as kept, trained as utility)
EXPERIMENTS = {
    "hide-color": ("color", "digit", None),
    "hide-digit": ("digit", "color", None),
    "hide-digit-keep-color": ("digit", "color", "color"),
}


def main(
    output_dir: Path,
    source: Annotated[str | None, typer.Option(help="Folder of IDX files; the Hub otherwise.")] = None,
    colors: Annotated[str, typer.Option(help="uniform or biased.")] = "uniform",
    only: Annotated[str | None, typer.Option(help=f"One of {', '.join(EXPERIMENTS)}.")] = None,
    recipe: Recipe = "default",
    alpha: float | None = None,
    latent_dim: Annotated[int | None, typer.Option(help=f"{PAPER_LATENT_DIM} with --recipe paper.")] = None,
    rows: Rows = None,
    audit_rows: AuditRows = None,
    epochs: Epochs = None,
    quick: Quick = False,
) -> None:
    if only and only not in EXPERIMENTS:
        raise dvpf.DvpfError(f"There is no experiment {only!r}. Choose among {', '.join(EXPERIMENTS)}.")
    if recipe == "paper" and latent_dim is None:
        latent_dim = PAPER_LATENT_DIM
    data = output_dir / f"data-{colors}"
    if not (data / "train.parquet").exists():
        dvpf.dataset("colored-mnist", source, colors=colors, output_dir=data)
    train, test = at_most(data / "train.parquet", rows), at_most(data / "test.parquet", audit_rows)
    for name in [only] if only else EXPERIMENTS:
        hidden, kept, utility = EXPERIMENTS[name]
        folder = output_dir / "-".join([name, colors, *([] if recipe == "default" else [Path(recipe).stem])])
        funnel = folder / "funnel"
        dvpf.train(
            train,
            hidden,
            utility=utility,
            model="genpf",
            recipe=PAPER_RECIPE if recipe == "paper" else recipe,
            alpha=alpha,
            latent_dim=latent_dim,
            epochs=epochs,
            output_dir=funnel,
            resume=True,
        )
        metrics = dvpf.audit(
            test, hidden, funnel=funnel, utility=kept, quick=quick, output_dir=folder / "audit", overwrite=True
        )
        prior = dvpf.generate(funnel, training_data=train, output_dir=folder / "synthetic", overwrite=True)
        again = dvpf.generate(funnel, test, keep=[kept], output_dir=folder / "re-rendered", overwrite=True)
        print(name, *(f"{line['title']} {line['text']}" for line in metrics["verdict"]), sep="\n  ")
        if again["leakage"]:
            print(
                f"  Re-rendered digits give the original {hidden} away at {again['leakage'][hidden]['strongest']:.1%}."
            )
        print(
            f"  {len(prior['copies']['copies'])} of {prior['rows']} synthetic digits are near copies of training rows."
        )


if __name__ == "__main__":
    run(main)
