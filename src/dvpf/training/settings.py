"""The settings by which a fit checks and refines itself. As in `erasure.settings`, the defaults never change."""

from dataclasses import dataclass, field

from dvpf.statistics.ranges import Count, Rate, Share, Weight
from dvpf.training.objectives.steps import Weights


@dataclass(frozen=True)
class CheckSettings:
    held_out_share: Share = 0.15
    # Rows held out of each source. A mixture gains from every row, and its candidates differ by far more than noise.
    held_out_to_check: Count = 1000
    held_out_to_tune: Count = 3000
    most_validation_rows: Count = 8000
    # Differences this small are within the sampling error of a validation set.
    leakage_tie: float = 0.01
    utility_tie: float = 0.01
    most_utility_lost: Weight = 0.02  # matching mixtures can drop the very directions that matter, such as topics
    later_checkpoints: Count = 6


@dataclass(frozen=True)
class WidthSettings:
    """How Z's width follows from verification. A loss is a difference in TMR at FMR 1e-3."""

    usual_loss: Share = 0.03
    most_loss: Share = 0.07
    # Standard errors by which a measured loss stays under `most_loss`, so that nine new populations in ten do too.
    margin_in_errors: Weight = 1.28
    # The usual and the largest loss on made-up sightings. An estimate can be wrong, so it is allowed less.
    usual_estimated_loss: Share = 0.03
    most_estimated_loss: Share = 0.05
    roomy_share: Share = 0.65  # of the working rank; a wider Z leaves too little out to hide much
    least_share: Share = 0.1
    tolerance: Weight = 0.004  # a loss this far below the allowed one ends the search
    loss_exponent: Rate = 3.0
    most_fits: Count = 5

    sightings: Count = 6000  # made-up ones
    # Face models verify about equally well, so one with more directions has less of a person in each.
    ranks: tuple[Count, Count] = (192, 512)
    sighting_cosines: tuple[Share, Share] = (0.62, 0.575)
    cosine_lost_to_many_strata: Weight = 0.013  # real sightings lose more to a fold of many classes than these do
    sighting_deviation: Rate = 0.14
    tail_deviations: Rate = 3.2  # how far above the impostors' median one score in a thousand lies

    # Rows that verify worse than this, or that have topics and no people, get a share of the rank.
    least_raw_tmr: Share = 0.5
    fallback_share: Share = 0.44
    fallback_rank: Count = 768

    table: bool = False  # whether to measure other widths too
    enough_hidden: Share = 0.6  # of the raw rows' lead over chance, for a width to count as hiding
    least_lead: Share = 0.1  # an attribute with less is hardly there to hide


def _refinement_weights() -> Weights:
    return Weights(distortion_reduction="mean", close_pairs=1.5, leakage={"neighbours": 60.0, "moments": 0.3})


@dataclass(frozen=True)
class RefinementSettings:
    """The gradient steps that follow a mixture fit which ends in a linear map."""

    batch_size: Count = 1536
    learning_rate: Rate = 0.01
    encoder_learning_rate: Rate = 0.003
    weights: Weights = field(default_factory=_refinement_weights)
