"""What a `Gallery` lets in and leaves out under default settings, on real people.

FUNNEL is the file that `dvpf export` wrote, and PEOPLE a table with the columns `embedding` and `identity`.
"""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import typer

from dvpf_gallery import Gallery, GalleryError, GalleryWarning
from dvpf_gallery.funnel import Funnel

app = typer.Typer()
SIZES = (3, 20, 100, 500)
FMR = 1e-3
FALSE_ALARMS = 0.01
MOST_PHOTOS = 5  # of one person as probes, or a few much-photographed people would decide every figure
MOST_CLAIMS = 100_000


def read_rows(path: Path) -> np.ndarray:
    return np.stack(pq.read_table(path)["embedding"].to_numpy())


def photos_by_person(path: Path) -> list[np.ndarray]:
    x, people = read_rows(path), pq.read_table(path)["identity"].to_numpy()
    return [x[people == person] for person in np.unique(people)]


@contextmanager
def new_gallery(funnel: Path) -> Iterator[Gallery]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Gallery(Path(folder, "people.db"), funnel) as gallery,
        warnings.catch_warnings(action="ignore", category=GalleryWarning),
    ):
        yield gallery


def one_gallery(funnel: Path, enrolled: list[np.ndarray], strangers: np.ndarray, photos: int) -> list[float]:
    """The two error rates as multiples of those asked for, then the genuine photos that verify, and their number."""
    with new_gallery(funnel) as gallery:
        gallery.enrol_many(np.arange(len(enrolled)).repeat(photos), np.vstack([own[:photos] for own in enrolled]))
        alarms = [hits[0].match for hits in gallery.identify(strangers, top_k=1, false_alarms=FALSE_ALARMS) if hits]
        claims = [(person, x) for person, own in enumerate(enrolled) for x in own[photos : photos + MOST_PHOTOS]]
        verified = [gallery.verify(person, x, fmr=FMR) for person, x in claims]
        # One search scores a stranger against everybody, as so many calls of `verify` would.
        lowest = min(result.threshold for result in verified)
        everyone = gallery.identify(strangers[: MOST_CLAIMS // len(enrolled)], top_k=len(enrolled), threshold=lowest)
    matches = [hit.match for hits in everyone for hit in hits]
    return [float(np.mean(matches)) / FMR, float(np.mean(alarms)) / FALSE_ALARMS, sum(map(bool, verified)), len(claims)]


@app.command()
def strangers(funnel: Path, people: Path, galleries: int = 40, photos: int = 1) -> None:
    """Galleries of people who have more than `photos` photos, each enrolled from so many. All others are strangers."""
    everyone = photos_by_person(people)
    candidates = [person for person, own in enumerate(everyone) if len(own) > photos]
    rng = np.random.default_rng(0)
    print("people | refused | verify: mean, worst | identify: mean, worst | genuine photos verified")
    for size in (size for size in SIZES if size < len(candidates)):
        results = []
        for _ in range(galleries):
            drawn = set(rng.choice(candidates, size, replace=False).tolist())
            others = np.vstack([own[:MOST_PHOTOS] for person, own in enumerate(everyone) if person not in drawn])
            try:
                results.append(one_gallery(funnel, [everyone[one] for one in drawn], rng.permutation(others), photos))
            except GalleryError as error:
                if "No measurement supports" not in str(error):
                    raise
        matches, alarms, verified, claims = np.array(results or [[np.nan] * 4]).T
        print(
            f"{size} | {galleries - len(results)} | {matches.mean():.2f}, {matches.max():.2f} | "
            f"{alarms.mean():.2f}, {alarms.max():.2f} | {verified.sum() / claims.sum():.1%}",
            flush=True,
        )


def count_left_out(gallery: Gallery, identities: list[int], rows: np.ndarray) -> int:
    try:
        return len(gallery.enrol_many(identities, rows).left_out)
    except GalleryError as error:
        if "Nothing was enrolled" not in str(error):
            raise
        return len(rows)


def left_out(funnel: Path, enrolled: list[np.ndarray], offered: list[np.ndarray]) -> list[int]:
    """Of the photos offered under each person's name: how many, and those left out in the first call or a later one."""
    firsts = np.stack([own[0] for own in enrolled])
    names = list(range(len(enrolled)))
    identities = [person for person, rows in enumerate(offered) for _ in rows]
    with new_gallery(funnel) as gallery:
        together = count_left_out(gallery, names + identities, np.vstack([firsts, *offered]))
    with new_gallery(funnel) as gallery:
        gallery.enrol_many(names, firsts)
        return [len(identities), together, count_left_out(gallery, identities, np.vstack(offered))]


@app.command()
def pooling(funnel: Path, people: Path) -> None:
    """Everyone is enrolled from one photo, and then offered their other photos, or one of a stranger."""
    everyone = photos_by_person(people)
    offered = {
        "genuine photos": [own[1:MOST_PHOTOS] for own in everyone],
        "strangers' photos": [everyone[person - SIZES[0]][-1:] for person in range(len(everyone))],
    }
    for size in (SIZES[0], len(everyone)):
        for kind, photos in offered.items():
            galleries = [slice(start, start + size) for start in range(0, len(everyone), size)]
            count, together, later = np.sum([left_out(funnel, everyone[part], photos[part]) for part in galleries], 0)
            print(
                f"galleries of {size:,}, {count:,} {kind}: {together / count:.2%} left out in the same call, "
                f"{later / count:.2%} in a later one",
                flush=True,
            )


@app.command()
def refused(funnel: Path, tables: list[Path]) -> None:
    """The share of each table's rows that the funnel refuses."""
    graph = Funnel(funnel)
    for table in tables:
        z, refusals = graph.release(read_rows(table))
        print(f"{table}: {len(refusals):,} of {len(z):,} rows, {len(refusals) / len(z):.3%}")


if __name__ == "__main__":
    app()
