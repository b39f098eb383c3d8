"""`dvpf search`"""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from dvpf.commands.compare import blocks_to_score
from dvpf.data.labels import IDENTITY, read_identities
from dvpf.data.outputs import output_file
from dvpf.data.readers import Data, read_releases
from dvpf.data.splits import groups_of, subsample
from dvpf.data.table import Table, common_stamp, regrouped, with_spans
from dvpf.data.writers import check_frame_format, write_frame
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.runtime import process_device
from dvpf.statistics.matching import unit
from dvpf_gallery.calibration import calibrate_search, people_needed_to_search, searches_wanted
from dvpf_gallery.scores import TopK, too_many_hits
from dvpf_gallery.thresholds import Evidence, is_score

if TYPE_CHECKING:
    from dvpf.inference.loading import FunnelLike

_PROBES_PER_PASS = 2**16
_SHOWN_DUPLICATES = 5


def _on_device(rows: np.ndarray) -> torch.Tensor:
    return unit(rows).to(process_device())


def _without_failed_rows(table: Table) -> tuple[Table, np.ndarray]:
    """Return the table without its rows of NaN or zeros, and the place that each other row had."""
    if table.images is not None:
        return table, np.arange(len(table))
    is_filled = np.concatenate([chunk.any(1) for chunk in table.chunks()])
    if not is_filled.any():
        raise DvpfError(f"{table.name} holds only rows of NaN or zeros, which stand for failed embeddings.")
    if len(failed := np.flatnonzero(~is_filled)):
        warn(f"{table.place(int(failed[0]))} is all NaN or zeros ({len(failed):,} such rows), and so matches nothing.")
    return table.select(is_filled), np.flatnonzero(is_filled)


def _report_duplicates(gallery: Table, places: np.ndarray, identity: str | None, pairs: list[tuple[int, int]]) -> None:
    shown = np.array(pairs[:_SHOWN_DUPLICATES])
    if column := gallery.find(identity or IDENTITY):
        names = [gallery.column(column).take(pair).to_pylist() for pair in shown]
        found = f"holds duplicate enrolments, such as {', '.join(f'{a!r} and {b!r}' for a, b in names)}"
        remedy = "Give each person one identity."
    else:
        rows = ", ".join(f"{a} and {b}" for a, b in places[shown])
        found = f"has no identity column, yet some rows seem to be of one person, such as those at {rows}"
        remedy = "Name the column with --identity."
    warn(
        f"{gallery.name} {found}. The {len(pairs):,} pairs that were found are left out of the calibration, but any "
        f"others make the threshold too strict. {remedy}"
    )


def _evidence(tables: list[Table], of_funnel: Evidence | None) -> Evidence:
    """Return the funnel's evidence, or a stamp's copy. Decoded vectors score otherwise than releases, and have none."""
    stamp = common_stamp(tables)
    if "decoded_from" in stamp.get("funnel", {}):
        return Evidence()
    return of_funnel or Evidence.from_json(stamp.get("evidence", {}))


def _unsupported(gallery: Table, rate: float, people: int, evidence: Evidence) -> DvpfError:
    funnel = (
        "The vectors carry no impostor scores. Give the --funnel that released them (one that an earlier release "
        "trained needs `dvpf audit --attach` first)"
    )
    if evidence.impostors:
        lowest = min(evidence.impostors.thresholds)
        funnel = f"Its funnel was measured down to a false match rate of {lowest:g}. Enrol more people"
    return DvpfError(
        f"No measurement supports --false-alarms {rate:g}, so nothing is decided. That takes "
        f"{people_needed_to_search(rate):,} different people, and {gallery.name} shows {people:,}. {funnel}, ask for "
        "a higher rate, or give a --threshold that you have measured."
    )


def _calibrate(
    gallery: Table, places: np.ndarray, identity: str | None, rate: float, blocks: int, evidence: Evidence
) -> float:
    """Search the gallery with one row each of some of its people, who may not find themselves."""
    people = groups_of(read_identities([gallery], identity), len(gallery))
    firsts = np.unique(people, return_index=True)[1]
    asking = firsts[subsample(len(firsts), searches_wanted(rate, len(gallery)), 0)]
    rows = np.arange(len(gallery))
    chunks = ((_on_device(chunk), people[span], rows[span]) for span, chunk in with_spans(gallery.chunks()))
    alike = evidence.beyond_strangers(len(gallery), gallery.shape[0])
    queries = _on_device(gallery.take(asking))
    finding, duplicates = calibrate_search(queries, people[asking], chunks, rate, blocks, len(firsts), alike)
    threshold = evidence.threshold(rate / len(gallery), finding, gallery.shape[0], gain=1)
    if threshold is None:
        raise _unsupported(gallery, rate, max(finding.trials, 1), evidence)
    if pairs := [(int(asking[query]), row) for query, row in duplicates]:
        _report_duplicates(gallery, places, identity, list(dict.fromkeys((min(pair), max(pair)) for pair in pairs)))
    return threshold


def _exactly(column: pa.ChunkedArray, rows: np.ndarray) -> pd.Series:
    """Take rows of a column. With a gap, pandas would turn whole numbers into floats, and large ids into others."""
    has_gaps = column.null_count and pa.types.is_integer(column.type)
    return column.take(rows).to_pandas(types_mapper=pd.ArrowDtype if has_gaps else None)


def _names(table: Table, identity: str | None, rows: np.ndarray, prefix: str) -> dict[str, pd.Series]:
    columns = {"identity": table.find(identity or IDENTITY), "file": table.file_column}
    return {prefix + key: _exactly(table.column(name), rows) for key, name in columns.items() if name}


def _best_matches(gallery: Table, probes: Table, count: int, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    scores = []
    positions = []
    for queries in regrouped(probes.chunks(), _PROBES_PER_PASS):
        best = TopK(_on_device(queries), count, blocks)
        for chunk in gallery.chunks():
            best.update(_on_device(chunk))
        scores.append(best.scores.ravel())
        positions.append(best.positions.ravel())
    return np.concatenate(scores), np.concatenate(positions)


@explaining_memory
def search(
    gallery: Data,
    probes: Data,
    output: str | os.PathLike[str] | None = None,
    *,
    top_k: int = 5,
    false_alarms: float = 0.01,
    threshold: float | None = None,
    column: str | None = None,
    identity: str | None = None,
    overwrite: bool = False,
    blocks: int | None = None,
    funnel: "FunnelLike | None" = None,
) -> pd.DataFrame:
    """Find each probe's nearest gallery rows, exactly, and say which of them match.

    The score is the cosine or, for blinded vectors, the blinded score.

    Args:
        gallery: Released vectors. With an `identity` column, a person may have several.
        probes: Vectors from the same funnel.
        output: A .parquet, .csv, .tsv or .jsonl file to write the result to.
        top_k: How many gallery rows to list for each probe.
        false_alarms: The share of searches for someone who is not in the gallery that may find a match. The
            threshold comes from the gallery's own people and the funnel's impostor scores. If neither supports the
            rate, it raises `DvpfError`.
        threshold: Use this score instead, such as the one from an earlier search of the same gallery.
        column: The column that holds the vectors, if it is not "embedding".
        identity: The column that names the person, if it is not "identity".
        overwrite: Replace an earlier output.
        blocks: For blinded vectors that have lost their stamp, the number of blocks.
        funnel: The funnel that released vectors without a stamp, for its blocks and its impostor scores.

    Returns:
        One row per probe and rank, with `probe` and `gallery_row` (counted from 0), `rank` (from 1), the names that
        the two sides have, `score`, `threshold` and `match`. Rows of NaN or zeros, which failed, are left out.

    Example:
        >>> found = dvpf.search("gallery.parquet", "probes.parquet", top_k=1)
        >>> found[found.match]
    """
    if top_k < 1 or not 0 < false_alarms < 1 or not is_score(threshold or 0):
        raise DvpfError("--top-k is at least 1, --false-alarms a share such as 0.01, and --threshold from -1 to 1.")
    if output is not None:
        check_frame_format(Path(output))
    with nullcontext() if output is None else output_file(output, overwrite, [gallery, probes]) as target:
        enrolled, gallery_rows = _without_failed_rows(read_releases(gallery, column))
        asked, probe_rows = _without_failed_rows(read_releases(probes, column))
        of_funnel = None
        if funnel is not None:  # `transformers` is slow to import
            from dvpf.inference.evidence import evidence_of
            from dvpf.inference.loading import load_funnel

            funnel = load_funnel(funnel)
            of_funnel = evidence_of(funnel)
        blocks = blocks_to_score([enrolled, asked], blocks, funnel)
        if identity is not None:
            enrolled.column(identity)  # refuses a misspelt name
        count = min(top_k, len(enrolled))
        if problem := too_many_hits(len(asked), count):
            raise DvpfError(problem)
        if threshold is None:
            evidence = _evidence([enrolled, asked], of_funnel)
            threshold = _calibrate(enrolled, gallery_rows, identity, false_alarms, blocks, evidence)
        scores, rows = _best_matches(enrolled, asked, count, blocks)
        probe, rank = np.divmod(np.arange(len(rows)), count)
        found = pd.DataFrame(
            {
                "probe": probe_rows[probe],
                **_names(asked, identity, probe, "probe_"),
                "rank": rank + 1,
                "gallery_row": gallery_rows[rows],
                **_names(enrolled, identity, rows, ""),
                "score": scores,
                "threshold": threshold,
                "match": scores > np.float32(threshold),
            }
        )
        if target is not None:
            write_frame(target, found)
        return found
