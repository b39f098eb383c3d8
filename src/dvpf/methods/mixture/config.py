"""The mixture funnel's settings, with the values that the default fit runs on. See docs/recipes.md.

Two groups are the same for every method, and stand where they are used: `check` in training/selection.py, and
`attackers` in training/validation.py. A pair of values is for a pair of `ranks`, and a rank between them gets
a value between them.
"""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field

from dvpf.arguments import Count, Rate, Share, Weight, Whole
from dvpf.errors import DvpfError
from dvpf.methods.linear.config import WITH_A_GENERATOR, LinearConfig, MomentSettings, refinement_weights
from dvpf.methods.mixture.decoders import Decoders
from dvpf.methods.variational.config import MODELS, StepsConfig
from dvpf.models.release import FunnelBase
from dvpf.models.weights import Weights
from dvpf.statistics.cells import ClusterSettings
from dvpf.training.config import FitConfig, RankSettings
from dvpf.training.recipes import Settings, Situation, merged
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True)
class SizeSettings(RankSettings):
    """A cell takes `rows_per_cell_and_dimension`, and rows that fill fewer than `least_cells` get no fold."""

    # The working rank is the one at which the rows fill `cells_to_fill` cells, within these limits. None keeps all.
    working_ranks: tuple[Count, Count] | None = (256, 384)
    cells_to_fill: Count = 24
    most_cells: Count = 32  # a release costs cells times rank², and more of them hid no more
    rows_per_cell_and_dimension: Rate = 4.0
    least_cells: Count = 8
    most_fold_numbers: Count = 2**22  # keeps the weights under 20 MB
    # Where Z is a share of the rank, a fold widens it by these shares. Finer strata make the projection drop more of
    # what tells people apart, which a wider Z gives back.
    widening: Weight = 0.35
    widening_with_many_strata: Weight = 0.46
    many_strata: Count = 5


@dataclass(frozen=True)
class PartitionSettings:
    """How cells are found: by k-means and then EM, in at most `most_strata` strata.

    EM keeps a cell of `least_em_rows`, and the fit models one of `least_cell_rows`. Here and in the other groups, a
    prior is the number of rows per dimension at which a covariance is half believed.
    """

    sample_rows: Count = 32_000  # cells are found on these; their statistics come from all rows
    most_strata: Count = 64
    k_means_rounds: Count = 8
    em_prior_rows: Rate = 2.0  # per dimension
    least_em_rows: Count = 6
    least_cell_rows: Count = 20
    least_share: Share = 0.02  # of a row in a cell; smaller ones cost time and change nothing
    most_dimensions: Count | None = 256  # cells are found in the widest directions, where the clusters lie

    def clustering(self, em_rounds: int, dtype: torch.dtype = torch.float32) -> ClusterSettings:
        return ClusterSettings(self.k_means_rounds, em_rounds, self.em_prior_rows, self.least_em_rows, dtype)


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
class ProjectionSettings(MomentSettings):
    """The descents on the classes' moments and then on their mixtures, whose `partitions` take `em_rounds` each."""

    moment_steps: Count = 100
    mixture_steps: Count = 72
    mixture_step_length: Rate = 0.55
    # Adam's. The gradient shrinks quickly, so its usual long memory would need three times the steps.
    mixture_betas: tuple[Share, Share] = (0.25, 0.6)
    half_precision: bool = True  # for finding the partitions and for the descent, on a processor where that is faster
    mixture_weight: Weight = 40.0  # of the mixtures' distance beside the moments', at alpha 1
    damping: Rate = 0.45  # of the exponent, whose second-order form overstates the largest terms
    largest_exponent: Rate = 6.0  # beyond this the distance grows linearly, or one outlying cell would be all
    cell_prior_rows: Weight = 1.0  # per dimension
    em_rounds: Count = 3
    ranks: tuple[Whole, Whole] = (192, 288)
    partitions: tuple[Count, Count] = (12, 4)  # a partition's cost grows with the square of the rank
    step_shares: tuple[Rate, Rate] = (1.0, 0.4)  # of `mixture_steps`; a step's cost grows with the rank's cube
    most_cell_numbers: Count = 2**27  # in all cells' covariances together
    cell_start_weight: Weight = 0.0  # of the cells' covariances in the start, for a fit that may have no classes
    # Z's principal axes are scaled by their variance to minus this power. That changes no leakage, and a half would
    # whiten Z. A quarter verifies best.
    whitening: Weight = 0.25
    whitening_rank: Count = 160  # below it the power shrinks in step, since a narrow model ends in noise


@dataclass(frozen=True)
class WidthSettings:
    """How Z's width follows from verification. A loss is a difference in TMR at FMR 1e-3.

    The search tries up to `most_fits` widths, from `least_share` of the working rank. It first expects the loss to
    fall with the width to the power `loss_exponent`. The cosines of simulated pairs have the mean `sighting_cosines`
    and the spread `sighting_deviation`.
    """

    usual_loss: Share = 0.03
    most_loss: Share = 0.07
    # Standard errors by which a measured loss stays under `most_loss`, so that nine new populations in ten do too.
    margin_in_errors: Weight = 1.28
    # The usual and the largest loss on simulated pairs. An estimate can be wrong, so it is allowed less.
    usual_estimated_loss: Share = 0.03
    most_estimated_loss: Share = 0.05
    roomy_share: Share = 0.65  # of the working rank; a wider Z leaves too little out to hide much
    least_share: Share = 0.1
    tolerance: Weight = 0.004  # a loss this far below the allowed one ends the search
    loss_exponent: Rate = 3.0
    most_fits: Count = 5

    sightings: Count = 6000  # simulated pairs
    # Face models verify about equally well, so one with more directions has less of a person in each.
    ranks: tuple[Count, Count] = (192, 512)
    sighting_cosines: tuple[Share, Share] = (0.62, 0.575)
    cosine_lost_to_many_strata: Weight = 0.013  # real pairs lose more to a fold of many classes than these do
    sighting_deviation: Rate = 0.14
    tail_deviations: Rate = 3.2  # how far above the impostors' median one score in a thousand lies

    # Rows that verify worse than this, or that have topics and no people, get a share of the rank.
    least_raw_tmr: Share = 0.5
    fallback_share: Share = 0.44
    fallback_rank: Count = 768

    table: bool = True  # whether to measure other widths too
    enough_hidden: Share = 0.6  # of the raw rows' lead over chance, for a width to count as hiding
    least_lead: Share = 0.1  # an attribute with less is hardly there to hide


@dataclass(frozen=True)
class OwnPeopleSettings:
    """How the projection is aimed at the people of --enrolled. Three values are for the three numbers of `people`.

    `mean_weight` and `covariance_weight` multiply the gaps between the groupings.
    """

    people: tuple[Count, Count, Count] = (100, 1000, 2000)
    covariance_share: tuple[Share, Share, Share] = (0.5, 0.5, 0.5)  # of the way from the public covariance to theirs
    # On that covariance. Its variance is that of sampling, times this and the rank, over the root of their number.
    noise: tuple[Weight, Weight, Weight] = (0.0, 0.0, 0.0)
    # The TMR by which a fitted row matches a new photo less well than made-up sightings show.
    unseen_loss: tuple[Share, Share, Share] = (0.0, 0.0, 0.0)
    least_variance: Rate = 0.15  # of the public rows', along any direction
    softening: Rate = (
        1.0  # times `temperature`; the public cells fit these people less well, so a hard choice gains less
    )
    more_steps: Rate = 1.0  # times the projection's
    softness: Rate = 16.0  # of a person's membership of the public cells
    least_grouping: Weight = 0.007  # of the memberships' variance along it; matching one of a few people costs TMR
    groupings: tuple[Count, Count] = (2, 8)  # as many as are that large, within these limits
    mean_weight: Weight = 30.0
    covariance_weight: Weight = 0.3
    width_weight: Weight = 2.3  # of the reward for their wide directions, beside that for the public rows'
    overshoot: Weight = 0.35  # how far below chance a grouping's gap may go, in units of what an attacker can notice

    def for_people(self, values: tuple[float, ...], people: int) -> float:
        return float(np.interp(np.log(people), np.log(self.people), values))


@dataclass(frozen=True)
class RefinementSettings:
    """The linear funnel's gradient steps, which follow a fit that ends without a fold."""

    batch_size: Annotated[int, Field(ge=2)] = 1536
    learning_rate: Rate = 0.01
    encoder_learning_rate: Rate = 0.003
    weights: Weights = field(default_factory=refinement_weights)


# What changes where Z's width is a share of the rank, as for rows that do not verify: all directions are kept.
_AT_A_SHARE: Settings = {
    "sizes": {"working_ranks": None},
    "partitions": {"most_dimensions": None},
    "projection": {
        "moment_steps": 400,
        "ranks": (256, 512),
        "partitions": (12, 6),
        "step_shares": (1.0, 1.0),
        "whitening": 0.0,
    },
    "width": {"table": False},
}


@dataclass(frozen=True, kw_only=True)
class CellsConfig(FitConfig):
    """The base of the methods that fold and project Gaussian cells: this one and the blinded funnel."""

    takes_enrolled = True

    model: str = "mixture"
    alpha: Weight = 1.0
    release: Literal["sample", "mean"] = "mean"
    latent_share: Rate | None = None
    rows_per_person: Count | None = 3  # a cell that holds many rows of one person would fold that identity away
    cells: Whole | None = None  # of the fold; None takes as many as the rows support
    temperature: Rate = 4.0
    sizes: SizeSettings = field(default_factory=SizeSettings)
    partitions: PartitionSettings = field(default_factory=PartitionSettings)
    fold: FoldSettings = field(default_factory=FoldSettings)
    projection: ProjectionSettings = field(default_factory=ProjectionSettings)
    width: WidthSettings = field(default_factory=WidthSettings)
    own_people: OwnPeopleSettings = field(default_factory=OwnPeopleSettings)

    @property
    def measures_width(self) -> bool:
        return self.latent_share is None

    def usual_share(self, data: TrainingData) -> float:
        """Return Z's share of the rank. Where the width is to be measured, the fallback stands until then."""
        return (self.latent_share or self.width.fallback_share) * self.room_for(data.contrasts)

    def check_settings(self, situation: Situation) -> None:
        super().check_settings(situation)
        if self.encoder_hidden or self.architecture:
            raise ValueError(
                f"start: {self.start} builds its own encoder, so it needs encoder_hidden: [] and no architecture"
            )

    def continued_from(self, earlier: FunnelBase) -> Self:
        if earlier.projection() is None:
            raise DvpfError(
                "--init-from has hidden layers, which a mixture does not. Give that run's recipe.yaml as --recipe."
            )
        return super().continued_from(earlier)


@dataclass(frozen=True, kw_only=True)
class MixtureConfig(CellsConfig, StepsConfig):
    recipes = ("mixture",)
    starts = ("mixture",)
    title = "mixture funnel"
    models = MODELS | {"mixture": Decoders}

    start: str = "mixture"
    refinement_updates: Whole = 600
    refinement: RefinementSettings = field(default_factory=RefinementSettings)

    # These train the networks behind the encoder, which itself takes no step.
    iterations: Count = 200
    learning_rate: Rate = 0.01
    steps: tuple[Annotated[int, Field(ge=1, le=6)], ...] | None = (1,)
    alpha_start: Weight | None = None
    latent_noise: bool = False
    decoder_hidden: tuple[Count, ...] = ()
    classifier_hidden: tuple[Count, ...] = ()
    weights: Weights = field(default_factory=lambda: Weights(distortion_reduction="mean"))

    @classmethod
    def preset(cls, recipe: str, situation: Situation, stated: Settings) -> Settings:
        preset = {} if stated.get("latent_share") is None else _AT_A_SHARE
        if situation.model == "genpf":
            return merged(preset, WITH_A_GENERATOR, {"iterations": 1500, "batch_size": 512, "warmup_share": 0.0})
        return preset

    def at_a_share(self, stated: Settings) -> Self:
        """Return the config for rows whose width cannot be measured. What the user has `stated` stays."""
        own = {group: stated[group] for group in _AT_A_SHARE if group in stated}
        fallback = {
            "latent_share": self.width.fallback_share,
            "sizes": {"working_ranks": [self.width.fallback_rank] * 2},
        }
        return self.from_settings(merged(asdict(self), _AT_A_SHARE, own, fallback, {"width": asdict(self.width)}))

    def of_the_refinement(self) -> LinearConfig:
        shared: Settings = {"alpha": self.alpha, "projection": self.projection, "check": self.check}
        return LinearConfig(**vars(self.refinement), **shared, iterations=self.refinement_updates)

    def check_settings(self, situation: Situation) -> None:
        super().check_settings(situation)
        self.of_the_refinement().check_losses()
