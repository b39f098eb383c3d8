"""The `Gallery` as a service uses it, on an idle machine. FUNNEL is the file that `dvpf export` wrote.

The people are lfw/test's, among made-up ones with the mean and covariance of FairFace's rows. Half of the probes are
other photos of them, and half are of strangers. A million people take 6 GB of scratch files.
"""

import json
import os
import secrets
import statistics
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import faiss
import numpy as np
import pyarrow.parquet as pq
import typer

import dvpf_gallery
from dvpf_gallery import Gallery
from dvpf_gallery.funnel import Funnel
from gallery_worker import CHUNK_ROWS, fill
from timing import peak_gigabytes, report, seconds

app = typer.Typer()
PROBES = 256
REPEATS = 30
ROWS_IN_ALL_TURNS = 3_000_000  # a short turn is easily disturbed, so a small gallery gets more
PARTITIONS = 16
SIZES = [100_000, 1_000_000]
Sizes = Annotated[list[int], typer.Option()]
THIS_RELEASE = Path(dvpf_gallery.__file__).parents[1]


@dataclass
class Inputs:
    folder: Path
    funnel: str
    raw: str
    released: str
    probes: str


def embeddings(path: Path) -> np.ndarray:
    return np.stack(pq.read_table(path)["embedding"].to_numpy())


def write_inputs(data: Path, funnel: Path, people: int, folder: Path) -> Inputs:
    """Write only rows that the funnel accepts."""
    inputs = Inputs(folder, str(funnel), *(str(folder / f"{name}.npy") for name in ("raw", "released", "probes")))
    graph, rng = Funnel(funnel), np.random.default_rng(0)

    def accepted(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, refused = graph.release(x)
        return np.delete(x, list(refused), 0), np.delete(z, list(refused), 0)

    lfw = embeddings(data / "lfw/test.parquet")
    identities = pq.read_table(data / "lfw/test.parquet")["identity"].to_numpy()
    firsts = np.unique(identities, return_index=True)[1]
    probes = [rng.permutation(x) for x in (np.delete(lfw, firsts, 0), embeddings(data / "lfw/train.parquet"))]
    np.save(inputs.probes, accepted(np.vstack([x[: PROBES // 2] for x in probes]))[0])
    real = embeddings(data / "fairface/train.parquet")
    variances, axes = np.linalg.eigh(np.cov(real.T))
    mixing, mean = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32), real.mean(0)
    raw = np.lib.format.open_memmap(inputs.raw, "w+", np.float32, (people, len(mean)))
    released = np.lib.format.open_memmap(inputs.released, "w+", np.float32, (people, graph.space.width))
    x, count = lfw[firsts], 0
    while count < people:
        x, z = (rows[: people - count] for rows in accepted(x))
        raw[count : count + len(x)], released[count : count + len(x)] = x, z
        count += len(x)
        x = rng.standard_normal((CHUNK_ROWS, len(mean)), np.float32) @ mixing + mean
        x *= np.linalg.norm(real[0]) / np.linalg.norm(x, axis=1, keepdims=True)
    os.sync()  # or the first import would wait for these files
    return inputs


def in_new_process(source: Path, folder: Path, step: str, *arguments: object) -> dict:
    output = folder / "result.json"
    path = f"import sys; sys.path[:0] = {[str(source), str(Path(__file__).parent)]}"
    peak = peak_gigabytes(f"{path}; import gallery_worker; gallery_worker.run{step, list(arguments), str(output)}")
    return json.loads(output.read_text()) | {"peak": peak}


def milliseconds(work: Callable, inputs: Iterable) -> float:
    """The median over the inputs."""
    return 1000 * statistics.median(seconds(partial(work, given)) for given in inputs)


def report_times(name: str, ours: dict, theirs: dict) -> None:
    report(name, ours["seconds"], "before", theirs["seconds"])
    report("  in processor time", ours["processor"], "before", theirs["processor"])


def compare(ours: dict, theirs: dict) -> None:
    scores, earlier = np.array(ours["scores"]), np.array(theirs["scores"])
    print(f"same five people in the same order: {np.mean(np.equal(ours['people'], theirs['people']).all(1)):.2%}")
    print(f"largest difference of a score: {abs(scores - earlier).max():.1g}")
    same = np.mean(((scores > ours["threshold"]) == (earlier > theirs["threshold"])).all(1))
    print(f"same decisions: {same:.2%}, at the thresholds {ours['threshold']:.6f} and {theirs['threshold']:.6f}")


def import_and_first_search(inputs: Inputs, people: int, before: Path) -> str:
    """Return the store that this release filled."""
    stores = {THIS_RELEASE: str(inputs.folder / "people.db"), before: str(inputs.folder / "before.db")}
    for name, rows in (("embeddings", inputs.raw), ("releases", inputs.released)):
        taken = []
        for source, store in stores.items():
            Path(store).unlink(missing_ok=True)
            arguments = (store, inputs.funnel, rows, people, name == "releases")
            taken.append(in_new_process(source, inputs.folder, "fill", *arguments))
        report_times(f"import of {name}", *taken)
    ours, theirs = (
        in_new_process(source, inputs.folder, "search", store, inputs.funnel, inputs.probes)
        for source, store in stores.items()
    )
    report_times("first search, in a new process", ours, theirs)
    report("its peak memory", ours["peak"], "before", theirs["peak"], "GB")
    compare(ours, theirs)
    return stores[THIS_RELEASE]


def beside_faiss(gallery: Gallery, inputs: Inputs) -> None:
    """FAISS is given releases and scores by inner product, whatever the funnel. `identify` runs the funnel too."""
    x = np.load(inputs.probes)
    z = Funnel(inputs.funnel).release(x)[0]
    index = faiss.IndexFlatIP(z.shape[1])
    index.add(np.load(inputs.released, mmap_mode="r")[: len(gallery)])
    cores = os.cpu_count() or 1

    def flat(threads: int, batches: Iterable[np.ndarray]) -> float:
        faiss.omp_set_num_threads(threads)
        return milliseconds(partial(index.search, k=5), batches)

    some = slice(0, PROBES, PROBES // REPEATS)
    turns = [
        [milliseconds(gallery.identify, x[some]), flat(cores, z[some, None]), flat(1, z[some, None])]
        for _ in range(max(ROWS_IN_ALL_TURNS // len(gallery), 3))
    ]
    ours, on_all_cores, on_one_core = np.median(turns, 0)
    report("one identify", ours, f"FAISS on {cores} cores", on_all_cores, "ms")
    report("one identify", ours, "FAISS on one core", on_one_core, "ms")
    report(f"{len(x)} probes", milliseconds(gallery.identify, [x] * 3), "FAISS", flat(cores, [z]), "ms")


def time_requests(gallery: Gallery, x: np.ndarray) -> None:
    names = [f"visitor {number}" for number in range(REPEATS)]
    gallery.verify("person 0", x)
    requests: dict[str, Callable] = {
        "enrol": partial(gallery.enrol, rows=x),
        "verify": partial(gallery.verify, x=x),
        "delete": gallery.delete,
    }
    print(", ".join(f"one {name}: {milliseconds(work, names):.1f} ms" for name, work in requests.items()), flush=True)


def on_postgres(url: str, inputs: Inputs, in_sqlite: Gallery) -> None:
    """It works in a schema of its own, which it drops."""
    import psycopg

    people, x = len(in_sqlite), np.load(inputs.probes)[:: PROBES // 8]
    expected = [[hit.identity for hit in hits] for hits in in_sqlite.identify(x, threshold=0.5)]
    schema = f"benchmark_{secrets.token_hex(4)}"

    def store(workers: int) -> str:
        options = f"-csearch_path%3D{schema}%20-cmax_parallel_workers_per_gather%3D{workers}"
        return f"{url}{'&' if '?' in url else '?'}options={options}"

    def time_searches(name: str) -> None:
        cores = os.cpu_count() or 1
        with Gallery(store(0), inputs.funnel) as alone, Gallery(store(cores - 1), inputs.funnel) as parallel:
            is_same = [[hit.identity for hit in hits] for hits in parallel.identify(x)] == expected
            one, all_cores = (milliseconds(gallery.identify, x) for gallery in (alone, parallel))
            report(f"{name}, one identify on {cores} cores", all_cores, "on one", one, "ms")
            print(f"{people / one * 1000:,.0f} rows a second on one core; same people as in SQLite: {is_same}")
            time_requests(alone, x[0])

    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE SCHEMA {schema}")
        try:
            taken = fill(store(0), inputs.funnel, inputs.released, people, released=True)["seconds"]
            server.execute(f"VACUUM ANALYZE {schema}.dvpf_people")
            (size,) = server.execute(f"SELECT pg_total_relation_size('{schema}.dvpf_people')").fetchall()[0]
            print(f"PostgreSQL: import of releases {taken:.1f} s, {size / people:,.0f} bytes a person", flush=True)
            with Gallery(store(0), inputs.funnel) as gallery:
                print(f"calibration: {seconds(gallery.calibrate):.1f} s", flush=True)
                time_searches("one table")
                print(f"partitioning: {seconds(partial(gallery.partition, PARTITIONS)):.1f} s", flush=True)
            server.execute(f"VACUUM {schema}.dvpf_people")
            time_searches(f"{PARTITIONS} partitions")
        finally:
            server.execute(f"DROP SCHEMA {schema} CASCADE")


@app.command()
def sqlite(
    data: Path,
    funnel: Path,
    before: Annotated[Path, typer.Argument(help="The src folder of the release to compare with.")],
    people: Sizes = SIZES,
) -> None:
    """Importing and the first search beside an earlier release, and later searches beside FAISS."""
    if not (before / "dvpf_gallery").is_dir() or before.samefile(THIS_RELEASE):
        raise typer.BadParameter("It holds no other release of dvpf_gallery.", param_hint="BEFORE")
    with tempfile.TemporaryDirectory() as folder:
        inputs = write_inputs(data, funnel, max(people), Path(folder))
        for count in people:
            print(f"\n{count:,} people", flush=True)
            store = import_and_first_search(inputs, count, before)
            print(f"SQLite: {Path(store).stat().st_size / count:,.0f} bytes a person")
            with Gallery(store, funnel) as gallery:
                beside_faiss(gallery, inputs)
                time_requests(gallery, np.load(inputs.probes)[0])


@app.command()
def postgres(
    data: Path,
    funnel: Path,
    url: Annotated[str, typer.Option(envvar="DVPF_POSTGRES", help="A scratch server's URL.")],
    people: Sizes = SIZES,
) -> None:
    """The server's scan on one core and on all, in one table and in partitions."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = write_inputs(data, funnel, max(people), Path(folder))
        for count in people:
            print(f"\n{count:,} people", flush=True)
            store = f"{folder}/{count}.db"
            fill(store, inputs.funnel, inputs.released, count, released=True)
            with Gallery(store, funnel) as gallery:
                on_postgres(url, inputs, gallery)


if __name__ == "__main__":
    app()
