"""The subspace in which the classes' mixtures of Gaussians are closest. No step touches a row.

With whitened cells (μ_k, I + D_k) and signed weights w_k, the χ² distance between the classes after a projection B is
about Σ_kl w_k w_l exp(μ_k·BBᵀμ_l + ½ tr(BᵀD_kB BᵀD_lB)). Taking k and l from different partitions keeps a cell's
sampling noise from meeting itself, and the result from depending on any one way of cutting the classes up.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dvpf.methods.linear.projection import Subspaces, moment_projection
from dvpf.methods.mixture.cells import CellMoments, Partition
from dvpf.methods.mixture.config import ProjectionSettings
from dvpf.statistics.moments import CellSums, ClassMoments, Moments
from dvpf.statistics.whitening import ROUNDING_NOISE, Axes


def comparisons(strata: Tensor) -> list[Tensor]:
    """For each source and attribute, and for the attributes taken together: [classes, strata], 1 where it belongs."""
    attributes = list(range(1, strata.shape[1]))
    compared = [[attribute] for attribute in attributes]
    if len(attributes) > 1:
        compared.append(attributes)
    found = []
    for source in strata[:, 0].unique():
        for columns in compared:
            labels = strata[:, columns]
            inside = (strata[:, 0] == source) & (labels >= 0).all(1)
            if not inside.any():
                continue
            classes = labels[inside].unique(dim=0)
            if len(classes) > 1:
                found.append((inside & (labels == classes[:, None]).all(2)).float())
    return found


def class_moments(partition: Partition, sums: CellSums, settings: ProjectionSettings) -> tuple[Tensor, ClassMoments]:
    """The overall mean, and how the classes differ. A class is the sum of its cells."""
    compared = [
        [Moments.of(sums, member[partition.stratum_of]) for member in classes]
        for classes in comparisons(partition.strata)
    ]
    overall = Moments.of(sums, torch.ones_like(sums.counts))
    return overall.mean, ClassMoments.of(overall.covariance, compared, settings.class_prior_rows)


def projected(symmetric: Tensor, B: Tensor) -> Tensor:
    """Bᵀ S B with a cheaper gradient: differentiate one B and double it.

    This is right only if S and the loss's gradient are symmetric.
    """
    once = B.T @ (symmetric @ B.detach())
    return 2 * once - once.detach()


def class_contrasts(strata: Tensor, cells: CellMoments) -> Tensor:
    """[cells, classes of every comparison]: a cell's share of one class, less its share of all the compared rows."""
    columns = [cells.counts.new_zeros(len(cells.counts), 0)]
    for classes in comparisons(strata):
        rows = classes[:, cells.stratum_of] * cells.counts
        contrast = rows / rows.sum(1, keepdim=True).clamp_min(1) - rows.sum(0) / rows.sum().clamp_min(1)
        # A small source counts for less: its cells are mostly sampling noise.
        columns.append(contrast.T * (rows.sum() / cells.counts.sum() / len(classes)).sqrt())
    return torch.cat(columns, 1)


@dataclass(frozen=True)
class Mixture:
    """One partition's cells, in whitened coordinates."""

    weights: Tensor  # [cells, contrasts], the w_k
    shares: Tensor  # [cells], of the rows
    means: Tensor  # the μ_k
    gaps: Tensor  # the D_k

    @classmethod
    def of(cls, weights: Tensor, cells: CellMoments, center: Tensor, frame: Tensor) -> "Mixture":
        eye = torch.eye(frame.shape[1], device=frame.device)
        gaps = (frame.T @ cells.covariances @ frame - eye) * cells.trust[:, None, None]
        return cls(weights, cells.counts / cells.counts.sum(), (cells.means - center) @ frame, gaps)

    def squared_gaps(self) -> Tensor:
        """[rank, rank]: how far the cells' covariances are from the identity, along each direction."""
        return torch.tensordot(self.shares, self.gaps @ self.gaps, 1)

    def features(self, B: Tensor) -> Tensor:
        """Vectors whose products are the exponents."""
        return torch.cat([self.means @ B, projected(self.gaps, B).flatten(1) / 2**0.5], 1)

    def distance(self, other: "Mixture", B: Tensor, settings: ProjectionSettings) -> Tensor:
        exponent = settings.damping * self.features(B) @ other.features(B).T
        capped = exponent.clamp_max(settings.largest_exponent)
        return (self.weights * ((capped.exp() * (1 + exponent - capped)) @ other.weights)).sum() / settings.damping


Contrasts = Callable[[Tensor, CellMoments], Tensor]  # from the strata and their cells, as `class_contrasts`


@dataclass(frozen=True)
class Summary:
    """All that a projection of any width needs to know about the rows. Without cells it matches moments alone."""

    moments: ClassMoments
    center: Tensor | None = None
    partitions: tuple[tuple[Tensor, CellMoments], ...] = ()  # the w_k and the cells of each

    @classmethod
    def of(
        cls, partitions: list[Partition], sums: list[CellSums], contrasts: Contrasts, settings: ProjectionSettings
    ) -> "Summary":
        """It empties `sums` as it goes, since they are the largest thing that a fit holds."""
        center, moments = class_moments(partitions[0], sums[0], settings)
        weighted = []
        for partition in partitions:
            cells = partition.moments(sums.pop(0), settings.cell_prior_rows, len(center))
            weighted.append((contrasts(partition.strata, cells), cells))
        return cls(moments, center, tuple(weighted))


def mixture_projection(
    summary: Summary,
    latent_dim: int,
    *,
    alpha: float,
    seed: int,
    settings: ProjectionSettings,
    earlier: Tensor | None = None,
) -> Tensor:
    """The projection [latent_dim, rank]. It starts from `earlier`, if that is given."""
    if summary.center is None:
        return moment_projection(summary.moments, latent_dim, settings)
    subspaces = Subspaces(summary.moments, latent_dim, settings)
    mixtures = [Mixture.of(weights, cells, summary.center, subspaces.frame) for weights, cells in summary.partitions]
    generator = torch.Generator().manual_seed(seed)

    def loss(B: Tensor) -> Tensor:
        first, second = torch.randperm(len(mixtures), generator=generator)[:2].tolist()
        weight = alpha * settings.mixture_weight
        return subspaces.moment_loss(B) + weight * mixtures[first].distance(mixtures[second], B, settings)

    if earlier is not None:
        start = torch.linalg.qr(subspaces.frame.T @ summary.moments.covariance @ earlier.T)[0]
    elif settings.cell_start_weight:
        start = subspaces.start(settings.cell_start_weight * (mixtures[0].squared_gaps() + mixtures[1].squared_gaps()))
    else:
        start = subspaces.start()
    steps = math.ceil(settings.mixture_steps * np.interp(subspaces.rank, settings.ranks, settings.step_shares))
    return subspaces.best(loss, start, steps, settings.mixture_step_length)


def on_principal_axes(projection: Tensor, covariance: Tensor, whitening: float) -> Tensor:
    """Rows with the span of `projection`'s, whose outputs are uncorrelated, partly whitened and the widest first."""
    axes = Axes.of_covariance(projection @ covariance @ projection.T)
    axes = axes.raised_to(ROUNDING_NOISE * axes.largest)
    scales = (axes.variances / axes.variances.mean()) ** -whitening
    return ((axes.directions * scales).T @ projection).flip(0)
