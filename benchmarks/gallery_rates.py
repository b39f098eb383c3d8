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
FEWEST_IN_A_GROUP = 200
SAME_PERSON = 0.5  # the raw cosine above which two rows without identities count as one person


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


def mean_and_worst(rates: np.ndarray) -> str:
    return f"{rates.mean():.2f}, {rates.max():.2f}"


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
            f"{size} | {galleries - len(results)} | {mean_and_worst(matches)} | "
            f"{mean_and_worst(alarms)} | {verified.sum() / claims.sum():.1%}",
            flush=True,
        )


def different_people(x: np.ndarray) -> np.ndarray:
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    return x[~np.tril(unit @ unit.T > SAME_PERSON, -1).any(1)]


@app.command()
def groups(funnel: Path, table: Path, columns: list[str], galleries: int = 40) -> None:
    """Galleries whose people and strangers all share their values in COLUMNS. TABLE needs no identities."""
    rng = np.random.default_rng(0)
    print("group | people | verify: mean, worst | identify: mean, worst")
    for group, rows in pq.read_table(table).to_pandas().groupby(columns):
        everyone = different_people(np.stack(rows["embedding"]))
        if len(everyone) < FEWEST_IN_A_GROUP:
            continue
        for size in SIZES[:3]:
            results = []
            for _ in range(galleries):
                drawn, others = np.split(rng.permutation(everyone), [size])
                twice = [np.stack([x, x]) for x in drawn]  # the second is a claim, which shows the threshold
                results.append(one_gallery(funnel, twice, others, photos=1))
            matches, alarms, _, _ = np.array(results).T
            print(f"{group} | {size} | {mean_and_worst(matches)} | {mean_and_worst(alarms)}", flush=True)


def rows_left_out(gallery: Gallery, identities: list[int], rows: np.ndarray) -> list[int]:
    try:
        return [photo.row for photo in gallery.enrol_many(identities, rows).left_out]
    except GalleryError as error:
        if "Nothing was enrolled" not in str(error):
            raise
        return list(range(len(rows)))


def left_out(funnel: Path, known: list[np.ndarray], offered: list[np.ndarray], in_one_call: bool) -> tuple[int, int]:
    """Each person's `known` photos and those `offered` under their name: how many are offered, and left out."""
    first, second = ([person for person, rows in enumerate(photos) for _ in rows] for photos in (known, offered))
    with new_gallery(funnel) as gallery:
        if in_one_call:
            out = rows_left_out(gallery, first + second, np.vstack([*known, *offered]))
            return len(second), sum(row >= len(first) for row in out)
        gallery.enrol_many(first, np.vstack(known))
        return len(second), len(rows_left_out(gallery, second, np.vstack(offered)))


@app.command()
def pooling(funnel: Path, people: Path) -> None:
    """People with several photos are offered their further photos or a stranger's, in galleries of two sizes."""
    everyone = [own for own in photos_by_person(people) if len(own) > 1]
    others = everyone[SIZES[0] :] + everyone[: SIZES[0]]  # so that the stranger is in another of the small galleries
    firsts = [own[:1] for own in everyone]
    trials = {  # in one call a stranger is told only by being outnumbered
        "genuine, in one call": (firsts, [own[1:MOST_PHOTOS] for own in everyone], True),
        "genuine, later": (firsts, [own[1:MOST_PHOTOS] for own in everyone], False),
        "strangers, in one call": (
            [own[:MOST_PHOTOS] for own in everyone],
            [other[: min(len(own), MOST_PHOTOS) - 1] for own, other in zip(everyone, others, strict=True)],
            True,
        ),
        "strangers, later": (firsts, [other[:MOST_PHOTOS] for other in others], False),
    }
    for size in (SIZES[0], len(everyone)):
        galleries = [slice(start, start + size) for start in range(0, len(everyone), size)]
        for name, (known, offered, in_one_call) in trials.items():
            count, out = np.sum([left_out(funnel, known[part], offered[part], in_one_call) for part in galleries], 0)
            print(f"galleries of {size:,}, {name}: {out / count:.2%} of {count:,} photos are left out", flush=True)


@app.command()
def refused(funnel: Path, tables: list[Path]) -> None:
    """The share of each table's rows that the funnel refuses."""
    graph = Funnel(funnel)
    for table in tables:
        z, refusals = graph.release(read_rows(table))
        print(f"{table}: {len(refusals):,} of {len(z):,} rows, {len(refusals) / len(z):.3%}")


if __name__ == "__main__":
    app()
