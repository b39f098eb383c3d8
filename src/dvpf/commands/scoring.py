"""Which score holds for files of released vectors."""

from collections.abc import Sequence

from dvpf.data.blinding import agreed_blocks, check_blocks, refuse_unstated_blinding, stamped_blocks
from dvpf.data.table import Table, check_comparable
from dvpf.errors import DvpfError
from dvpf.inference.loading import FunnelLike, load_funnel
from dvpf.models.release import FunnelBase


def _check_released_by(funnel: FunnelBase, table: Table) -> None:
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


def blocks_to_score(tables: Sequence[Table], blocks: int | None = None, funnel: FunnelLike | None = None) -> int:
    """For `comparison_for`, provided that the tables can be compared. `blocks` or `funnel` replaces a lost stamp."""
    check_comparable(tables)
    claims = {"--blocks": blocks, **stamped_blocks(tables)}
    if funnel is not None:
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
