"""Variational Leakage's study: what a bottleneck leaks, against beta, of an attribute it was never told about."""

from pathlib import Path
from typing import Annotated, Any

import typer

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
    latent_dim: list[int] | None = None,
    epochs: int | None = None,
) -> None:
    for name in study or [key for key, entry in STUDIES.items() if celeba or entry[0] != "celeba"]:
        dataset, options, utility, sensitive = STUDIES[name]
        data = output_dir / "-".join([dataset, *map(str, options.values())])
        if not (data / "train.parquet").exists():
            dvpf.dataset(dataset, celeba if dataset == "celeba" else mnist, output_dir=data, **options)
        dvpf.sweep(
            data / "train.parquet",
            sensitive,
            utility=utility,
            model=["vib", "club"] if name == "correlated" else "vib",
            beta=beta or BETAS,
            latent_dim=latent_dim or [8, 64],
            recipe={"extends": "default", "image_size": [64, 64]} if dataset == "celeba" else "default",
            epochs=epochs,
            test_data=data / "test.parquet",
            output_dir=output_dir / name,
        )
        print(f"{name}: see {output_dir / name / 'beta.png'}")


if __name__ == "__main__":
    typer.run(main)
