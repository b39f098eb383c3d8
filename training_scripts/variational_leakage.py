"""Variational Leakage's study: what a bottleneck leaks, against beta, of an attribute it was never told about."""

from pathlib import Path
from typing import Annotated, Any

import typer
from shared_options import AuditRows, Epochs, Quick, Recipe, Rows, at_most, run

import dvpf

BETAS = [0.0001, 0.001, 0.01, 0.1, 0.5]
# name: (data set, its options, utility, sensitive)
STUDIES: dict[str, tuple[str, dict[str, Any], str, str]] = {
    "uniform": ("colored-mnist", {}, "digit", "color"),
    "biased": ("colored-mnist", {"colors": "biased"}, "digit", "color"),
    "swapped": ("colored-mnist", {}, "color", "digit"),
    "swapped-biased": ("colored-mnist", {"colors": "biased"}, "color", "digit"),
    "correlated": ("colored-mnist", {"correlation": 0.5}, "digit", "color"),
    "makeup": ("celeba", {}, "Male", "Heavy_Makeup"),
    "mouth": ("celeba", {}, "Smiling", "Mouth_Slightly_Open"),
    "hair": ("celeba", {}, "Male", "Blond_Hair"),
}


def main(
    output_dir: Path,
    study: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(STUDIES)}.")] = None,
    mnist: Annotated[str | None, typer.Option(help="Folder of IDX files; the Hub otherwise.")] = None,
    celeba: Annotated[str | None, typer.Option(help="Your copy of CelebA.")] = None,
    beta: list[float] | None = None,
    latent_dim: Annotated[list[int] | None, typer.Option(help="8 and 64 otherwise, as in the paper.")] = None,
    recipe: Recipe = "default",
    rows: Rows = None,
    audit_rows: AuditRows = None,
    epochs: Epochs = None,
    quick: Quick = False,
) -> None:
    if unknown := [name for name in study or () if name not in STUDIES]:
        raise dvpf.DvpfError(f"There is no study {unknown[0]!r}. Choose among {', '.join(STUDIES)}.")
    for name in study or [key for key, entry in STUDIES.items() if celeba or entry[0] != "celeba"]:
        dataset, options, utility, sensitive = STUDIES[name]
        data = output_dir / "-".join([dataset, *map(str, options.values())])
        if not (data / "train.parquet").exists():
            dvpf.dataset(dataset, celeba if dataset == "celeba" else mnist, output_dir=data, **options)
        folder = output_dir / (name if recipe == "default" else f"{name}-{Path(recipe).stem}")
        resizes = dataset == "celeba" and not Path(recipe).is_file()  # a recipe file sets its own image_size
        dvpf.sweep(
            at_most(data / "train.parquet", rows),
            sensitive,
            utility=utility,
            model=["vib", "club"] if name == "correlated" else "vib",
            beta=beta or BETAS,
            latent_dim=latent_dim or [8, 64],
            recipe={"extends": recipe, "image_size": [64, 64]} if resizes else recipe,
            epochs=epochs,
            test_data=at_most(data / "test.parquet", audit_rows),
            quick=quick,
            output_dir=folder,
        )
        print(f"{name}: see {folder / 'beta.png'}")


if __name__ == "__main__":
    run(main)
