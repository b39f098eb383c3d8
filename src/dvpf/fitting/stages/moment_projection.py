"""The moment projection: a linear map under which every class has the same mean and covariance."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, linalg

from dvpf.errors import listing, warn
from dvpf.fitting.stages.base import Run
from dvpf.fitting.training_data import TrainingData
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.statistics.moments import ClassMoments, MomentFitter

_STEPS = 400
# Many subspaces match the moments. This weight picks among them one that keeps X's wide directions.
_WIDTH_PREFERENCE = 0.03
_USUAL_LOG_SPREAD = (
    0.45  # of a face model's variances; steeper spectra are flattened to it, or width would outweigh all
)
_START_REWARD_DIVISOR = 10  # the eigenvector start sees larger gaps than remain later, on another scale
_STEP_LENGTH = 0.14  # Adam's rate times the root of the rank: how far a unit column moves at first
_MOST_CLASSES = 64
_MOST_COVARIANCE_CELLS = 2**26


def class_moments(funnel: FunnelBase, data: TrainingData) -> ClassMoments:
    """Per-class means and covariances of the scaled input. Only the commonest classes are matched."""
    most = int(np.clip(_MOST_COVARIANCE_CELLS // funnel.prepared_shape[0] ** 2, 2, _MOST_CLASSES))
    if crowded := [name for name, counts in data.counts.items() if len(counts) > most]:
        warn(f"The projection matches only the {most} commonest classes of {listing(crowded)}. Merge rare ones.")
    overall = MomentFitter()
    fitters: dict[tuple[str, int], dict[int, MomentFitter]] = defaultdict(lambda: defaultdict(MomentFitter))
    for batch in data.source.in_order():
        x = funnel.before_projection(funnel.prepare(batch.x))
        overall.update(x)
        for name, counts in data.counts.items():
            for origin in batch.source.unique().tolist():
                inside = batch.known[name] & (batch.source == origin)
                for label in np.argsort(-counts, kind="stable")[:most].tolist():
                    fitters[name, origin][label].update(x[inside & (batch.labels[name] == label)])
    present = ([fitter for fitter in classes.values() if fitter.count > 1] for classes in fitters.values())
    return ClassMoments.of(overall.covariance, (classes for classes in present if len(classes) > 1))


def projected(symmetric: Tensor, B: Tensor) -> Tensor:
    """Bᵀ S B, for a loss that treats it as symmetric. Both B then get the same gradient, so one is found twice over."""
    once = B.T @ (symmetric @ B.detach())
    return 2 * once - once.detach()


class Subspaces:
    """The subspaces of whitened X in which the class means agree. A basis `B` of one is in `frame`'s coordinates."""

    def __init__(self, moments: ClassMoments, latent_dim: int) -> None:
        variances, directions = linalg.eigh(moments.covariance.double())
        variances = variances.clamp_min(variances[-1] * 1e-8)
        W = (directions / variances.sqrt()).float()
        self.rank, self.latent_dim = len(W), latent_dim

        _, sizes, right = linalg.svd(torch.cat([moments.mean_gaps @ W, torch.zeros(1, self.rank)]))
        N = right[min(int((sizes > 1e-4 * sizes[0]).sum()), self.rank - latent_dim) :].T  # what the class means leave
        self.frame = W @ N
        self._gaps = N.T @ W.T @ moments.covariance_gaps @ W @ N
        log_width = variances.log().float()
        steepness = max(float(log_width.std(correction=0)) / _USUAL_LOG_SPREAD, 1)
        self._reward = _WIDTH_PREFERENCE * N.T @ (N * log_width[:, None]) / steepness

    def start(self) -> Tensor:
        return linalg.eigh((self._gaps @ self._gaps).sum(0) - self._reward / _START_REWARD_DIVISOR)[1][
            :, : self.latent_dim
        ]

    def moment_loss(self, B: Tensor) -> Tensor:
        return (B.T @ self._gaps @ B).square().sum() - (B * (self._reward @ B)).sum()

    def best(self, loss: Callable[[Tensor], Tensor], start: Tensor, steps: int, step_length: float) -> Tensor:
        """Orthonormal rows [latent_dim, rank], so that cosines in Z are cosines of X's shadow."""
        free = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([free], step_length / self.rank**0.5)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        with torch.enable_grad():
            for _ in range(steps):
                optimizer.zero_grad()
                loss(linalg.qr(free)[0]).backward()
                optimizer.step()
                decay.step()
        return linalg.qr(self.frame @ free.detach())[0].T.contiguous()


def moment_projection(moments: ClassMoments, latent_dim: int) -> Tensor:
    subspaces = Subspaces(moments, latent_dim)
    return subspaces.best(subspaces.moment_loss, subspaces.start(), _STEPS, _STEP_LENGTH)


@dataclass(frozen=True)
class MomentProjection:
    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        with status("Matching the classes' moments"):
            funnel.set_projection(moment_projection(class_moments(funnel, data), funnel.config.latent_dim))
        return funnel
