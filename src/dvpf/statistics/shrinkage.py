"""Shrinkage: an estimate from few rows is mixed with a target, as if the target had rows of its own."""

from typing import TypeVar

import torch
from torch import Tensor

Number = TypeVar("Number", float, Tensor)


def trust(rows: Number, rank: int, prior_rows_per_dimension: float) -> Number:
    """The estimate's share of the mix. It is a half when there are as many rows as the prior has."""
    return rows / (rows + prior_rows_per_dimension * rank)


def shrunk(estimate: Tensor, share: Tensor | float, target: Tensor | float = 1.0) -> Tensor:
    """`share` is a `trust`. The usual target is the variance of whitened rows."""
    return share * estimate + target - share * target


def shrunk_covariance(centered: Tensor, rows: Tensor | float, prior_rows_per_dimension: float) -> Tensor:
    """`shrunk` towards the identity, in one product. `rows` is the weight that the rows of `centered` add up to."""
    rank = centered.shape[1]
    prior_rows = prior_rows_per_dimension * rank
    prior = prior_rows * torch.eye(rank, dtype=centered.dtype, device=centered.device)
    return torch.addmm(prior, centered.T, centered) / (rows + prior_rows)
