"""`dvpf.compare`, and which score holds for files of released vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dvpf.data.readers import Data, read_releases
from dvpf.data.screening import agreed_blocks, check_blocks, refuse_unstated_blinding, stamped_blocks
from dvpf.data.table import Table, check_comparable
from dvpf.errors import DvpfError, explaining_memory
from dvpf.statistics.matching import comparison_for, unit

if TYPE_CHECKING:
    from dvpf.inference.loading import FunnelLike
    from dvpf.models.release import FunnelBase


def _check_released_by(funnel: "FunnelBase", table: Table) -> None:
    mark = table.stamp.get("funnel")
    if mark and funnel.fingerprint() != mark.get("decoded_from", mark["fingerprint"]):
        raise DvpfError(
            f"{table.name} was released by funnel {mark['fingerprint']}, and the one given is {funnel.fingerprint()}. "
            "Leave the funnel out, or give the right one."
        )
    if not mark and table.shape != (funnel.config.latent_dim,):
        raise DvpfError(
            f"{table.name} has vectors of width {table.shape[0]}, but this funnel releases width "
            f"{funnel.config.latent_dim}. Run `dvpf apply` on raw rows first."
        )


def blocks_to_score(tables: Sequence[Table], blocks: int | None = None, funnel: "FunnelLike | None" = None) -> int:
    """Return the blocks of the tables' score, if they can be compared. `blocks` or `funnel` replaces a lost stamp."""
    check_comparable(tables)
    claims = {"--blocks": blocks, **stamped_blocks(tables)}
    if funnel is not None:
        from dvpf.inference.loading import load_funnel  # `transformers` is slow to import

        model = load_funnel(funnel)
        claims["the funnel"] = model.config.blocks
        for table in tables:
            _check_released_by(model, table)
    agreed = agreed_blocks(claims)
    for table in tables:
        if agreed is None:
            refuse_unstated_blinding(table.name, next(table.chunks()))
        else:
            check_blocks(table.name, table.shape[0], agreed)
    return agreed or 0


@explaining_memory
def compare(
    probes: Data,
    gallery: Data,
    *,
    blocks: int | None = None,
    funnel: "FunnelLike | None" = None,
    column: str | None = None,
) -> np.ndarray:
    """Score every probe against every gallery row. Files that different funnels or backbones made are refused.

    Args:
        probes: Released vectors, as a file or an array.
        gallery: The same.
        blocks: For blinded vectors without a stamp, such as arrays, their funnel's `config.blocks`.
        funnel: In place of `blocks`, the funnel that released them.
        column: Where the vectors are in both files, as for `--column`.

    Returns:
        Cosines or, for blinded vectors, blinded scores: [probes, gallery]. A row of NaN or zeros scores NaN.

    Example:
        >>> scores = dvpf.compare("probes.parquet", "gallery.parquet")
        >>> scores = dvpf.compare(z_probes, z_gallery, funnel="runs/blinded")
    """
    tables = [read_releases(probes, column), read_releases(gallery, column)]
    score = comparison_for(blocks_to_score(tables, blocks, funnel))
    first, second = (unit(table.load()) for table in tables)
    scores = score(first, second)
    scores[~first.any(1)] = scores[:, ~second.any(1)] = np.nan
    return scores.numpy()
