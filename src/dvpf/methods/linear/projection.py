"""The moment projection: a linear map under which every class has the same mean and covariance."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, linalg

from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.releasing import fold_key
from dvpf.methods.linear.config import MomentSettings
from dvpf.models.release import FunnelBase
from dvpf.runtime import status
from dvpf.statistics.moments import Axes, ClassMoments, MomentFitter
from dvpf.training.training_data import TrainingData

_SMALLEST_VARIANCE = 1e-8  # of the largest
_SMALLEST_MEAN_GAP = 1e-4  # of the largest; the others are sums of these


def projected(symmetric: Tensor, B: Tensor) -> Tensor:
    """Return Bᵀ S B in the precision of S, with a cheaper gradient: differentiate one B and double it.

    This is right only if S and the loss's gradient are symmetric.
    """
    twice = (2 * B - B.detach()).to(symmetric.dtype)
    return twice.T @ (symmetric @ twice.detach())


def width_reward(axes: Axes, settings: MomentSettings) -> Tensor:
    """Return a reward for keeping each principal direction, since verification relies on the wide ones."""
    log_width = axes.variances.log().float()
    steepness = max(float(log_width.std(correction=0)) / settings.usual_log_spread, 1)
    return settings.width_preference * log_width / steepness


class Subspaces:
    """The subspaces of whitened X in which the class means agree. A basis `B` of one is in `frame`'s coordinates."""

    def __init__(self, moments: ClassMoments, latent_dim: int, settings: MomentSettings) -> None:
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
        self._reward = N.T @ (N * width_reward(axes, settings)[:, None])

    def start(self, further_cost: Tensor | float = 0.0) -> Tensor:
        """Return the directions along which the covariances differ least, each taken alone."""
        cost = (self._gaps @ self._gaps).sum(0) - self._reward / self._settings.start_reward_divisor
        return linalg.eigh(cost + further_cost)[1][:, : self.latent_dim]

    def moment_loss(self, B: Tensor) -> Tensor:
        """Return the squared gaps between the classes' covariances, less a reward for X's wide directions."""
        return projected(self._gaps, B).square().sum() - (B * (self._reward @ B)).sum()

    def best(
        self,
        loss: Callable[[Tensor], Tensor],
        start: Tensor,
        steps: int,
        step_length: float,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> Tensor:
        """Descend `loss`, and return orthonormal rows [latent_dim, rank], so that Z keeps the cosines of X's shadow."""
        free = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([free], step_length / self.rank**0.5, betas)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        with torch.enable_grad():
            for _ in range(steps):
                optimizer.zero_grad()
                loss(linalg.qr(free)[0]).backward()
                optimizer.step()
                decay.step()
        return linalg.qr(self.frame @ free.detach())[0].T.contiguous()


def moment_projection(moments: ClassMoments, latent_dim: int, settings: MomentSettings) -> Tensor:
    subspaces = Subspaces(moments, latent_dim, settings)
    return subspaces.best(subspaces.moment_loss, subspaces.start(), settings.moment_steps, settings.moment_step_length)


def class_moments(funnel: FunnelBase, data: TrainingData, settings: MomentSettings) -> ClassMoments:
    """Return each class's mean and covariance before the funnel's projection. Only the commonest classes count."""
    most = int(np.clip(settings.most_class_numbers // funnel.prepared_shape[0] ** 2, 2, settings.most_classes))
    if crowded := [name for name, counts in data.counts.items() if len(counts) > most]:
        warn(f"The projection matches only the {most} commonest classes of {listing(crowded)}. Merge rare ones.")
    overall = MomentFitter()
    fitters: dict[tuple[str, int], dict[int, MomentFitter]] = defaultdict(lambda: defaultdict(MomentFitter))
    for batch in data.batches():
        x = funnel.before_projection(funnel.prepare(batch.x))
        overall.update(x)
        for name, counts in data.counts.items():
            for origin in batch.source.unique().tolist():
                inside = batch.known[name] & (batch.source == origin)
                for label in np.argsort(-counts, kind="stable")[:most].tolist():
                    fitters[name, origin][label].update(x[inside & (batch.labels[name] == label)])
    present = ([fitter for fitter in classes.values() if fitter.count > 1] for classes in fitters.values())
    compared = [classes for classes in present if len(classes) > 1]
    return ClassMoments.of(overall.covariance, compared, settings.class_prior_rows)


def project(funnel: FunnelBase, data: TrainingData, settings: MomentSettings) -> FunnelBase:
    """Give the funnel the moment projection at its own width, and return it."""
    width = funnel.config.latent_dim
    key = (moment_projection, fold_key(funnel), width, settings)
    if key not in data.memo:  # a default fit asks twice, and wide rows make it slow
        with status("Matching the classes' moments"):
            data.memo[key] = moment_projection(class_moments(funnel, data, settings), width, settings)
    funnel.set_projection(data.memo[key])
    return funnel


def refuse_more_than_the_rank(width: int, data: TrainingData) -> None:
    if width > data.rank:
        raise DvpfError(
            f"The vectors span {data.rank} dimensions, so the projection cannot keep {width}. Lower --latent-dim."
        )


def check_width(width: int, data: TrainingData) -> None:
    """Refuse a width that no projection can have, and warn of one that leaves too little out to hide anything."""
    refuse_more_than_the_rank(width, data)
    if width == data.rank:
        warn(
            f"Z is as wide as the {data.rank} dimensions that the vectors span, so nothing is left out and "
            "the funnel hides nothing. Lower --latent-dim."
        )
    elif width > data.rank - data.contrasts:
        warn(
            f"Z keeps {width} of {data.rank} dimensions, too many to match even the classes' means, so it "
            "hides little. Lower --latent-dim."
        )
