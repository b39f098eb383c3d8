"""The settings of the fold and the projections. docs/recipes.md describes each one.

A recipe that does not state a setting gets the default here, so these never change: a better value goes in the
built-in recipes. A pair of values is for a pair of ranks, and ranks between them get a value between them.
"""

from dataclasses import dataclass

from dvpf.statistics.cells import ClusterSettings
from dvpf.statistics.ranges import Count, Rate, Share, Weight, Whole


@dataclass(frozen=True)
class PartitionSettings:
    sample_rows: Count = 32_000  # cells are found on these; their statistics come from all rows
    most_strata: Count = 64
    k_means_rounds: Count = 8
    em_prior_rows: Rate = 2.0  # per dimension
    least_em_rows: Count = 6
    least_cell_rows: Count = 20
    least_share: Share = 0.02  # of a row in a cell; smaller ones cost time and change nothing
    most_dimensions: Count | None = None  # cells are found in the widest directions, where the clusters lie

    def clustering(self, em_rounds: int) -> ClusterSettings:
        return ClusterSettings(self.k_means_rounds, em_rounds, self.em_prior_rows, self.least_em_rows)


@dataclass(frozen=True)
class FoldSettings:
    em_rounds: Count = 4
    # A row is shared between the cells of its class. A cell that also learns from its neighbours' rows is less noisy,
    # so it needs less shrinking, and more like them, so two photos on either side of a border stay closer. At a low
    # rank the cells' densities differ less and sharing would blur them into one, so these move with the rank.
    ranks: tuple[Whole, Whole] = (0, 192)
    softness: tuple[Weight, Weight] = (0.0, 12.0)
    prior_rows: tuple[Rate, Rate] = (1.0, 0.3)  # per dimension


@dataclass(frozen=True)
class ProjectionSettings:
    # Many subspaces match the moments. This weight picks among them one that keeps X's wide directions.
    width_preference: Weight = 0.03
    usual_log_spread: Rate = 0.45  # of a face model's variances; steeper ones are flattened, or width would be all
    start_reward_divisor: Rate = 10.0  # the eigenvector start sees larger gaps than remain later, on another scale

    moment_steps: Count = 400
    moment_step_length: Rate = 0.14  # Adam's rate times the root of the rank: how far a unit column moves at first
    class_prior_rows: Weight = 4.0  # per dimension
    most_classes: Count = 64
    most_class_numbers: Count = 2**26  # in all classes' covariances together

    mixture_steps: Count = 200
    mixture_step_length: Rate = 0.55
    mixture_weight: Weight = 40.0  # of the mixtures' distance beside the moments', at alpha 1
    damping: Rate = 0.45  # of the exponent, whose second-order form overstates the largest terms
    largest_exponent: Rate = 6.0  # beyond this the distance grows linearly, or one outlying cell would be all
    cell_prior_rows: Weight = 1.0  # per dimension
    em_rounds: Count = 3
    ranks: tuple[Whole, Whole] = (256, 512)  # a partition's cost grows with the square of the rank
    partitions: tuple[Count, Count] = (12, 6)
    step_shares: tuple[Rate, Rate] = (1.0, 1.0)  # of `mixture_steps`; a step's cost grows with the rank's cube
    most_cell_numbers: Count = 2**27  # in all cells' covariances together
    cell_start_weight: Weight = 0.0  # of the cells' covariances in the start, for a fit that may have no classes

    # Z's principal axes are scaled by their variance to minus this power. That changes no leakage, and a half would
    # whiten Z. A quarter verifies best.
    whitening: Weight = 0.0
    whitening_rank: Count = 160  # below it the power shrinks in step, since a narrow model ends in noise


@dataclass(frozen=True)
class BlindingSettings:
    blocks: Count | None = None  # by default `most_blocks`, or fewer if those cost too much verification
    most_blocks: Count = 8
    unit_blocks: bool = True
    label_weight: Weight = 1.0  # of the distance between classes, beside the distance to one Gaussian
    source_exponent: Weight = 1.0  # a source counts by its share of the rows to this power


@dataclass(frozen=True)
class SizeSettings:
    noise_floor: Share = 1e-4  # of the mean variance; a direction under it holds only rounding noise
    # The working rank is the one at which the rows fill `cells_to_fill` cells, within these limits. None keeps all.
    working_ranks: tuple[Count, Count] | None = None
    cells_to_fill: Count = 24
    most_cells: Count = 32  # a release costs cells times rank², and more of them hid no more
    rows_per_cell_and_dimension: Rate = 4.0
    least_cells: Count = 8
    most_fold_numbers: Count = 2**22  # keeps the weights under 20 MB
    contrast_exponent: float = -0.025  # each further class to be matched uses up a little of the space
    # Shares of Z's width. Finer strata make the projection drop more of what tells people apart, which a wider Z
    # gives back.
    widening: Weight = 0.35
    widening_with_many_strata: Weight = 0.46
    many_strata: Count = 5
