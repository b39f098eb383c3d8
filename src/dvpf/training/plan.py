"""A plan: everything that a fit needs, checked and settled."""

from dataclasses import dataclass, replace
from typing import Any

from dvpf.models.release import FunnelBase
from dvpf.training.genuine_pairs import TmrEvaluator
from dvpf.training.initialisation import Initialisation
from dvpf.training.recipe import Recipe
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe  # with its latent size and epochs settled
    refinement: Recipe | None  # for a mixture fit that ends in a linear map
    data: TrainingData
    origin: Initialisation
    provenance: dict[str, Any]
    privacy: tuple[float, float] | None  # epsilon, delta
    seed: int
    max_leakage: float | None
    min_tmr: float | None
    may_hide_little: bool  # the user chose this point of the trade-off, so it is saved whatever it leaks
    searched_setting: str  # the one that --max-leakage and --min-tmr vary

    @property
    def verification(self) -> TmrEvaluator | None:
        return None if self.data.validation is None else self.data.validation.verification

    @property
    def learns_nothing(self) -> bool:
        """Whether it only passes an earlier run's encoder on, as when it adds noise to that."""
        return self.origin.earlier is not None and not self.recipe.epochs

    def first_funnel(self) -> FunnelBase:
        """What the first stage is given. A mixture's width may still change."""
        sized = replace(self.recipe, latent_dim=usual_width(self.recipe, self.data))
        return self.origin.funnel(sized, self.data).to(self.data.device)


def latent_share(recipe: Recipe, data: TrainingData) -> float:
    """Where the width is to be measured, this is the share that stands until then."""
    share = recipe.width.fallback_share if recipe.latent_share is None else recipe.latent_share
    return share * max(data.contrasts, 1) ** recipe.sizes.contrast_exponent if recipe.projects else share


def block_counts(recipe: Recipe, data: TrainingData) -> list[int]:
    """The numbers of blocks that a blinded funnel may have, from the most private. Each holds two numbers or more."""
    blinding = recipe.blinding
    if blinding.blocks is not None:
        return [blinding.blocks]
    halved = [blinding.most_blocks >> halvings for halvings in range(blinding.most_blocks.bit_length())]
    width = recipe.latent_dim or latent_share(recipe, data) * data.rank
    return [blocks for blocks in halved if 2 * blocks <= width] or [1]


def width_step(recipe: Recipe, data: TrainingData) -> int:
    return block_counts(recipe, data)[0] if recipe.blinds else 1


def width_for(share: float, recipe: Recipe, data: TrainingData) -> int:
    """The width nearest to a share of the rank that the funnel can have."""
    if not recipe.blinds:
        return max(round(share * data.rank), 1)
    step = width_step(recipe, data)
    return step * max(min(round(share * data.rank / step), data.rank // step), 2)


def usual_width(recipe: Recipe, data: TrainingData) -> int:
    return recipe.latent_dim or width_for(latent_share(recipe, data), recipe, data)
