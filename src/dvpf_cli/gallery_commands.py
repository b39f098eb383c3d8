"""`dvpf gallery`. It imports NumPy late, and `dvpf` with torch only for photos and the less usual tables."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from dvpf_cli import options as o
from dvpf_cli.options import option
from dvpf_cli.terminal import show, show_table

if TYPE_CHECKING:
    from dvpf_gallery import Gallery, LeftOut
    from dvpf_gallery.files import Rows
    from dvpf_gallery.funnel import Funnel

_NO_MATCH = 3
_PEOPLE_MISSING = 3

Store = Annotated[str, Argument(help="An SQLite file, or a postgresql:// URL.", metavar="STORE")]
Data = Annotated[str, Argument(help="Embeddings, the output of `dvpf apply`, a photo or a folder.", metavar="INPUT")]
FunnelFile = Annotated[Path, option("The file that `dvpf export` wrote.", "FILE")]
Backbone = Annotated[str | None, option("For photos, the backbone that the funnel was trained behind.", "NAME|PATH")]
Released = Annotated[bool, Option("--released", help="The rows are this funnel's releases, but lost their stamp.")]
PersonFolders = Annotated[bool, Option("--person-folders", help="Each photo's folder names its person.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value a line.")]


def _open(store: str, funnel: Path | None = None) -> "Gallery":
    from dvpf_gallery import Gallery

    return Gallery(store, funnel)


def _read(
    source: str,
    graph: "Funnel",
    column: str | None,
    identity: str | None = None,
    on_demand: bool = False,
    **others: Any,
) -> "Rows":
    from dvpf_gallery import GalleryError
    from dvpf_gallery.files import read_plain

    path = Path(source).expanduser()
    if not any(others.values()) and (rows := read_plain(path, column or "embedding", identity or "identity")):
        return rows
    if find_spec("dvpf") is None:
        reason = "is not an .npy or .npz of floats, or these options need more" if path.exists() else "does not exist"
        raise GalleryError(
            f"{source} {reason}. The gallery alone reads .npy, .npz and, with pyarrow, Parquet. Photos, other tables "
            "and files with a .dvpf.json beside them need all of dvpf."
        )
    from dvpf.commands.gallery_rows import read_rows

    return read_rows(source, graph, column, identity, on_demand=on_demand, **others)


def _identity_meant(gallery: "Gallery", name: str) -> str | int:
    """Return the name, or its number if the gallery knows only that, as one that began in format 1 may."""
    is_number = re.fullmatch(r"0|-?[1-9][0-9]{0,99}", name)
    return int(name) if is_number and name not in gallery and int(name) in gallery else name


def _show_records(records: Sequence[Mapping[str, object]], as_json: bool) -> None:
    def cell(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:.4f}" if isinstance(value, float) else str(value)

    if as_json:
        for record in records:
            print(json.dumps(record, default=str))
    elif records:
        show_table([list(records[0]), *([cell(value) for value in record.values()] for record in records)])


def _show_left_out(photos: list["LeftOut"], rows: "Rows") -> None:
    for photo in photos:
        file = f" ({rows.files[photo.row]})" if rows.files else ""
        show(f"Left out: index {photo.row}{file}, given as {photo.identity!r}, {photo.reason}.")


def enrol(
    store: Store,
    data: Data,
    funnel: FunnelFile,
    name: Annotated[str | None, option("The person that all the rows are of.", "IDENTITY")] = None,
    identity: o.Identity = None,
    person_folders: PersonFolders = False,
    labels: o.Labels = None,
    column: o.Column = None,
    backbone: Backbone = None,
    detector: o.Detector = None,
    released: Released = False,
    force: Annotated[bool, Option("--force", help="Pool photos even if they seem to show someone else.")] = False,
) -> None:
    """Enrol people, or add photos to them. Photos of someone else or from another face model are left out."""
    from dvpf_gallery.funnel import Funnel

    graph = Funnel(funnel)
    photos: dict[str, Any] = {"backbone": backbone, "detector": detector, "person_folders": person_folders}
    rows = _read(data, graph, column, identity, labels=labels, **photos)
    released = rows.are_released(graph) or released
    people = rows.people(identity or "identity") if name is None else []
    with _open(store, funnel) as gallery, rows.named_in_errors():
        if name is None:
            done = gallery.enrol_many(people, iter(rows.chunks), released=released, force=force)
        else:
            done = gallery.enrol(rows.one_person(name), iter(rows.chunks), released=released, force=force)
        total = len(gallery)
    _show_left_out(done.left_out, rows)
    show(f"Photos enrolled: {done.photos:,}. People they are of: {done.people:,}. People in all: {total:,}.")


def verify(
    store: Store,
    name: Annotated[str, Argument(help="The person that the rows claim to be of.", metavar="IDENTITY")],
    data: Data,
    funnel: FunnelFile,
    fmr: Annotated[float, option("Share of other people's photos that may match.")] = 1e-3,
    threshold: o.Threshold = None,
    column: o.Column = None,
    backbone: Backbone = None,
    detector: o.Detector = None,
    released: Released = False,
    as_json: Json = False,
) -> None:
    """Say whether each row is of that person. Exits with 3 unless all are."""
    from dvpf_gallery import GalleryError
    from dvpf_gallery.funnel import SAME_MODEL, Funnel, releases_of

    _open(store).close()  # or a mistyped path would start a gallery
    graph = Funnel(funnel)
    rows = _read(data, graph, column, backbone=backbone, detector=detector)
    released = rows.are_released(graph) or released
    with rows.named_in_errors():
        probes = releases_of(iter(rows.chunks), graph, graph.space, released)
        if probes.refused:
            raise GalleryError(f"{probes.first_refusal()} {SAME_MODEL}")
    with _open(store, funnel) as gallery:
        person = _identity_meant(gallery, name)
        results = [gallery.verify(person, z, fmr=fmr, threshold=threshold, released=True) for z in probes.z]
    _show_records([{**rows.label(row), **asdict(result)} for row, result in enumerate(results)], as_json)
    if not results or not all(results):
        raise Exit(_NO_MATCH)


def identify(
    store: Store,
    data: Data,
    funnel: FunnelFile,
    top_k: Annotated[int, option("People to list for each probe.")] = 5,
    false_alarms: o.FalseAlarms = 0.01,
    threshold: o.Threshold = None,
    column: o.Column = None,
    backbone: Backbone = None,
    detector: o.Detector = None,
    released: Released = False,
    as_json: Json = False,
) -> None:
    """List the people most like each row, and say which of them match."""
    from dvpf_gallery import GalleryError
    from dvpf_gallery.funnel import Funnel

    if not len(_open(store)):
        raise GalleryError("The gallery is empty. Enrol someone first.")
    graph = Funnel(funnel)
    rows = _read(data, graph, column, backbone=backbone, detector=detector)
    released = rows.are_released(graph) or released
    with _open(store, funnel) as gallery, rows.named_in_errors():
        probes = iter(rows.chunks)
        found = gallery.identify(probes, top_k=top_k, false_alarms=false_alarms, threshold=threshold, released=released)
    records = [
        {**rows.label(row), "rank": rank, "identity": hit.identity, **asdict(hit)}
        for row, hits in enumerate(found)
        for rank, hit in enumerate(hits, 1)
    ]
    _show_records(records, as_json)


def delete(store: Store, names: Annotated[list[str], Argument(help="Whom to delete.", metavar="IDENTITY...")]) -> None:
    """Delete people and their templates: all of them, or none."""
    with _open(store) as gallery:
        gallery.delete_many([_identity_meant(gallery, name) for name in names])
    for name in dict.fromkeys(names):
        show(f"Deleted {name!r}.")


def move(
    old: Annotated[str, Argument(help="The store to move from. It is never changed.", metavar="OLD_STORE")],
    new: Annotated[str, Argument(help="A new SQLite file, or a postgresql:// URL.", metavar="NEW_STORE")],
    data: Annotated[str, Argument(help="The people's raw embeddings, or their photos.", metavar="INPUT")],
    funnel: Annotated[Path, option("The new funnel, as `dvpf export` wrote it.", "FILE")],
    old_funnel: Annotated[Path | None, option("The old funnel, to check each row against its person.", "FILE")] = None,
    unchecked: Annotated[bool, Option("--unchecked", help="Trust the identities, as with a new face model.")] = False,
    identity: o.Identity = None,
    person_folders: PersonFolders = False,
    labels: o.Labels = None,
    column: o.Column = None,
    backbone: Backbone = None,
    detector: o.Detector = None,
    as_json: Json = False,
) -> None:
    """Fill a new store under a new funnel. Run it again to resume. Exits with 3 while anybody is missing."""
    from dvpf_gallery import GalleryError
    from dvpf_gallery.funnel import Funnel

    _open(old).close()  # or a mistyped path would start a gallery
    if old_funnel is None and not unchecked:
        raise GalleryError("Give --old-funnel, so that each row is checked against its person, or else --unchecked.")
    graph = Funnel(funnel)
    photos: dict[str, Any] = {"backbone": backbone, "detector": detector, "person_folders": person_folders}
    rows = _read(data, graph, column, identity, on_demand=True, labels=labels, **photos)
    if rows.are_released(graph):
        raise GalleryError(f"{rows.name} holds releases. A move needs the raw embeddings, or the photos.")
    people = rows.people(identity or "identity")
    with _open(old, old_funnel) as source, _open(new, funnel) as target:
        done = source.move_to(target, people, rows.embed or iter(rows.chunks), unchecked=unchecked)
    if as_json:
        print(json.dumps(asdict(done)))
    else:
        _show_left_out(done.left_out, rows)
        for person in done.missing:
            show(f"Missing: {person!r}")
        show(f"Rows ignored, since the old gallery does not hold their people: {done.ignored:,}.")
        show(f"People moved: {done.moved:,}. Deletions carried over: {done.deleted:,}.")
        show(f"People in the new gallery: {done.people:,}. Missing: {len(done.missing):,}.")
    if done.missing:
        raise Exit(_PEOPLE_MISSING)


def list_(
    store: Store,
    duplicates: Annotated[bool, Option("--duplicates", help="List the pairs that seem to be one person.")] = False,
    as_json: Json = False,
) -> None:
    """List the enrolled people, one a line."""
    with _open(store) as gallery:
        if duplicates:
            pairs = [{"identity": a, "other": b, "score": score} for a, b, score in gallery.duplicates()]
            _show_records(pairs, as_json)
        else:
            for person in gallery:
                print(json.dumps(person) if as_json or not str(person).isprintable() else person)


def info(store: Store, as_json: Json = False) -> None:
    """Show the gallery's size, funnel and thresholds, and whom the funnel was fitted on."""
    with _open(store) as gallery:
        facts = asdict(gallery.info())
    if as_json:
        print(json.dumps(facts))
        return
    thresholds = {f"threshold for {rate}": f"{value:.4f}" for rate, value in facts.pop("thresholds").items()}
    if fitted := facts.pop("fitted"):
        facts |= {
            "people fitted on": f"{fitted['people']} ({math.floor(1000 * fitted['share']) / 1000:.1%})",
            "people fitted on, with other photos added": fitted["partly"],
            "people not known to be fitted on": fitted["unknown"],
            "people with a trace in the funnel and no fitted row here, as after deletion": fitted["absent"],
        }
    for name, value in (facts | thresholds).items():
        if value is not None:
            show(f"{name}: {value}")


def calibrate(
    store: Store,
    false_alarms: o.FalseAlarms = 0.01,
    funnel: Annotated[Path | None, option("Store this graph's impostor scores, and use them.", "FILE")] = None,
) -> None:
    """Renew the threshold of `identify` now, so that no request waits for it."""
    _open(store).close()  # or a mistyped path would start a gallery
    with _open(store, funnel) as gallery:
        show(f"The threshold for {false_alarms:g} false alarms is {gallery.calibrate(false_alarms):.4f}.")


def index(store: Store) -> None:
    """Index a plain funnel's gallery in PostgreSQL, if the index finds what an exact search finds."""
    with _open(store) as gallery:
        is_kept = gallery.build_index()
    show("Searches now use the index." if is_kept else "The index missed too many people, so searches stay exact.")


def partition(store: Store, count: Annotated[int, Argument(help="How many partitions.", metavar="COUNT")]) -> None:
    """Spread a large gallery in PostgreSQL over partitions. Enrolments and deletions wait meanwhile."""
    with _open(store) as gallery:
        gallery.partition(count)
    show(f"Partitions: {count}.")


COMMANDS = (enrol, verify, identify, delete, move, list_, info, calibrate, index, partition)
