"""The fold: send each Gaussian cell (μ_k, C_k) to N(0, I) by x -> C_k^(-1/2) (x - μ_k), so that the cells coincide."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dvpf.methods.mixture.cells import CellMoments
from dvpf.statistics.shrinkage import shrunk
from dvpf.statistics.whitening import Axes


@dataclass(frozen=True)
class Fold:
    """Laid out as the mixture funnel holds them."""

    roots: Tensor  # [rank, cells * rank], each C_k^(-1/2), side by side
    shifts: Tensor  # [cells * rank], each -C_k^(-1/2) μ_k
    offsets: Tensor  # [cells], the log of each cell's share over the root of its determinant


def fit_fold(cells: CellMoments) -> Fold:
    """From the cells of whitened rows."""
    own = Axes.of_covariance(cells.covariances)
    axes = Axes(shrunk(own.variances.clamp_min(0), cells.trust[:, None]), own.directions)
    # Symmetric roots stay near the identity, so two photos that fall in different cells still match.
    roots = axes.symmetric_whitener()
    return Fold(
        roots=torch.cat(list(roots), 1),
        shifts=-(cells.means[:, None] @ roots).flatten(),
        offsets=(cells.counts / cells.counts.sum()).log() - axes.variances.log().sum(1) / 2,
    )
