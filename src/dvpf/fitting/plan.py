"""A plan: everything that a fit needs, checked and settled."""

from dataclasses import dataclass, replace
from typing import Any

from dvpf.fitting.origin import Origin
from dvpf.fitting.recipe import Recipe
from dvpf.fitting.training_data import TrainingData
from dvpf.models.release import FunnelBase


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe  # with its latent size and epochs settled
    refinement: Recipe | None  # for a mixture fit that ends in a linear map
    data: TrainingData
    origin: Origin
    provenance: dict[str, Any]
    privacy: tuple[float, float] | None  # epsilon, delta
    seed: int
    max_leakage: float | None
    min_tmr: float | None
    searched_setting: str  # the one that --max-leakage and --min-tmr vary

    def first_funnel(self) -> FunnelBase:
        """What the first stage is given. A mixture's width may still change."""
        return self.origin.funnel(replace(self.recipe, latent_dim=usual_width(self.recipe, self.data)), self.data)


def latent_share(recipe: Recipe, data: TrainingData) -> float:
    if not recipe.projects:
        return recipe.latent_share
    return recipe.latent_share * max(data.contrasts, 1) ** recipe.sizes.contrast_exponent


def usual_width(recipe: Recipe, data: TrainingData) -> int:
    return recipe.latent_dim or max(round(latent_share(recipe, data) * data.rank), 1)
