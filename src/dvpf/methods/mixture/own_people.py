"""Aim a projection at a gallery's own people. docs/method.md gives the reasons.

Whoever steals the gallery and the weights can look for a grouping of its rows whose moments the fit has made too
even. So these people get no cells, and no moment of theirs is matched more closely than chance could have done.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, linalg
from torch.nn import functional as F

from dvpf.methods.linear.projection import projected, width_reward
from dvpf.methods.mixture.config import CellsConfig, OwnPeopleSettings
from dvpf.statistics.moments import ROUNDING_NOISE, Axes, shrunk


def templates(rows: Tensor, people: Tensor) -> Tensor:
    """Return each person's mean row as a gallery would hold it: centred, and as long as that person's rows are."""
    centered = rows - per_person(rows, people).mean(0)
    return F.normalize(per_person(centered, people)) * per_person(centered.norm(dim=1, keepdim=True), people)


def per_person(values: Tensor, people: Tensor) -> Tensor:
    photos = torch.bincount(people)
    return values.new_zeros(len(photos), values.shape[1]).index_add_(0, people, values) / photos[:, None]


def _axes(covariance: Tensor) -> Axes:
    axes = Axes.of_covariance(covariance)
    return axes.raised_to(ROUNDING_NOISE * axes.largest)


def noisy_covariance(centered: Tensor, public: Tensor, settings: OwnPeopleSettings, secret_seed: int) -> Tensor:
    """Return the people's covariance under secret noise, moved towards the public one as far as that noise asks.

    At a `covariance_share` of 1, what it misses of their true covariance is uncorrelated with what it shows.
    """
    people, rank = centered.shape
    whitener = _axes(public).whitener()
    white = centered @ whitener
    eye = torch.eye(rank, device=white.device)
    scale = white.square().mean()
    gap = white.T @ white / people / scale - eye
    # Not torch's generator, which keeps only 32 bits of a seed.
    normal = torch.from_numpy(np.random.default_rng(secret_seed).standard_normal((rank, rank))).to(white)
    root = linalg.cholesky(eye + gap / 2)  # sampling noise is larger along wide directions, and so is this
    variance = settings.for_people(settings.noise, people) * rank / people**1.5
    noisy = gap + root @ (normal + normal.T) @ root.T * (variance / 2) ** 0.5
    share = settings.for_people(settings.covariance_share, people) * (gap * noisy).sum() / noisy.square().sum()
    axes = Axes.of_covariance(shrunk(noisy + eye, share, eye)).raised_to(settings.least_variance)
    half = axes.variances.sqrt()[:, None] * axes.directions.T @ linalg.inv(whitener)
    return scale * half.T @ half


def groupings(memberships: Tensor, settings: OwnPeopleSettings) -> Tensor:
    """Return the main ways in which the people's memberships differ, [people, groupings], as white columns."""
    directions, sizes, _ = linalg.svd(memberships - memberships.mean(0), full_matrices=False)
    large = (sizes.square() / len(memberships) > settings.least_grouping).sum()
    return directions[:, : large.clamp(*settings.groupings)] * len(memberships) ** 0.5


def excess(gaps: Tensor, allowed: Tensor) -> Tensor:
    """Sum by how much the squared gap of each blend of the groupings is above `allowed`."""
    return (linalg.eigvalsh(gaps @ gaps.T) - allowed).relu().sum()


@dataclass(frozen=True)
class OwnPeople:
    """What a projection needs to know of the people behind a fold. The gaps are of whitened rows of one length."""

    count: int
    center: Tensor
    covariance: Tensor
    root: Tensor  # takes a direction of the folded rows to the whitened ones
    spread: Tensor  # the second moment of the whitened rows
    mean_gaps: Tensor  # [groupings, rank]
    covariance_gaps: Tensor  # [groupings, rank, rank]
    reward: Tensor  # [rank], for keeping each of these people's principal directions
    settings: OwnPeopleSettings

    @classmethod
    def of(
        cls, folded: Tensor, people: Tensor, groups: Tensor, public: Tensor, config: CellsConfig, secret_seed: int
    ) -> "OwnPeople":
        """`groups` are the people's `groupings`, and `public` is the covariance of the public rows behind the fold."""
        centered = templates(folded, people)
        count, rank = centered.shape
        covariance = noisy_covariance(centered, public, config.own_people, secret_seed)
        axes = _axes(covariance)
        white = F.normalize(centered @ axes.whitener()) * rank**0.5
        return cls(
            count=count,
            center=per_person(folded, people).mean(0),
            covariance=covariance,
            root=linalg.inv(axes.whitener()),
            spread=white.T @ white / count,
            mean_gaps=groups.T @ white / count,
            covariance_gaps=torch.stack([(white.T * group) @ white for group in groups.T]) / count,
            reward=width_reward(axes, config.projection),
            settings=config.own_people,
        )

    def loss(self, directions: Tensor, blocks: int, alpha: float) -> Tensor:
        """Return how far the groupings differ beyond chance in the span of `directions`, less a reward for width."""
        settings = self.settings
        B = linalg.qr(self.root @ directions)[0]
        squared_length = (B * (self.spread @ B)).sum().detach()
        # A random grouping's squared gap is `squared_length` / count in the means, and its square / count in the
        # covariances. Going below that shows the more, the more products a release has beside the number of people.
        products = B.shape[1] ** 2 / (2 * max(blocks, 1))
        share = max(1 - settings.overshoot * (self.count / products) ** 0.5, 0)
        means = excess(self.mean_gaps @ B, squared_length / self.count)
        covariances = excess(projected(self.covariance_gaps, B).flatten(1), share * squared_length**2 / self.count)
        leakage = settings.mean_weight * means + settings.covariance_weight * covariances
        return alpha * leakage - settings.width_weight * self.reward @ B.square().sum(1)
