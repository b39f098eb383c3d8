"""The attackers' settings. A fit chooses between funnels by these attackers, so its recipe stores them."""

from dataclasses import dataclass

from dvpf.statistics.ranges import Count, Rate


@dataclass(frozen=True, kw_only=True)
class AttackSettings:
    """An older recipe takes these defaults, so they never change. The audit is tuned in `AUDIT_SETTINGS`."""

    voters: Count = 200
    vote_sharpness: Rate = 20.0  # a voter's weight is exp(this times its cosine)
    quadratic_prior_rows: Rate = 4.0  # per dimension: how hard a class's covariance is shrunk to the pooled one
    mixture_prior_rows: Rate = 3.0  # the same for a cell's covariance
    cell_dimensions: Count = 256  # full covariances cost the square of this; the widest directions are kept
    # The clusterings take these sizes in turn, since no one size is best everywhere.
    rows_per_cell: tuple[Count, Count, Count] = (250, 500, 125)
    most_cells: tuple[Count, Count, Count] = (64, 48, 96)
    cells_per_row: Count = 3
    cell_softness: Rate = 3.0  # a temperature: a row between cells counts a little for each


AUDIT_SETTINGS = AttackSettings()
