"""The recipe: every setting that decides a fit, as a run stores it. docs/recipes.md describes each one.

A recipe that does not state a setting gets the default here, so these never change: a better value goes in the
built-in recipes.
"""

import dataclasses
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from dvpf.errors import listing
from dvpf.methods.mixture.config import (
    BlindingSettings,
    FoldSettings,
    PartitionSettings,
    ProjectionSettings,
    SizeSettings,
)
from dvpf.models import NETWORKS
from dvpf.models.release import FunnelBase
from dvpf.statistics.ranges import Count, Rate, Share, Weight, Whole
from dvpf.training.engine.schedule import INCREMENT, LAST_RATE, STEEPNESS
from dvpf.training.engine.stepper import ADAM_BETAS
from dvpf.training.objectives import OBJECTIVES
from dvpf.training.objectives.steps import Objective, Weights
from dvpf.training.settings import CheckSettings, RefinementSettings, WidthSettings
from dvpf.training.validation_settings import ValidationSettings

FORMAT_VERSION = 3
GRADIENT_STARTS = ("random", "principal", "projection")  # any other start fits the encoder from statistics


def _among(choices: list[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"must be one of {listing(choices)}")
        return value

    return AfterValidator(check)


def _without_negatives(weights: Weights) -> Weights:
    for name, value in {**dataclasses.asdict(weights), **weights.leakage}.items():
        if isinstance(value, float) and value < 0:
            raise ValueError(f"must be at least 0, and {name} is not")
    return weights


_FUNNELS = [name for name, network in NETWORKS.items() if issubclass(network, FunnelBase)]
Channels = Annotated[list[Count], Field(min_length=1)]


def _widths(*widths: int) -> Any:
    return dataclasses.field(default_factory=lambda: list(widths))


@dataclass(frozen=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Recipe:
    format_version: Count = FORMAT_VERSION
    model: Annotated[str, _among(list(OBJECTIVES))] = "dispf"
    architecture: Annotated[str, _among(_FUNNELS)] | None = None
    alpha: Weight = 1.0
    alpha_start: Weight | None = 0.0
    alpha_increment: Annotated[Weight, Field(le=1)] = INCREMENT
    alpha_steepness: Rate = STEEPNESS
    beta: Weight = 0.01
    latent_dim: Count | None = None
    latent_share: Rate | None = 0.5
    release: Literal["sample", "mean"] = "sample"
    start: str = "random"  # the table of methods checks it
    cells: Whole | None = None
    temperature: Rate = 4.0
    refinement_updates: Whole = 0
    select: Literal["last", "attackers"] = "last"
    rows_per_person: Count | None = None
    rows_per_median: Rate = 3.0
    bins: Whole = 0
    epochs: Whole | None = None
    iterations: Count = 2000
    warmup_share: Share = 0.0
    batch_size: Annotated[int, Field(ge=2)] = 256
    learning_rate: Rate = 1e-3
    encoder_learning_rate: Rate | None = None
    backbone_learning_rate: Rate = 1e-4
    last_rate_share: Annotated[Weight, Field(le=1)] = LAST_RATE
    adam_betas: tuple[Share, Share] = ADAM_BETAS
    steps: list[Annotated[int, Field(ge=1, le=6)]] | None = None
    adversarial_every: Count = 1
    encoder_hidden: list[Count] = _widths(256)
    decoder_hidden: list[Count] = _widths(256)
    classifier_hidden: list[Count] = _widths(256)
    discriminator_hidden: list[Count] = _widths(128)
    channels: Channels = _widths(64, 128)
    decoder_channels: Channels = _widths(16, 32)
    image_size: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    dropout: Share = 0.0
    latent_noise: bool = True
    input_noise: Weight = 0.0
    initial_log_variance: float = -4.0
    learned_prior: bool = True
    weights: Annotated[Weights, AfterValidator(_without_negatives)] = dataclasses.field(default_factory=Weights)
    sizes: SizeSettings = dataclasses.field(default_factory=SizeSettings)
    partitions: PartitionSettings = dataclasses.field(default_factory=PartitionSettings)
    fold: FoldSettings = dataclasses.field(default_factory=FoldSettings)
    projection: ProjectionSettings = dataclasses.field(default_factory=ProjectionSettings)
    width: WidthSettings = dataclasses.field(default_factory=WidthSettings)
    blinding: BlindingSettings = dataclasses.field(default_factory=BlindingSettings)
    check: CheckSettings = dataclasses.field(default_factory=CheckSettings)
    attackers: ValidationSettings = dataclasses.field(default_factory=ValidationSettings)
    refinement: RefinementSettings = dataclasses.field(default_factory=RefinementSettings)

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.model]

    @property
    def projects(self) -> bool:
        """Whether it hides by leaving directions out, so that Z's width sets the trade-off."""
        return self.start == "projection" or not self.trains_encoder

    @property
    def trains_encoder(self) -> bool:
        """Whether gradient steps on rows change the encoder. After a mixture they train only the other networks."""
        return self.start in GRADIENT_STARTS

    @property
    def blinds(self) -> bool:
        return self.start == "blinded"

    @property
    def measures_width(self) -> bool:
        """Whether verification sets Z's width, unless `latent_dim` does."""
        return self.latent_share is None

    def to_yaml(self) -> str:
        return yaml.safe_dump(dataclasses.asdict(self), sort_keys=False, default_flow_style=None)


def setting_names(group: Any = Recipe) -> list[str]:
    """Of the recipe, and of every group inside it."""
    names = []
    for entry in dataclasses.fields(group):
        names.append(entry.name)
        if entry.default_factory is not dataclasses.MISSING and dataclasses.is_dataclass(
            inner := entry.default_factory()
        ):
            names += setting_names(inner)
    return names


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A group keeps the settings that `changes` does not name. The leakage losses are one setting."""
    result = dict(base)
    for name, value in changes.items():
        is_group = name != "leakage" and isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = merged(base[name], value) if is_group else value
    return result
