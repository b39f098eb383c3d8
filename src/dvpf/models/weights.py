"""The weights of the loss terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal


def is_number(value: object, low: float = 0, high: float = math.inf) -> bool:
    """Say whether it is a real number from `low` up to, and not including, `high`."""
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) < high


@dataclass(frozen=True)
class Weights:
    """The scales that the papers leave open."""

    distortion: float = 1.0
    distortion_reduction: Literal["sum", "mean"] = "sum"
    kl: float = 1.0
    bottleneck: float = 0.0
    generator: float = 1.0
    latent_adversary: float = 1.0
    output_adversary: float = 1.0
    close_pairs: float = 0.0
    leakage: dict[str, float] = field(default_factory=dict)
    # The shape of the close-pairs loss.
    pair_cosine: float = 0.55  # of a row and its second view: about where a face model's hardest genuine pairs lie
    pairs_per_batch: int = 512
    pair_sharpness: float = 20.0  # of the smooth maximum and the smooth step, per unit of cosine
    highest_impostor: float = 0.5
    pair_margin: float = 0.25  # from the batch's smooth maximum up to a deployed threshold
    # The shape of the neighbour and moment losses.
    vote_sharpness: float = 16.0
    vote_jitter: float = 0.3  # of a row's length: the encoder must hide its surroundings, and cannot learn it by heart
    same_person_cosine: float = 0.5
    mean_gap: float = 100.0  # a linear attacker reads a gap in the means far more easily than one in the covariances

    def check(self) -> None:
        """Raise a ValueError that names the first weight out of range."""
        numbers = dict(vars(self))
        if numbers.pop("distortion_reduction") not in ("sum", "mean"):
            raise ValueError(f"distortion_reduction must be 'sum' or 'mean', not {self.distortion_reduction!r}")
        if not isinstance(numbers.pop("leakage"), Mapping):
            raise ValueError(f"leakage must give each loss's weight, as {{'hsic': 100}} does, not {self.leakage!r}")
        for name, value in (*numbers.items(), *self.leakage.items()):
            if not is_number(value):
                raise ValueError(f"{name} must be a number of 0 or more, not {value!r}")
            if name in ("pair_cosine", "highest_impostor", "same_person_cosine") and value >= 1:
                raise ValueError(f"{name} must be below 1, not {value!r}")
            if name in ("pairs_per_batch", "pair_sharpness", "vote_sharpness") and not value:
                raise ValueError(f"{name} must be above 0")
