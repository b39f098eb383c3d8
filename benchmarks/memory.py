"""Peak memory beside that for a tenth of the rows. Each measurement is a new process, libraries included."""

import os
import tempfile
from pathlib import Path

import numpy as np
import typer

import dvpf
from dvpf.data.readers import read_table
from dvpf.data.writers import Vectors, write_vectors
from timing import peak_gigabytes, report

app = typer.Typer()
os.environ["DVPF_QUIET"] = "1"
_WIDTH = 512
_RANK = 192
_SHARD_ROWS = 100_000


def write_rows(path: Path, count: int, seed: int) -> None:
    """Write made-up embeddings of a face model's width and rank, whose label `s` shifts and stretches them."""
    rng = np.random.default_rng(seed)
    s, latent = rng.integers(2, size=count), rng.standard_normal((count, _RANK), np.float32)
    latent[s == 1, :8] = 1.3 * latent[s == 1, :8] + 1
    mixing = np.random.default_rng(0).standard_normal((_RANK, _WIDTH), np.float32)
    rows = read_table({"embedding": latent @ mixing, "s": s})
    write_vectors(path, Vectors(rows.chunks(), (count, _WIDTH), rows.columns, {}))


def peak_in(folder: str, call: str) -> float:
    return peak_gigabytes(f"import dvpf, os; os.chdir({folder!r}); dvpf.{call}")


def train_small(folder: str) -> None:
    """Fit the default funnel as `run`, on rows that no measurement uses."""
    write_rows(Path(folder, "train.parquet"), 4000, seed=100)
    dvpf.train(Path(folder, "train.parquet"), "s", latent_dim=128, output_dir=Path(folder, "run"))


@app.command()
def rows(train: bool = True) -> None:
    """`train` and `apply` on 1,000,000 rows. With --no-train, a funnel of a few rows is applied."""
    peaks: dict[str, list[float]] = {"train": [], "apply": []} if train else {"apply": []}
    for shards in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(shards):
                write_rows(Path(folder, f"rows/{number}.parquet"), _SHARD_ROWS, seed=1 + number)
            if train:
                peaks["train"].append(peak_in(folder, "train('rows', 's', output_dir='run')"))
            else:
                train_small(folder)
            peaks["apply"].append(peak_in(folder, "apply('run', 'rows', 'z.npy')"))
    for name, (small, large) in peaks.items():
        report(f"peak memory of {name} on 1,000,000 rows", large, "on 100,000", small, "GB")


@app.command()
def audit(quick: bool = False) -> None:
    """An audit of the default funnel on 120,000 rows, with its report."""
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        train_small(folder)
        for count in (120_000, 12_000):
            write_rows(Path(folder, f"{count}.parquet"), count, seed=1)
            call = f"audit('{count}.parquet', 's', funnel='run', output_dir='{count}', quick={quick})"
            peaks.append(peak_in(folder, call))
    report(
        f"peak memory of the {'quick' if quick else 'whole'} audit on 120,000 rows",
        peaks[0],
        "on 12,000",
        peaks[1],
        "GB",
    )


if __name__ == "__main__":
    app()
