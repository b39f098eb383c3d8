"""The Deep Privacy Funnel's Tables 1 and 2 for one backbone: both models, three alphas, gender and race."""

from pathlib import Path
from typing import Annotated

import typer

import dvpf


def main(
    train: Path,
    test: Path,
    output_dir: Path,
    verification: Annotated[list[str], typer.Option(help="Rows with identities, and perhaps a protocol.")],
    latent_dim: Annotated[list[int] | None, typer.Option(help="The paper has 512, 256 and 128.")] = None,
    attack: Path | None = None,
    epochs: int | None = None,
) -> None:
    dvpf.sweep(
        train,
        ["gender", "race"],
        model=["dispf", "genpf"],
        alpha=[0.1, 1, 10],
        latent_dim=latent_dim,
        recipe="paper",
        epochs=epochs,
        attack_data=attack,
        test_data=test,
        verification=verification,
        output_dir=output_dir,
    )
    print((output_dir / "tables.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    typer.run(main)
