"""`dvpf apply`"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from accelerate import PartialState

from dvpf.arguments import as_names, check_seed
from dvpf.data.labels import IDENTITY, read_classes
from dvpf.data.names import column_key
from dvpf.data.outputs import Parts, output_file
from dvpf.data.readers import Data, read_table
from dvpf.data.screening import refused_rows
from dvpf.data.splits import groups_of
from dvpf.data.table import Table
from dvpf.data.writers import Vectors, check_format, write_images, write_vectors
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.inference import threshold_notice
from dvpf.inference.evidence import evidence_of
from dvpf.inference.input_checks import PopulationCheck, screen
from dvpf.inference.loading import FunnelLike, best_device, load_funnel, run_folder_of
from dvpf.inference.releasing import KNOWN_SEED, Decoder, as_input_of, load_decoder, release_array, stamp_of
from dvpf.models.release import FunnelBase, noise_source
from dvpf.runtime import process_state, say


def _people(table: Table) -> np.ndarray:
    """Number each row's person. A row without an identity is a person of its own."""
    people = read_classes([table], IDENTITY, of_people=True).codes if table.find(IDENTITY) else None
    return groups_of(people, len(table))


def _screened(funnel: FunnelBase, table: Table, leaves_out: bool) -> np.ndarray:
    """Say which rows are released. Vectors that do not suit the funnel are refused before anything is written."""
    population = PopulationCheck(funnel, _people(table))
    is_accepted = screen(funnel, table, population)
    consequence = "Such rows are left out." if leaves_out else "Such rows are released as NaN, which matches nothing."
    for message in (*refused_rows(table, is_accepted, consequence), *population.warnings(table.name)):
        warn(message)
    return is_accepted


def _in_their_places(released: Iterable[np.ndarray], is_accepted: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the accepted rows' releases with rows of NaN between them, for an output whose rows go by position."""
    if is_accepted.all():
        yield from released
        return
    places = np.flatnonzero(is_accepted)
    start = 0
    for z in released:
        own, places = np.split(places, [len(z)])
        end = places[0] if len(places) else len(is_accepted)
        chunk = np.full((end - start, z.shape[1]), np.nan, np.float32)
        chunk[own - start] = z
        yield chunk
        start = end


@dataclass(frozen=True)
class _Releaser:
    """Turns a chunk of rows into what leaves: Z, or with a decoder X̂."""

    funnel: FunnelBase
    decoder: Decoder | None
    generator: np.random.Generator | None
    normalize: bool

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        if self.decoder is None:
            return release_array(self.funnel, chunk, self.generator, self.normalize)
        return self.decoder(release_array(self.funnel, chunk, self.generator), self.normalize)


def _released_by_all_ranks(release: _Releaser, table: Table, parts: Parts, ranks: PartialState) -> Iterator[np.ndarray]:
    count = 0
    for count, chunk in enumerate(table.chunks(), 1):
        if count % ranks.num_processes == ranks.process_index:
            parts.save(count, z=release(chunk))
        elif release.generator is not None:
            release.funnel.draw_noise(len(chunk), release.generator)  # so that a seed gives what it gives on one rank
    ranks.wait_for_everyone()
    return (parts.load(number, "z") for number in range(1, count + 1))


def _name_the_measure(release: _Releaser, table: Table) -> None:
    if not threshold_notice.unusual_input(release.funnel):
        return
    first = next(table.chunks())[: threshold_notice.CALIBRATION_ROWS]
    people = _people(table)[: len(first)] if table.find(IDENTITY) else None
    trial = replace(release, generator=np.random.default_rng(0))  # its own noise, since these releases never leave
    for message in threshold_notice.measure_notice(release.funnel, trial(first), people, decoded=bool(release.decoder)):
        warn(message)


def _write(target: Path, release: _Releaser, table: Table, keep: list[str], is_accepted: np.ndarray) -> None:
    """Write the releases of `table`, the accepted rows. Without kept columns the others keep their places as NaN."""
    funnel = release.funnel
    decoder = release.decoder
    width, stamp = (funnel.input_shape[0], decoder.stamp()) if decoder else (funnel.config.latent_dim, stamp_of(funnel))
    if not decoder and (evidence := evidence_of(funnel)):
        stamp["evidence"] = evidence.to_json()
    columns = {table.find(name) or name: table.column(name) for name in keep}
    hidden = set(map(column_key, (funnel.config.provenance or {}).get("sensitive", [])))
    for name in keep:
        if column_key(name) in hidden:
            warn(f"--keep {name} writes the sensitive label itself beside the vectors. Use that file for audits only.")
    ranks = process_state()
    parts = Parts(target, "apply")
    chunks: Iterator[np.ndarray] = map(release, table.chunks())
    try:
        if ranks.num_processes > 1:
            chunks = _released_by_all_ranks(release, table, parts, ranks)
        if ranks.is_main_process and decoder and funnel.takes_images:
            write_images(target, chunks, columns, stamp)
        elif ranks.is_main_process and keep:
            write_vectors(target, Vectors(chunks, (len(table), width), columns, stamp))
        elif ranks.is_main_process:
            write_vectors(target, Vectors(_in_their_places(chunks, is_accepted), (len(is_accepted), width), {}, stamp))
    finally:
        if ranks.is_main_process:
            parts.discard()
    ranks.wait_for_everyone()


def _as_array(release: _Releaser, table: Table, is_accepted: np.ndarray) -> np.ndarray:
    released = np.concatenate(list(_in_their_places(map(release, table.chunks()), is_accepted)))
    # With no figure from these rows, so that a program that calls this in a loop is told only once.
    # Centred rows of another length, as ArcFace gives them, are too common to warn of in every such program.
    if release.decoder or threshold_notice.is_off_centre(release.funnel):
        for message in threshold_notice.measure_notice(release.funnel, decoded=release.decoder is not None):
            warn(message)
    return released


@explaining_memory
def apply(
    funnel: FunnelLike,
    data: Data,
    output: str | os.PathLike[str] | None = None,
    *,
    keep: str | Sequence[str] = (),
    labels: Data = None,
    column: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    normalize: bool = False,
    decoded: bool = False,
) -> np.ndarray | None:
    """Release one vector for each row.

    A failed embedding, or a stray row that the funnel does not accept, gives a row of NaN, which matches nothing.
    With `keep` such rows are left out instead. If most rows are of another face model, it raises `DvpfError`.

    Args:
        funnel: A run folder, a Hub id or a loaded funnel.
        data: The rows, in any form that `train` takes.
        output: The file to write. Its ending sets the format.
        keep: Columns to write beside Z. No others are written.
        labels: Labels for data that has none: a file, a table or an array.
        column: The column that holds X, if it is not "embedding" or "image".
        seed: Fixes the noise, for tests only: whoever knows it can subtract the noise.
        overwrite: Replace an earlier output.
        normalize: Scale each release to length 1, so that an inner-product index ranks and thresholds by cosine.
            A blinded release needs its own score all the same.
        decoded: Release X̂, which the run's decoder rebuilds from Z at the input's width, in place of Z. A
            funnel that takes images then releases images, to a .parquet file. A blinded funnel refuses this.

    Returns:
        Z or X̂ as an array if there is no `output`, otherwise None.

    Example:
        >>> z = dvpf.apply("runs/gender", x)
        >>> dvpf.apply("runs/gender", "gallery.parquet", "released.parquet", keep="identity")
    """
    keep = as_names(keep)
    check_seed(seed)
    if output is not None:
        check_format(Path(output), keep)
    elif keep:
        raise DvpfError("`keep` needs an `output` to write the columns to.")
    with nullcontext() if output is None else output_file(output, overwrite, [data, labels]) as target:
        folder = run_folder_of(funnel) if target and target.exists() else None
        if target and folder and target.resolve().is_relative_to(folder.resolve()):
            raise DvpfError(f"{target} is part of the funnel's folder. Write the output somewhere else.")
        model = load_funnel(funnel, device=best_device())
        if seed is not None and model.config.noise_dim:
            warn(KNOWN_SEED)
        release = _Releaser(model, load_decoder(model) if decoded else None, noise_source(seed), normalize)
        table = as_input_of(model, read_table(data, column=column, labels=labels))
        for name in keep:
            table.column(name)  # refuses a misspelt name before the rows are read
        is_accepted = _screened(model, table, leaves_out=bool(keep))
        table = table.select(is_accepted)
        if target is None:
            return _as_array(release, table, is_accepted)
        _write(target, release, table, keep, is_accepted)
    _name_the_measure(release, table)
    if blocks := model.config.blocks:
        score = threshold_notice.score_name(blocks)
        say(f"These releases are blinded. Compare them by {score}, as `dvpf search` does, not by cosine.")
    return None
