"""The moment projection: a linear map under which every class has the same mean and covariance."""

from collections.abc import Callable

import torch
from torch import Tensor, linalg

from dvpf.methods.mixture.config import ProjectionSettings
from dvpf.statistics.moments import ClassMoments
from dvpf.statistics.whitening import Axes

_SMALLEST_VARIANCE = 1e-8  # of the largest
_SMALLEST_MEAN_GAP = 1e-4  # of the largest; the others are sums of these


class Subspaces:
    """The subspaces of whitened X in which the class means agree. A basis `B` of one is in `frame`'s coordinates."""

    def __init__(self, moments: ClassMoments, latent_dim: int, settings: ProjectionSettings) -> None:
        axes = Axes.of_covariance(moments.covariance.double())
        axes = axes.raised_to(_SMALLEST_VARIANCE * axes.largest)
        W = axes.whitener().float()
        self.rank = len(W)
        self.latent_dim = latent_dim
        self._settings = settings

        _, sizes, right = linalg.svd(torch.cat([moments.mean_gaps @ W, W.new_zeros(1, self.rank)]))
        dropped = min(int((sizes > _SMALLEST_MEAN_GAP * sizes[0]).sum()), self.rank - latent_dim)
        N = right[dropped:].T  # what the class means leave
        self.frame = W @ N
        self._gaps = N.T @ W.T @ moments.covariance_gaps @ W @ N

        log_width = axes.variances.log().float()
        steepness = max(float(log_width.std(correction=0)) / settings.usual_log_spread, 1)
        self._reward = settings.width_preference * N.T @ (N * log_width[:, None]) / steepness

    def start(self, further_cost: Tensor | float = 0.0) -> Tensor:
        """The directions along which the covariances differ least, each taken alone."""
        cost = (self._gaps @ self._gaps).sum(0) - self._reward / self._settings.start_reward_divisor
        return linalg.eigh(cost + further_cost)[1][:, : self.latent_dim]

    def moment_loss(self, B: Tensor) -> Tensor:
        """The squared gaps between the classes' covariances, less a reward for X's wide directions."""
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


def moment_projection(moments: ClassMoments, latent_dim: int, settings: ProjectionSettings) -> Tensor:
    subspaces = Subspaces(moments, latent_dim, settings)
    return subspaces.best(subspaces.moment_loss, subspaces.start(), settings.moment_steps, settings.moment_step_length)
