"""Searching and converting files of releases. The times need an idle machine."""

import tempfile
from pathlib import Path

import faiss
import numpy as np
import typer

import dvpf
from dvpf.data.readers import Data, read_table
from timing import peak_gigabytes, report, seconds

app = typer.Typer()


def unit_rows(rows: int, width: int, seed: int) -> np.ndarray:
    x = np.random.default_rng(seed).standard_normal((rows, width), np.float32)
    faiss.normalize_L2(x)
    return x


@app.command()
def search(rows: int = 1_000_000, probes: int = 1000, width: int = 224, blocks: int = 8) -> None:
    """`dvpf.search` against building and searching FAISS's exact index, and its peak memory on files.

    FAISS's own OpenBLAS is four times slower on a processor that it does not recognise: set OPENBLAS_CORETYPE.
    """
    gallery, asked, found = unit_rows(rows, width, 0), unit_rows(probes, width, 1), {}

    def flat() -> None:
        index = faiss.IndexFlatIP(width)
        index.add(gallery)
        found["faiss"] = index.search(asked, 5)[1].ravel()

    def ours(threshold: float | None, blocks: int = 0) -> None:
        found["ours"] = dvpf.search(gallery, asked, threshold=threshold, blocks=blocks).gallery_row.to_numpy()

    dvpf.search(gallery[:10], asked, threshold=0.5)  # so that imports are not timed
    baseline = seconds(flat, 2)
    report("search with a threshold", seconds(lambda: ours(0.5), 2), "FAISS", baseline)
    report("search that calibrates", seconds(lambda: ours(None)), "FAISS", baseline)
    print(f"same rows as FAISS: {np.mean(found['ours'] == found['faiss']):.2%}")
    report("blinded search with a threshold", seconds(lambda: ours(0.5, blocks)), "FAISS", baseline)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/gallery.npy", f"{folder}/probes.npy"]
        np.save(paths[1], asked)
        for count in (rows // 10, rows):
            np.save(paths[0], gallery[:count])
            peak = peak_gigabytes(f"import dvpf; dvpf.search(*{paths}, threshold=0.5, blocks={blocks})")
            print(f"peak memory of a blinded search in {count:,} rows: {peak:.2f} GB", flush=True)


def release(funnel: Path, data: Data) -> np.ndarray:
    return np.asarray(dvpf.apply(funnel, data))


@app.command()
def convert(data: Path, old: Path, new: Path, pairs: int = 1000) -> None:
    """Move a gallery by least squares, fitted on other people's rows that went through both funnels."""
    table = read_table(data / "lfw/test.parquet")
    x, people = table.load(), table.column("identity").to_numpy()
    first = np.isin(np.arange(len(people)), np.unique(people, return_index=True)[1])
    others = read_table(data / "fairface/attack.parquet").load()[:pairs]
    for name, (source, target) in {"old to new": (old, new), "new to old": (new, old)}.items():
        linear_map = np.linalg.lstsq(release(source, others), release(target, others))[0]
        z = release(target, x)
        for kind, gallery in (("converted", release(source, x)[first] @ linear_map), ("enrolled anew", z[first])):
            rows = dvpf.search(gallery, z[~first], top_k=1, threshold=0).gallery_row
            print(f"{name}, {kind}: rank-1 {np.mean(people[first][rows] == people[~first]):.2%}", flush=True)


if __name__ == "__main__":
    app()
