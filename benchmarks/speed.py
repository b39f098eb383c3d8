"""Time and memory, each beside a baseline from the same run. Needs an otherwise idle machine."""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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
from dvpf.data.readers import read_table
from dvpf.data.writers import Vectors, write_vectors
from dvpf.faces.backbones import load_embedder
from dvpf.training.loop import Loop

app = typer.Typer()
os.environ["DVPF_QUIET"] = "1"
_PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
# Every release gives its trackers each update's figures, so their times show the epochs without what surrounds them.
_EPOCH = """
import sys, time, accelerate, numpy, dvpf
times, log = [], accelerate.Accelerator.log
accelerate.Accelerator.log = lambda *args, **kwargs: (times.append(time.perf_counter()), log(*args, **kwargs))
dvpf.train(sys.argv[1], "gender", model=sys.argv[2], recipe="paper", latent_dim=128, epochs=5)
print(*numpy.diff(times[:: len(times) // 5]))
"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def report(name: str, ours: float, baseline_name: str, baseline: float, unit: str = "s") -> None:
    print(f"{name}: {ours:.2f} {unit}; {baseline_name}: {baseline:.2f} {unit}; ratio {ours / baseline:.2f}", flush=True)


def peak_gigabytes(code: str) -> float:
    done = subprocess.run([sys.executable, "-c", f"{code}\n{_PEAK}"], check=True, stdout=subprocess.PIPE, text=True)
    *printed, peak = done.stdout.splitlines()
    for line in printed:
        print(line)
    return int(peak) / 2**20


def synthetic(rows: int, seed: int = 0, rank: int = 192) -> dict[str, np.ndarray]:
    """512 wide and by default of rank 192, like the face benchmark."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).standard_normal((rank, 512), np.float32)
    return {"embedding": rng.standard_normal((rows, rank), np.float32) @ mixing, "s": rng.integers(2, size=rows)}


@app.command()
def epoch() -> None:
    rows, loops, real = synthetic(28_000), list[tuple[float, Loop]](), Loop.train
    tensors: dict[str, Any] = {name: torch.from_numpy(values) for name, values in rows.items()}
    sources: dict[str, Any] = {
        "a datasets.Dataset": datasets.Dataset.from_dict(rows).with_format("torch"),
        "tensors in memory": torch.utils.data.StackDataset(**tensors),
    }
    plain: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(3):  # in turns, so that a slow spell of the machine cannot fall on one side alone
        with mock.patch.object(Loop, "train", lambda loop: loops.append((seconds(lambda: real(loop)), loop))):
            dvpf.train(rows, "s", recipe="paper", epochs=2)
        loop = loops[-1][1]
        for name, source in sources.items():
            loader = DataLoader(source, loop.args.per_device_train_batch_size, shuffle=True, drop_last=True)
            plain[name].append(seconds(partial(plain_algorithm.epoch, loop.model.networks, loader, "s")))
    for name, times in plain.items():
        report("an epoch", min(ours for ours, _ in loops) / 2, f"Algorithm 1 with a DataLoader over {name}", min(times))


@app.command()
def epoch_against(data: Path, other_src: Path, turns: int = 3) -> None:
    """An epoch of DisPF and of GenPF, beside that of the checkout whose src/ folder is given.

    The two run at the same time on one thread each, so that a slow spell of the machine falls on both.
    """
    for model in ("dispf", "genpf"):
        command = [sys.executable, "-c", _EPOCH, str(data / "fairface/train.parquet"), model]
        times: dict[str, list[float]] = {"": [], str(other_src): []}
        for _ in range(turns):
            environments = ({**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1"} for path in times)
            running = [subprocess.Popen(command, env=one, stdout=subprocess.PIPE) for one in environments]
            for own, process in zip(times.values(), running, strict=True):
                own += map(float, process.communicate()[0].split())
        ours, theirs = (float(np.median(own)) for own in times.values())
        report(f"an epoch of {model}", ours, "the other checkout's", theirs)


@app.command()
def apply() -> None:
    x = synthetic(200_000)["embedding"]
    for recipe in ("linear", "paper"):
        funnel = dvpf.train(synthetic(2000), "s", recipe=recipe, epochs=0)
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            np.save(source := Path(folder, "x.npy"), x)
            ours = seconds(lambda f=funnel, s=source: dvpf.apply(f, s, s.with_name("z.npy"), overwrite=True), 3)  # type: ignore[misc]
            bare = seconds(lambda f=funnel: [f(batch) for batch in torch.from_numpy(x).split(4096)], 3)  # type: ignore[misc]
        report(f"apply, {recipe} recipe", ours, "the funnel on tensors", bare)


@app.command()
def memory() -> None:
    peaks = []
    for shards in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(shards):
                rows = read_table(synthetic(100_000, number))
                write_vectors(
                    Path(folder, f"rows/{number}.parquet"), Vectors(rows.chunks(), (len(rows), 512), rows.columns, {})
                )
            start = f"import dvpf, os; os.chdir({folder!r}); "
            calls = "dvpf.train('rows', 's', output_dir='run')", "dvpf.apply('run', 'rows', 'z.npy')"
            peaks.append([peak_gigabytes(start + call) for call in calls])
    for name, small, large in zip(("train", "apply"), *peaks, strict=True):
        report(f"peak memory of {name} on 1,000,000 rows", large, "on 100,000", small, "GB")


@app.command()
def embed(images: Path, backbone: str = "timm/resnet18.a1_in1k", count: int = 320) -> None:
    table, embedder = read_table(images), load_embedder(backbone)
    table = table.select(np.arange(len(table)) < count)
    batch = np.zeros((32, *embedder.image_size, 3), np.uint8).transpose(0, 3, 1, 2)
    embedder.forward(batch)
    bare = seconds(lambda: [embedder.forward(batch) for _ in range(len(table) // 32)], 3)
    with tempfile.TemporaryDirectory() as folder, mock.patch("dvpf.commands.embed.load_embedder", lambda *_: embedder):
        ours = seconds(lambda: dvpf.embed(table, Path(folder, "x.parquet"), backbone=backbone, overwrite=True), 3)
    report("embed", ours, "forward passes", bare)


@app.command()
def fit(data: Path) -> None:
    """The default against the linear recipe: the fit, and then the forward pass."""
    table, times, funnels = read_table(data / "fairface/train.parquet"), {}, {}
    for recipe in ("default", "linear"):
        start = time.perf_counter()
        funnels[recipe] = dvpf.train(table, "gender", recipe=recipe)
        times[recipe] = time.perf_counter() - start
    report("the default fit", times["default"], "the linear recipe", times["linear"])
    batches = torch.from_numpy(table.load()).split(4096)

    def forward(recipe: str) -> float:
        with torch.no_grad():
            return seconds(lambda: [funnels[recipe](batch) for batch in batches], 5)

    report("its forward pass", forward("default"), "the linear funnel's", forward("linear"))


@app.command()
def against(train: Path, baseline: str) -> None:
    """The default and the blinded fit on TRAIN, against the command line BASELINE. Each is a new process."""

    def processor_seconds(command: list[str]) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    theirs = processor_seconds(shlex.split(baseline))
    for name, flags in (("the default fit", ["--sensitive", "gender"]), ("the blinded fit", ["--blind"])):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "dvpf_cli", "train", "--data", str(train), "--output-dir", folder, *flags]
            report(name, processor_seconds(command), "the baseline", theirs, "s of processor time")


@app.command()
def shapes(train: Path) -> None:
    """The default fit with many attributes, many classes and wide vectors, against the same rows with one attribute."""
    x = read_table(train).load()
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
        start = time.process_time()
        dvpf.train(columns, [column for column in columns if column != "embedding"])
        times[name] = time.process_time() - start
        report(name, times[name], "one attribute", times["one attribute"], "s of processor time")


@app.command()
def audit(data: Path, funnel: Path, baseline: Path) -> None:
    """The whole report, against the `dvpf` in BASELINE: the src folder of another checkout."""
    command = [sys.executable, "-m", "dvpf_cli", "audit", "--funnel", funnel, "--sensitive", "gender"]
    command += ["--attack-data", data / "fairface/attack.parquet", "--test-data", data / "fairface/test.parquet"]

    def run(**environment: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            arguments = [*map(str, command), "--verification", str(data / "lfw/test.parquet"), "--output-dir", folder]
            return seconds(
                lambda: subprocess.run(arguments, env=os.environ | environment, check=True, capture_output=True)
            )

    report("the whole report", run(), "the baseline's", run(PYTHONPATH=str(baseline)))


@app.command()
def audit_rows() -> None:
    """The whole report on ten times the rows."""
    times, peaks = [], []
    with tempfile.TemporaryDirectory() as folder:
        dvpf.train(synthetic(4000), "s", epochs=0, output_dir=Path(folder, "run"))
        for count in (120_000, 12_000):
            rows = read_table(synthetic(count, 1))
            write_vectors(Path(folder, f"{count}.parquet"), Vectors(rows.chunks(), (count, 512), rows.columns, {}))
            start = time.perf_counter()
            peaks.append(
                peak_gigabytes(
                    f"import dvpf, os; os.chdir({folder!r}); dvpf.audit('{count}.parquet', 's', funnel='run', "
                    f"output_dir='{count}')"
                )
            )
            times.append(time.perf_counter() - start)
    report("the whole report on 120,000 rows", times[0], "on 12,000", times[1])
    report("its peak memory", peaks[0], "on 12,000", peaks[1], "GB")


@app.command()
def ijbc() -> None:
    code = """
import time, numpy as np
from dvpf.audit.matching.protocols import verify_protocol
from dvpf.data.importers.protocols import Protocol, Templates
rng, images, pairs = np.random.default_rng(0), 69_000, 15_000_000
z, same = rng.standard_normal((images, 512), np.float32), rng.random(pairs, np.float32) < 0.001
first, second = rng.integers(23_000, size=(2, pairs), dtype=np.int32)
templates = Templates(np.arange(images) // 3, np.arange(images) // 2, rng.random(images))
start = time.perf_counter()
verify_protocol(z, Protocol("IJB-C", [], first, second, same, templates=templates))
ours, start = time.perf_counter() - start, time.perf_counter()
for a, b in zip(first[:500_000].reshape(50, -1), second[:500_000].reshape(50, -1)):
    (z[a] * z[b]).sum(1)
plain = 30 * (time.perf_counter() - start)
print(f"15 million pairs: {ours:.1f} s; gathering each pair, scaled up from 500,000: {plain:.1f} s")
"""
    print(f"peak memory: {peak_gigabytes(code):.2f} GB")


@app.command()
def start() -> None:
    def run(*arguments: str) -> float:
        return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 5)

    report("dvpf --help", run("-m", "dvpf_cli", "--help"), "an empty Python", run("-c", "pass"))


if __name__ == "__main__":
    app()
