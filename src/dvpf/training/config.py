"""The settings that every method has, and what training asks of a method's config. See docs/recipes.md."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import ConfigDict, Field, TypeAdapter

from dvpf.arguments import Count, Rate, Share, Weight, Whole
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.registration import NETWORKS
from dvpf.migrations import RECIPE_FORMAT
from dvpf.models.release import FunnelBase
from dvpf.training.recipes import Settings, Situation, merged
from dvpf.training.request import Request
from dvpf.training.selection import CheckSettings
from dvpf.training.training_data import TrainingData
from dvpf.training.validation import ValidationSettings

Channels = Annotated[tuple[Count, ...], Field(min_length=1)]
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def own_method(title: str) -> str:
    return f"dvpf's own {title}, which is none of the papers' models."


@dataclass(frozen=True)
class RankSettings:
    noise_floor: Share = 1e-4  # of the mean variance; a direction under it holds only rounding noise
    contrast_exponent: float = -0.025  # each further class that a projection matches uses up a little of the space


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """The base of each method's config, which adds its own settings and states the defaults that differ."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    recipes: ClassVar[tuple[str, ...]]  # the built-in recipes that stand for this method
    starts: ClassVar[tuple[str, ...]]  # the values of `start` that select it
    title: ClassVar[str]
    projects: ClassVar[bool] = True  # it hides by leaving directions out, so Z's width sets the trade-off
    trains_encoder: ClassVar[bool] = False  # by gradient steps, whose close candidates need more validation rows
    needs_labels: ClassVar[bool] = True
    takes_enrolled: ClassVar[bool] = False

    start: str = ""
    model: str = ""
    alpha: Weight = 1.0
    latent_dim: Count | None = None
    latent_share: Rate | None = 0.5  # of the rank; None has verification set the width
    release: Literal["sample", "mean"] = "mean"
    epochs: Whole | None = None

    select: Literal["last", "attackers"] = "attackers"
    bins: Whole = 5
    rows_per_person: Count | None = None
    rows_per_median: Rate = 3.0
    image_size: tuple[Count, Count] | None = None

    architecture: str | None = None
    encoder_hidden: tuple[Count, ...] = ()
    channels: Channels = (64, 128)
    dropout: Share = 0.0
    initial_log_variance: float = -4.0

    sizes: RankSettings = field(default_factory=RankSettings)
    check: CheckSettings = field(default_factory=CheckSettings)
    attackers: ValidationSettings = field(default_factory=ValidationSettings)

    @classmethod
    def preset(cls, recipe: str, situation: Situation, stated: Settings) -> Settings:
        """Return where one of `recipes` departs from the defaults, given the settings that the user has stated."""
        return {}

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the config with these settings and otherwise its defaults. Pydantic checks each name and range."""
        return _adapter(cls).validate_python(merged(asdict(cls()), settings))

    def to_settings(self) -> Settings:
        return {"format_version": RECIPE_FORMAT, **asdict(self)}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_settings(), sort_keys=False, default_flow_style=None)

    @property
    def trained_as(self) -> str:
        """The name of what trains the encoder, as the funnel's config and card give it."""
        return self.start

    def describe(self) -> str:
        return own_method(self.title)

    @property
    def weight_names(self) -> tuple[str, ...]:
        """The weights that the method uses, the one that hides S first."""
        return ("alpha",)

    @property
    def replaced_parts(self) -> tuple[str, ...]:
        """Where a user has changed the model that `trained_as` names."""
        return ()

    @property
    def uses_sensitive(self) -> bool:
        return True

    @property
    def hides_people(self) -> bool:
        """Whether it takes identity as who a row is of, and not as classes to match."""
        return False

    @property
    def measures_width(self) -> bool:
        """Whether verification sets Z's width, unless `latent_dim` does."""
        return False

    def usual_share(self, data: TrainingData) -> float:
        """Return Z's width as a share of the rank."""
        assert self.latent_share is not None
        return self.latent_share * self.room_for(data.contrasts)

    def room_for(self, contrasts: int) -> float:
        """Return the factor on `latent_share` that leaves room for matching this many differences between classes."""
        return max(contrasts, 1) ** self.sizes.contrast_exponent if self.projects else 1

    def width_for(self, share: float, data: TrainingData) -> int:
        """Return the width nearest to a share of the rank that the funnel can have."""
        return max(round(share * data.rank), 1)

    def usual_width(self, data: TrainingData) -> int:
        return self.latent_dim or self.width_for(self.usual_share(data), data)

    def is_chosen_on_purpose(self, request: Request) -> bool:
        """Whether the user has set the point on the trade-off, so that the funnel is saved even if it hides little."""
        return self.latent_dim is not None

    def check_settings(self, situation: Situation) -> None:
        """Raise a ValueError for settings that are each in range, but do not go together or with the input."""
        funnels = [name for name, network in NETWORKS.items() if issubclass(network, FunnelBase)]
        if self.architecture not in (None, *funnels):
            raise ValueError(f"architecture must be one of {listing(funnels)}, not {self.architecture!r}")
        if situation.input != "vectors" and self.projects:
            raise ValueError(f"start: {self.start} is for vectors, and images need start: random")
        if self.latent_share is None and not self.measures_width:
            raise ValueError(f"latent_share must be a number, since start: {self.start} does not measure the width")
        if self.bins == 1:
            raise ValueError("bins must be at least 2, or 0 to take each number as a class")

    def check_request(self, request: Request) -> None:
        """Raise a `DvpfError` for arguments that the method cannot follow, and warn of those that it ignores."""
        if not request.sensitive and request.max_leakage is not None:
            raise DvpfError("--max-leakage needs labels to measure leakage on. Name their column with --sensitive.")
        if not request.sensitive and self.uses_sensitive and self.needs_labels:
            raise DvpfError("Name the column to hide with --sensitive, or train without labels with --blind.")
        for name in ("alpha", "beta"):
            if name in request.flags and name not in self.weight_names:
                warn(f"--{name} has no effect on --model {self.model}.")

    def continued_from(self, earlier: FunnelBase) -> Self:
        """Return the config for going on from an earlier funnel, or raise a `DvpfError` if the method cannot."""
        return replace(self, latent_dim=earlier.config.latent_dim, encoder_hidden=tuple(earlier.config.hidden_sizes))
