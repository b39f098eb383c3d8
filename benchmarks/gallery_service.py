"""The `Gallery` as a service uses it. FUNNEL is the file that `dvpf export` wrote, and STORE must be new."""

import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow.parquet as pq
import typer

from dvpf_gallery import Gallery
from dvpf_gallery.funnel import Funnel
from dvpf_gallery.scores import blinded, unit

app = typer.Typer()
CHUNK_ROWS = 10_000
REPEATS = 30


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pq.read_table(path)
    return np.stack(table["embedding"].to_numpy()), np.array(table["identity"].to_pylist())


def start_gallery(store: str, funnel: Path) -> Gallery:
    gallery = Gallery(store, funnel)
    if len(gallery):
        raise typer.BadParameter("It holds people. Give a new file, or an empty database.", param_hint="STORE")
    return gallery


def releases(rows: int, funnel: Funnel, seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for start in range(0, rows, CHUNK_ROWS):
        z = rng.standard_normal((min(CHUNK_ROWS, rows - start), funnel.space.width), np.float32)
        yield blinded(unit(z), blocks=funnel.space.blocks)


def milliseconds(work: Callable, inputs: Iterable, clock: Callable[[], float] = time.perf_counter) -> float:
    """The median over the inputs."""
    times = []
    for given in inputs:
        start = clock()
        work(given)
        times.append(1000 * (clock() - start))
    return statistics.median(times)


@app.command()
def writes(funnel: Path, stores: list[str]) -> None:
    """Enrol and delete one person in galleries that `scale` has filled. They take turns, so all meet the same load."""
    z = next(releases(1, Funnel(funnel), 1))
    galleries = [Gallery(store, funnel) for store in stores]
    name = f"benchmark {secrets.token_hex(8)}"

    def time_both(gallery: Gallery) -> tuple[float, float]:
        return milliseconds(partial(gallery.enrol, rows=z, released=True), [name]), milliseconds(gallery.delete, [name])

    medians = np.median([[time_both(gallery) for gallery in galleries] for _ in range(10 * REPEATS)], axis=0)
    for gallery, (enrolment, deletion) in zip(galleries, medians, strict=True):
        print(f"among {len(gallery):,}: one enrolment {enrolment:.1f} ms, one deletion {deletion:.1f} ms")


@app.command()
def scale(funnel: Path, store: str, people: int = 1_000_000, probes: int = 1000) -> None:
    """On random releases, beside FAISS's flat index. That scores by inner product, whatever the funnel."""
    graph = Funnel(funnel)
    asked = next(releases(max(probes, 3), graph, 1))
    gallery = start_gallery(store, funnel)
    taken = milliseconds(partial(gallery.enrol_many, range(people), released=True), [releases(people, graph, 0)])
    print(f"import: {taken / 1000:.0f} s", flush=True)
    index = faiss.IndexFlatIP(graph.space.width)
    for z in releases(people, graph, 0):
        index.add(z)

    def identify(z: np.ndarray) -> None:
        gallery.identify(z, threshold=0.5, released=True)

    print(f"first probe: {milliseconds(identify, asked[:1]):.0f} ms", flush=True)
    clock = time.perf_counter if "://" in store else time.process_time  # which would miss the server's work
    for name, batches in (("one probe", asked[:3, None]), (f"{probes:,} probes", [asked[:probes]] * 2)):
        ours = milliseconds(identify, batches, clock)
        flat = milliseconds(lambda z: index.search(z, 5), batches, clock)
        print(f"{name}: {ours:,.0f} ms; FAISS: {flat:,.0f} ms; ratio {ours / flat:.2f}", flush=True)
    print(f"calibration: {milliseconds(gallery.calibrate, [0.01], clock) / 1000:.0f} s")


@app.command()
def index(data: Path, funnel: Path, store: str) -> None:
    """pgvector's index against its exact search, with FairFace's rows enrolled beside lfw/test's first photos."""
    x, people = read(data / "lfw/test.parquet")
    names, firsts, counts = np.unique(people, return_index=True, return_counts=True)
    others = np.stack(pq.read_table(data / "fairface/train.parquet")["embedding"].to_numpy())
    gallery = start_gallery(store, funnel)
    gallery.enrol_many([*map(str, names), *range(len(others))], np.vstack([x[firsts], others]))
    probes = x[[np.flatnonzero(people == name)[1] for name in names[counts > 1]]]
    gallery.calibrate()
    exact = [hits[0] for hits in gallery.identify(probes, top_k=1)]
    scan = milliseconds(gallery.identify, probes[:REPEATS])
    print(f"{len(gallery):,} people; the index is kept: {gallery.build_index()}")
    found = [hits[0] for hits in gallery.identify(probes, top_k=1)]
    same = np.mean([ours.identity == truth.identity for ours, truth in zip(found, exact, strict=True) if truth.match])
    print(f"one probe: {milliseconds(gallery.identify, probes[:REPEATS]):.1f} ms; exactly: {scan:.1f} ms")
    print(f"it finds {same:.1%} of the matches that the exact search finds")


@app.command()
def start(data: Path, run: Path, funnel: Path, python: Path = Path(sys.executable)) -> None:
    """From starting Python to the first verification. `--python` is that of an installation of the gallery alone."""
    x, people = read(data / "lfw/test.parquet")
    with tempfile.TemporaryDirectory() as folder:
        Gallery(f"{folder}/people.db", funnel).enrol_many(people.tolist(), x)
        np.save(f"{folder}/x.npy", x[0])
        opening = f"import numpy; x = numpy.load('{folder}/x.npy'); "
        alone = (
            f"import dvpf_gallery; gallery = dvpf_gallery.Gallery('{folder}/people.db', {str(funnel)!r}); "
            f"assert gallery.verify({people[0].item()!r}, x).match"
        )
        with_torch = f"import dvpf; assert dvpf.verify(x, x, funnel={str(run)!r}, threshold=0.5)['match']"
        commands = [[str(python), "-c", opening + alone], [sys.executable, "-c", opening + with_torch]]
        ours, torch = (milliseconds(subprocess.check_call, [command] * 3) for command in commands)
    print(f"gallery: {ours:,.0f} ms; through torch: {torch:,.0f} ms; ratio {ours / torch:.3f}")


if __name__ == "__main__":
    app()
