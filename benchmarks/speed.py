"""The times of docs/benchmarks.md, each beside a baseline from the same run. They need an otherwise idle machine.

DATA is a folder as for faces.py, and BASELINE is the src/ folder of another checkout.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import datasets
import numpy as np
import torch
import typer
from torch.utils.data import DataLoader

import dvpf
import plain_algorithm
from dvpf.data.labels import read_classes
from dvpf.data.readers import read_table
from dvpf.training.hiding import HidesTooLittleError
from dvpf.training.loop import Loop
from timing import report, seconds

app = typer.Typer()
os.environ["DVPF_QUIET"] = "1"


def _compare_command(name: str, arguments: list[object], baseline: Path, turns: int) -> None:
    """Time a command from start to exit, in turns, so that a slow spell of the machine falls on both sides."""

    def run(environment: dict[str, str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "dvpf_cli", *map(str, arguments), "--output-dir", folder]
            subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)

    sides: list[dict[str, str]] = [{}, {"PYTHONPATH": str(baseline)}]
    times = [[seconds(partial(run, side)) for side in sides] for _ in range(turns)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    report(name, ours, "the baseline", theirs)


@app.command()
def fit(data: Path, baseline: Path, turns: int = 3) -> None:
    """The default and the blinded fit."""
    for name, flags in (("the default fit", ["--sensitive", "gender"]), ("the blinded fit", ["--blind"])):
        _compare_command(name, ["train", "--data", data / "fairface/train.parquet", *flags], baseline, turns)


@app.command()
def shapes(data: Path) -> None:
    """The default fit with many attributes, many classes and wide vectors, against the same rows with one attribute."""
    x = read_table(data / "fairface/train.parquet").load()
    rng = np.random.default_rng(0)
    signs = x @ rng.standard_normal((x.shape[1], 12)) > 0
    classes = (x @ rng.standard_normal((x.shape[1], 300))).argmax(1)
    wide = np.tanh(x @ rng.standard_normal((x.shape[1], 2048), np.float32))
    cases: dict[str, dict[str, np.ndarray]] = {
        "one attribute": {"embedding": x, "s": signs[:, 0]},
        "12 attributes": {"embedding": x, **{f"s{number}": signs[:, number] for number in range(12)}},
        "300 classes": {"embedding": x, "s": np.char.add("c", classes.astype(str))},
        "2,048-wide vectors": {"embedding": wide, "s": signs[:, 0]},
    }
    times = {}
    for name, columns in cases.items():
        times[name] = seconds(partial(_fit_whatever_it_hides, columns))
        report(name, times[name], "one attribute", times["one attribute"])


def _fit_whatever_it_hides(columns: dict[str, np.ndarray]) -> None:
    with suppress(HidesTooLittleError):  # it is raised when all the work is done
        dvpf.train(columns, [column for column in columns if column != "embedding"])


@app.command()
def epoch(data: Path) -> None:
    """An epoch of DisPF, against Algorithm 1 as it is printed."""
    table = read_table(data / "fairface/train.parquet")
    rows = {"embedding": table.load(), "gender": read_classes([table], "gender").codes}
    tensors: dict[str, Any] = {name: torch.from_numpy(values) for name, values in rows.items()}
    sources: dict[str, Any] = {
        "a datasets.Dataset": datasets.Dataset.from_dict(rows).with_format("torch"),
        "tensors in memory": torch.utils.data.StackDataset(**tensors),
    }
    loops, real = list[tuple[float, Loop]](), Loop.train
    plain: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(3):
        with mock.patch.object(Loop, "train", lambda loop: loops.append((seconds(lambda: real(loop)), loop))):
            dvpf.train(table, "gender", recipe="paper", epochs=2)
        loop = loops[-1][1]
        for name, source in sources.items():
            loader = DataLoader(source, loop.args.per_device_train_batch_size, shuffle=True, drop_last=True)
            plain[name].append(seconds(partial(plain_algorithm.epoch, loop.model.networks, loader, "gender")))
    for name, times in plain.items():
        report("an epoch", min(ours for ours, _ in loops) / 2, f"Algorithm 1 with a DataLoader over {name}", min(times))


if __name__ == "__main__":
    app()
