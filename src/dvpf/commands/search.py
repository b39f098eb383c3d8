"""`dvpf search`"""

import math
import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from dvpf.data.file_names import file_column
from dvpf.data.formats.writers import check_frame_format, write_frame
from dvpf.data.labels import IDENTITY, read_identities
from dvpf.data.outputs import output_file
from dvpf.data.readers import Data, read_table
from dvpf.data.splits import groups_of, subsample
from dvpf.data.table import Table, check_comparable, regrouped
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.statistics.thresholds import false_matches_allowed, match_threshold, same_person_cut
from dvpf.statistics.top_k import TopK

_PROBES_PER_PASS = 2**16
_ALARMS_TO_CALIBRATE_ON = 20  # the rate is then right to within about a quarter
_CALIBRATION_PAIRS = 2**28  # a gallery small enough for more searches than that gets them
_ROUGH_BELOW_ALARMS = 5


def _strangers_best(gallery: Table, people: np.ndarray, rate: float) -> np.ndarray:
    """Search the gallery with one row each of some of its people, who may not find themselves. Lowest first."""
    wanted = min(max(math.ceil(_ALARMS_TO_CALIBRATE_ON / rate), _CALIBRATION_PAIRS // len(gallery)), _PROBES_PER_PASS)
    firsts = np.unique(people, return_index=True)[1]
    asking = firsts[subsample(len(firsts), wanted, 0)]
    query_of = np.full(len(firsts), -1)
    query_of[people[asking]] = np.arange(len(asking))
    best = TopK(gallery.take(asking), 1)
    start = 0
    for chunk in gallery.chunks():
        best.update(chunk, query_of[people[start : start + len(chunk)]])
        start += len(chunk)
    return np.sort(best.cosines[:, 0].numpy())


def _calibrate(gallery: Table, identity: str | None, rate: float) -> float:
    """The threshold above which that share of searches for someone who is not enrolled would find a match."""
    identities = read_identities([gallery], identity)
    people = groups_of(identities, len(gallery))
    if people.max() < 1:
        raise DvpfError(f"{gallery.name} holds one person, so no threshold can be found on it. Give --threshold.")
    scores = _strangers_best(gallery, people, rate)
    alarms = false_matches_allowed(rate, len(scores) + 1)
    if alarms < _ROUGH_BELOW_ALARMS:
        outcome = (
            f"About 1 stranger in {len(scores) + 1:,} will match" if alarms == 0 else "The real rate may be twice that"
        )
        warn(
            f"The gallery is too small for a false alarm rate of {rate:g}: it was calibrated on "
            f"{len(scores):,} people, and that takes {math.ceil(_ROUGH_BELOW_ALARMS / rate):,}. {outcome}."
        )
    threshold = match_threshold(scores, rate, for_new_pairs=True)
    if identities is None and threshold > same_person_cut(gallery.shape[0]):
        warn(
            f"{gallery.name} has no identity column, yet some of its rows seem to be of one person. That makes the "
            "threshold too strict; name the column with --identity."
        )
    return threshold


def _names(table: Table, identity: str | None, rows: np.ndarray, prefix: str) -> dict[str, pd.Series]:
    columns = {"identity": table.find(identity or IDENTITY), "file": file_column(table)}
    return {prefix + key: table.column(name).take(rows).to_pandas() for key, name in columns.items() if name}


def _best_matches(gallery: Table, probes: Table, count: int) -> tuple[np.ndarray, np.ndarray]:
    cosines = []
    positions = []
    for queries in regrouped(probes.chunks(), _PROBES_PER_PASS):
        best = TopK(queries, count)
        for chunk in gallery.chunks():
            best.update(chunk)
        cosines.append(best.cosines.numpy().ravel())
        positions.append(best.positions.numpy().ravel())
    return np.concatenate(cosines), np.concatenate(positions)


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
) -> pd.DataFrame:
    """Find each probe's nearest gallery rows by cosine, exactly, and say which of them match.

    Args:
        gallery: Released vectors. With an `identity` column, a person may have several.
        probes: Vectors from the same funnel.
        output: A .parquet, .csv, .tsv or .jsonl file to write the result to.
        top_k: How many gallery rows to list for each probe.
        false_alarms: The share of searches for someone who is not in the gallery that may find a match. The
            threshold for it is found on the gallery's own people.
        threshold: Use this cosine instead, such as the one from an earlier search of the same gallery.
        column: The column that holds the vectors, if it is not "embedding".
        identity: The column that names the person, if it is not "identity".
        overwrite: Replace an earlier output.

    Returns:
        One row per probe and rank, with `probe` and `gallery_row` (counted from 0), `rank` (from 1), the names that
        the two sides have, `score`, `threshold` and `match`.

    Example:
        >>> found = dvpf.search("gallery.parquet", "probes.parquet", top_k=1)
        >>> found[found.match]
    """
    if top_k < 1 or not 0 < false_alarms < 1 or not -1 <= (threshold or 0) <= 1:
        raise DvpfError("--top-k is at least 1, --false-alarms a share such as 0.01, and --threshold a cosine.")
    if output is not None:
        check_frame_format(Path(output))
    with nullcontext() if output is None else output_file(output, overwrite, [gallery, probes]) as target:
        enrolled = read_table(gallery, column=column)
        asked = read_table(probes, column=column)
        check_comparable([enrolled, asked])
        if identity is not None:
            enrolled.column(identity)  # refuses a misspelt name
        threshold = _calibrate(enrolled, identity, false_alarms) if threshold is None else threshold
        count = min(top_k, len(enrolled))
        scores, rows = _best_matches(enrolled, asked, count)
        probe, rank = np.divmod(np.arange(len(rows)), count)
        found = pd.DataFrame(
            {
                "probe": probe,
                **_names(asked, identity, probe, "probe_"),
                "rank": rank + 1,
                "gallery_row": rows,
                **_names(enrolled, identity, rows, ""),
                "score": scores,
                "threshold": threshold,
                "match": scores > np.float32(threshold),
            }
        )
        if target is not None:
            write_frame(target, found)
        return found
