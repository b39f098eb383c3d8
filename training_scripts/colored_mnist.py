"""The Deep Privacy Funnel's Colored-MNIST experiment with GenPF: hide the colour, then the digit."""

from pathlib import Path

import typer

import dvpf

# name: (hidden, measured as kept, trained as utility)
EXPERIMENTS = {
    "hide-color": ("color", "digit", None),
    "hide-digit": ("digit", "color", None),
    "hide-digit-keep-color": ("digit", "color", "color"),
}


def main(output_dir: Path, source: str | None = None, colors: str = "uniform", only: str | None = None) -> None:
    data = output_dir / f"data-{colors}"
    train, test = data / "train.parquet", data / "test.parquet"
    if not train.exists():
        dvpf.dataset("colored-mnist", source, colors=colors, output_dir=data)
    for name in [only] if only else EXPERIMENTS:
        hidden, kept, utility = EXPERIMENTS[name]
        folder = output_dir / f"{name}-{colors}"
        run = folder / "funnel"
        dvpf.train(train, hidden, utility=utility, model="genpf", output_dir=run, resume=True)
        metrics = dvpf.audit(test, hidden, funnel=run, utility=kept, output_dir=folder / "audit", overwrite=True)
        prior = dvpf.generate(run, training_data=train, output_dir=folder / "synthetic", overwrite=True)
        again = dvpf.generate(run, test, keep=[kept], output_dir=folder / "re-rendered", overwrite=True)
        print(name, *(line["text"] for line in metrics["verdict"]), sep="\n  ")
        print(f"  Re-rendered digits give the original {hidden} away at {again['leakage'][hidden]['strongest']:.1%}.")
        print(
            f"  {len(prior['copies']['copies'])} of {prior['rows']} synthetic digits are near copies of training rows."
        )


if __name__ == "__main__":
    typer.run(main)
