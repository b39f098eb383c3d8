"""The subspace in which the classes' mixtures of Gaussians are closest. No step touches a row.

With whitened cells (μ_k, I + D_k) and signed weights w_k, the χ² distance between the classes after a projection B is
about Σ_kl w_k w_l exp(μ_k·BBᵀμ_l + ½ tr(BᵀD_kB BᵀD_lB)). Taking k and l from different partitions keeps a cell's
sampling noise from meeting itself, and the result from depending on any one way of cutting the classes up.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dvpf.data.batches import Batch
from dvpf.fitting.partitions import LEAST_CELL_ROWS, Partition, cell_sums, find_partitions
from dvpf.fitting.stages.base import Run, resized
from dvpf.fitting.stages.moment_projection import MomentProjection, Subspaces, projected
from dvpf.fitting.training_data import TrainingData
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.statistics.moments import CellSums, ClassMoments, Moments

# A partition's cost grows with the square of the rank, so wide vectors get fewer.
_RANKS = (256, 512)
_PARTITIONS = (12, 6)
_EM_ROUNDS = 3
_STEPS = 200
_STEP_LENGTH = 0.55
_WEIGHT = 40.0  # of the mixtures' distance beside the moments', at alpha 1
_DAMPING = 0.45  # of the exponent, whose second-order form overstates the largest terms
_LARGEST_EXPONENT = 6.0  # beyond this the distance grows linearly, or one outlying cell would be all that counts
_PRIOR_ROWS_PER_DIMENSION = 1.0
_MOST_NUMBERS = 2**27  # in all cells' covariances together


def _comparisons(strata: Tensor) -> list[Tensor]:
    """For each source and attribute, and for the attributes taken together: [classes, strata], 1 where it belongs."""
    attributes = list(range(1, strata.shape[1]))
    found = []
    for source in strata[:, 0].unique():
        for columns in [*([one] for one in attributes), *([attributes] if len(attributes) > 1 else [])]:
            labels = strata[:, columns]
            inside = (strata[:, 0] == source) & (labels >= 0).all(1)
            if inside.any() and len(classes := labels[inside].unique(dim=0)) > 1:
                found.append((inside & (labels == classes[:, None]).all(2)).float())
    return found


def _class_moments(partition: Partition, sums: CellSums) -> tuple[Tensor, ClassMoments]:
    """The overall mean, and how the classes differ. A class is the sum of its cells."""
    comparisons = [
        [Moments.of(sums, member[partition.stratum_of]) for member in classes]
        for classes in _comparisons(partition.strata)
    ]
    overall = Moments.of(sums, torch.ones(len(sums.counts)))
    return overall.mean, ClassMoments.of(overall.covariance, comparisons)


@dataclass(frozen=True)
class _Mixture:
    signs: Tensor  # [cells, classes of every comparison]
    means: Tensor
    gaps: Tensor  # each covariance minus the identity

    @classmethod
    def of(cls, partition: Partition, sums: CellSums, center: Tensor, frame: Tensor) -> "_Mixture":
        kept = (sums.counts >= LEAST_CELL_ROWS).nonzero()[:, 0]
        counts, (means, covariances) = sums.counts[kept], sums.moments(kept)
        trust = partition.trust(sums.counts, _PRIOR_ROWS_PER_DIMENSION * len(frame))[kept]
        gaps = (frame.T @ covariances @ frame - torch.eye(frame.shape[1])) * trust[:, None, None]
        signs = []
        for classes in _comparisons(partition.strata):
            rows = classes[:, partition.stratum_of[kept]] * counts
            contrast = rows / rows.sum(1, keepdim=True).clamp_min(1) - rows.sum(0) / rows.sum().clamp_min(1)
            # A small source counts for less: its cells are mostly sampling noise.
            signs.append(contrast.T * (rows.sum() / counts.sum() / len(classes)).sqrt())
        return cls(torch.cat(signs, 1), (means - center) @ frame, gaps)

    def features(self, B: Tensor) -> Tensor:
        return torch.cat([self.means @ B, projected(self.gaps, B).flatten(1) / 2**0.5], 1)

    def distance(self, other: "_Mixture", B: Tensor) -> Tensor:
        exponent = _DAMPING * self.features(B) @ other.features(B).T
        capped = exponent.clamp_max(_LARGEST_EXPONENT)
        return (self.signs * ((capped.exp() * (1 + exponent - capped)) @ other.signs)).sum() / _DAMPING


@dataclass(frozen=True, kw_only=True)
class MixtureProjection:
    latent_dim: int
    cells: int
    alpha: float
    continues: bool = False  # from the funnel's own projection

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        if funnel.config.latent_dim != self.latent_dim:
            funnel = resized(funnel, type(funnel), latent_dim=self.latent_dim)
        (rank,) = funnel.prepared_shape

        def measure(batch: Batch) -> Tensor:
            return funnel.before_projection(funnel.prepare(batch.x))

        with status("Matching the classes' mixtures"):
            wanted = round(np.interp(rank, _RANKS, _PARTITIONS))
            count = min(wanted, _MOST_NUMBERS // (max(self.cells, data.strata) * rank**2))
            partitions = []
            if count > 1 and self.cells > 0:
                partitions = find_partitions(data, count=count, cells=self.cells, em_rounds=_EM_ROUNDS, seed=run.seed)
            if not partitions or not partitions[0].is_whole or not _comparisons(partitions[0].strata):
                return MomentProjection().fit(funnel, data, run)
            sums = cell_sums(data, partitions, measure, rank, run.accelerator)
            center, moments = _class_moments(partitions[0], sums[0])
            subspaces = Subspaces(moments, self.latent_dim)
            mixtures = [_Mixture.of(partition, sums.pop(0), center, subspaces.frame) for partition in partitions]
            generator = torch.Generator().manual_seed(run.seed)

            def loss(B: Tensor) -> Tensor:
                first, second = torch.randperm(len(mixtures), generator=generator)[:2].tolist()
                return subspaces.moment_loss(B) + self.alpha * _WEIGHT * mixtures[first].distance(mixtures[second], B)

            start = subspaces.start()
            if self.continues and (earlier := funnel.projection()) is not None:
                start = torch.linalg.qr(subspaces.frame.T @ moments.covariance @ earlier.detach().T)[0]
            projection = subspaces.best(loss, start, _STEPS, _STEP_LENGTH)
        funnel.set_projection(projection, center)
        return funnel
