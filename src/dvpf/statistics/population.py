"""A small description of the rows that a funnel was fitted on, and whether other rows are like them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

LEAST_ROWS = 200
_COORDINATES = 128  # the widest; a population shows in those first
_UNLIKE = 0.03  # a squared distance, as a share of the variance. Samples of one population stay far below it
_NOISE_MARGIN = 4


def describe(prepared: Tensor) -> dict[str, list[float]]:
    """Means and deviations of the scaled input. They are averages, and hold no row."""
    rows = prepared[:, :_COORDINATES].double()
    return {"mean": rows.mean(0).round(decimals=2).tolist(), "deviation": rows.std(0).round(decimals=2).tolist()}


def distance(first: dict[str, Any], second: dict[str, Any]) -> float:
    """The Fréchet distance of two Gaussians with these coordinates, relative to the first one's variance."""
    gaps = [torch.tensor(first[key]) - torch.tensor(second[key]) for key in ("mean", "deviation")]
    return float(torch.cat(gaps).square().sum() / torch.tensor(first["deviation"]).square().sum().clamp_min(1e-6))


def is_unlike(sources: list[dict[str, Any]], prepared: Tensor, people: np.ndarray) -> bool:
    """Whether the rows differ from every one of the sources by more than sampling explains."""
    first_of_each = np.unique(people, return_index=True)[1]
    if len(first_of_each) < LEAST_ROWS or not sources:
        return False
    given = describe(prepared[first_of_each])
    return all(
        distance(source, given) > _UNLIKE + _NOISE_MARGIN * (1 / len(first_of_each) + 1 / source["rows"])
        for source in sources
    )
