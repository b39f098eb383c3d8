"""The linear funnel's settings, with the values that `--recipe linear` runs on. See docs/recipes.md."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field

from dvpf.arguments import Count, Rate, Weight
from dvpf.errors import DvpfError
from dvpf.methods.variational.config import VariationalConfig
from dvpf.models.release import FunnelBase
from dvpf.models.weights import Weights
from dvpf.training.recipes import Settings, Situation

# With `model: genpf`, its generator is trained too, and has a head start on the encoder.
WITH_A_GENERATOR: Settings = {
    "steps": [1, 4, 5, 6],
    "adversarial_every": 4,
    "warmup_share": 0.25,
    "decoder_hidden": [256],
    "learning_rate": 0.003,
    "weights": {"kl": 0.0, "output_adversary": 0.01},
}


@dataclass(frozen=True)
class MomentSettings:
    # Many subspaces match the moments. This weight picks among them one that keeps X's wide directions.
    width_preference: Weight = 0.03
    usual_log_spread: Rate = 0.45  # of a face model's variances; steeper ones are flattened, or width would be all
    start_reward_divisor: Rate = 10.0  # the eigenvector start sees larger gaps than remain later, on another scale
    moment_steps: Count = 400
    moment_step_length: Rate = 0.14  # Adam's rate times the root of the rank: how far a unit column moves at first
    class_prior_rows: Weight = 4.0  # per dimension
    most_classes: Count = 64
    most_class_numbers: Count = 2**26  # in all classes' covariances together


def refinement_weights() -> Weights:
    return Weights(distortion_reduction="mean", close_pairs=1.5, leakage={"neighbours": 60.0, "moments": 0.3})


@dataclass(frozen=True, kw_only=True)
class LinearConfig(VariationalConfig):
    recipes = ("linear",)
    starts = ("projection",)
    projects = True

    start: str = "projection"
    latent_share: Rate | None = 0.44
    release: Literal["sample", "mean"] = "mean"
    select: Literal["last", "attackers"] = "attackers"
    rows_per_person: Count | None = 10
    encoder_hidden: tuple[Count, ...] = ()
    projection: MomentSettings = field(default_factory=MomentSettings)

    # The refinement is DisPF's first step, with the close pairs as its utility.
    steps: tuple[Annotated[int, Field(ge=1, le=6)], ...] | None = (1,)
    weights: Weights = field(default_factory=refinement_weights)
    alpha_start: Weight | None = None
    latent_noise: bool = False
    iterations: Count = 1000
    batch_size: Annotated[int, Field(ge=2)] = 1536
    learning_rate: Rate = 0.01
    encoder_learning_rate: Rate | None = 0.003
    decoder_hidden: tuple[Count, ...] = ()
    classifier_hidden: tuple[Count, ...] = ()

    @classmethod
    def preset(cls, recipe: str, situation: Situation, stated: Settings) -> Settings:
        return WITH_A_GENERATOR if situation.model == "genpf" else {}

    def continued_from(self, earlier: FunnelBase) -> Self:
        if "moments" in self.weights.leakage and earlier.linear_map() is None:
            raise DvpfError("--init-from is not linear, as this recipe needs. Give that run's recipe.yaml as --recipe.")
        return super().continued_from(earlier)
