"""The settings by which a fit checks and refines itself. As in `erasure.settings`, the defaults never change."""

from dataclasses import dataclass, field

from dvpf.fitting.objectives.steps import Weights
from dvpf.statistics.ranges import Count, Rate, Share, Weight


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


def _refinement_weights() -> Weights:
    return Weights(distortion_reduction="mean", close_pairs=1.5, leakage={"neighbours": 60.0, "moments": 0.3})


@dataclass(frozen=True)
class RefinementSettings:
    """The gradient steps that follow a mixture fit which ends in a linear map."""

    batch_size: Count = 1536
    learning_rate: Rate = 0.01
    encoder_learning_rate: Rate = 0.003
    weights: Weights = field(default_factory=_refinement_weights)
