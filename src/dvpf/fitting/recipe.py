"""The recipe: every training setting, flat, as a run stores it. docs/recipes.md describes each one."""

import dataclasses
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from dvpf.errors import listing
from dvpf.fitting.engine.schedule import INCREMENT, STEEPNESS
from dvpf.fitting.objectives import OBJECTIVES
from dvpf.fitting.objectives.steps import Objective, Weights
from dvpf.models import NETWORKS
from dvpf.models.release import FunnelBase

FORMAT_VERSION = 2


def _not_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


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
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_yes_or_no)]
Rate = Annotated[float, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_not_yes_or_no)]
Share = Annotated[float, Field(ge=0, lt=1)]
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
    latent_share: Rate = 0.5
    release: Literal["sample", "mean"] = "sample"
    start: Literal["random", "principal", "projection", "mixture"] = "random"
    cells: Whole | None = None
    temperature: Rate = 4.0
    refinement_updates: Whole = 0
    select: Literal["last", "attackers"] = "last"
    rows_per_person: Count | None = None
    bins: Whole = 0
    epochs: Whole | None = None
    iterations: Count = 2000
    warmup_share: Share = 0.0
    batch_size: Annotated[int, Field(ge=2)] = 256
    learning_rate: Rate = 1e-3
    encoder_learning_rate: Rate | None = None
    backbone_learning_rate: Rate = 1e-4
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

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.model]

    @property
    def projects(self) -> bool:
        """Whether it hides by leaving directions out, so that Z's width sets the trade-off."""
        return self.start in ("projection", "mixture")

    @property
    def trains_encoder(self) -> bool:
        """Whether gradient steps on rows change the encoder. After a mixture they train only the other networks."""
        return self.start != "mixture"

    def to_yaml(self) -> str:
        return yaml.safe_dump(dataclasses.asdict(self), sort_keys=False, default_flow_style=None)
