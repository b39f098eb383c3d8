"""`dvpf apply`, and comparing what it released."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dvpf.commands.options import as_names, check_seed
from dvpf.data.atomic import check_output_file
from dvpf.data.formats.vectors import column_key
from dvpf.data.formats.writers import Vectors, check_format, write_vectors
from dvpf.data.labels import IDENTITY
from dvpf.data.parts import Parts, Ranks
from dvpf.data.readers import Data, read_table
from dvpf.data.table import Table, check_alike, common_stamp
from dvpf.errors import DvpfError, warn
from dvpf.fitness import POPULATION_ROWS, unlike_training
from dvpf.loading import FunnelLike, load_funnel, run_folder_of
from dvpf.models.release import FunnelBase
from dvpf.releasing import as_input_of, best_device, release_array, stamp_of
from dvpf.statistics.neighbours import unit


def _shared_out(
    funnel: FunnelBase, table: Table, generator: np.random.Generator, parts: Parts, ranks: Ranks
) -> Iterator[np.ndarray]:
    count = 0
    for count, chunk in enumerate(table.chunks(), 1):
        if ranks.owns(count):
            parts.save(count, z=release_array(funnel, chunk, generator))
        else:
            funnel.draw_noise(len(chunk), generator)  # so that a seed gives what it gives on one rank
    ranks.wait()
    return (parts.load(number, "z") for number in range(1, count + 1))


def _check_population(funnel: FunnelBase, table: Table) -> None:
    if table.images is None:
        x = next(table.chunks())[:POPULATION_ROWS]
        names = table.column(IDENTITY)[: len(x)].to_pylist() if table.find(IDENTITY) else range(len(x))
        for message in unlike_training(funnel, table.name, x, np.array([str(name) for name in names])):
            warn(message)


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
) -> np.ndarray | None:
    """Release one vector for each row.

    Args:
        funnel: A run folder, a Hub id or a loaded funnel.
        data: The rows, in any form that `train` takes.
        output: The file to write. Its ending sets the format.
        keep: Columns to write beside Z. No others are written.
        labels: Labels for data that has none: a file, a table or an array.
        column: The column that holds X, if it is not "embedding" or "image".
        seed: Fixes the noise, for tests only: whoever knows it can subtract the noise.
        overwrite: Replace an earlier output.

    Returns:
        Z as an array if there is no `output`, otherwise None.

    Example:
        >>> z = dvpf.apply("runs/gender", x)
        >>> dvpf.apply("runs/gender", "gallery.parquet", "released.parquet", keep="identity")
    """
    keep, target = as_names(keep), None if output is None else Path(output)
    check_seed(seed)
    if target is not None:
        check_format(target, keep)
        check_output_file(target, overwrite, [data, labels])
        if (folder := run_folder_of(funnel)) and target.exists() and target.resolve().is_relative_to(folder.resolve()):
            raise DvpfError(f"{target} is part of the funnel's folder. Write the output somewhere else.")
    elif keep:
        raise DvpfError("`keep` needs an `output` to write the columns to.")
    model = load_funnel(funnel, device=best_device())
    table = as_input_of(model, read_table(data, column=column, labels=labels))
    columns = {table.find(name) or name: table.column(name) for name in keep}
    hidden = set(map(column_key, (model.config.provenance or {}).get("sensitive", [])))
    for name in keep:
        if column_key(name) in hidden:
            warn(f"--keep {name} writes the sensitive label itself beside the vectors. Use that file for audits only.")
    if seed is not None and model.config.noise_dim:
        warn("Whoever knows or guesses --seed can subtract the release noise. Leave it out for a real release.")
    _check_population(model, table)
    generator = np.random.default_rng(seed)
    chunks: Iterator[np.ndarray] = (release_array(model, chunk, generator) for chunk in table.chunks())
    if target is None:
        return np.concatenate(list(chunks))
    ranks, stamp = Ranks(), stamp_of(model)
    parts = Parts(target, "apply")
    try:
        if ranks.count > 1:
            chunks = _shared_out(model, table, generator, parts, ranks)
        if ranks.index == 0:
            write_vectors(target, Vectors(chunks, (len(table), model.config.latent_dim), columns, stamp))
    finally:
        if ranks.index == 0:
            parts.discard()
    ranks.wait()
    return None


def compare(probes: Data, gallery: Data) -> np.ndarray:
    """Score every probe against every gallery row. Files that different funnels or backbones made are refused.

    Args:
        probes: Released vectors, as a file or an array.
        gallery: The same.

    Returns:
        Cosines, [probes, gallery].

    Example:
        >>> scores = dvpf.compare("probes.parquet", "gallery.parquet")
    """
    tables = [read_table(probes), read_table(gallery)]
    common_stamp(tables)
    check_alike(tables)
    if len({"funnel" in table.stamp for table in tables}) > 1:
        warn("Only one side says which funnel released it. The scores mean nothing unless the same funnel made both.")
    first, second = (unit(table.load()) for table in tables)
    return (first @ second.T).numpy()
