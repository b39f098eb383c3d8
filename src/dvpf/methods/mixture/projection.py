"""The subspace in which the classes' mixtures of Gaussians are closest. No step touches a row.

With whitened cells (μ_k, I + D_k) and signed weights w_k, the χ² distance between the classes after a projection B is
about Σ_kl w_k w_l exp(μ_k·BBᵀμ_l + ½ tr(BᵀD_kB BᵀD_lB)). Taking k and l from different partitions keeps a cell's
sampling noise from meeting itself, and the result from depending on any one way of cutting the classes up.
"""

import copy
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dvpf.errors import DvpfError
from dvpf.methods.linear.projection import Subspaces, class_moments, moment_projection, projected
from dvpf.methods.mixture.cells import CellMoments, Partition, cell_sums, partitions_of
from dvpf.methods.mixture.config import CellsConfig, ProjectionSettings
from dvpf.methods.mixture.fold import resized, supported_cells
from dvpf.methods.mixture.own_people import OwnPeople, groupings, per_person
from dvpf.models.base import checksum_of
from dvpf.models.release import FunnelBase
from dvpf.runtime import status
from dvpf.statistics.moments import ROUNDING_NOISE, Axes, CellSums, ClassMoments, Moments
from dvpf.training.enrolment import Enrolment
from dvpf.training.genuine_pairs import NewPhotoPairs, TmrEvaluator
from dvpf.training.run import TMR_ON_NEW_PHOTOS, Run

_OF_THE_PROJECTION = ("linear.weight", "linear.bias", "log_variance")


def comparisons(strata: Tensor) -> list[Tensor]:
    """Return which strata each class holds, [classes, strata], for each source and attribute and for all together."""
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


def _moments_of_cells(
    partition: Partition, sums: CellSums, settings: ProjectionSettings
) -> tuple[Tensor, ClassMoments]:
    """Return the overall mean, and how the classes differ. A class is the sum of its cells."""
    compared = [
        [Moments.of(sums, member[partition.stratum_of]) for member in classes]
        for classes in comparisons(partition.strata)
    ]
    overall = Moments.of(sums, torch.ones_like(sums.counts))
    return overall.mean, ClassMoments.of(overall.covariance, compared, settings.class_prior_rows)


def class_contrasts(strata: Tensor, cells: CellMoments) -> Tensor:
    """Return [cells, classes of every comparison]: a cell's share of a class, less its share of the compared rows."""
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
        """Return [rank, rank]: how far the cells' covariances are from the identity, along each direction."""
        return torch.tensordot(self.shares, self.gaps @ self.gaps, 1)

    def features(self, B: Tensor) -> Tensor:
        """Return vectors whose products are the exponents."""
        return torch.cat([self.means @ B, projected(self.gaps, B).flatten(1) / 2**0.5], 1)

    def distance(self, other: "Mixture", B: Tensor, settings: ProjectionSettings) -> Tensor:
        exponent = settings.damping * self.features(B) @ other.features(B).T
        capped = exponent.clamp_max(settings.largest_exponent)
        return (self.weights * ((capped.exp() * (1 + exponent - capped)) @ other.weights)).sum() / settings.damping


def on_principal_axes(projection: Tensor, covariance: Tensor, whitening: float) -> Tensor:
    """Return rows with the span of `projection`'s, whose outputs are uncorrelated, partly whitened and widest first."""
    axes = Axes.of_covariance(projection @ covariance @ projection.T)
    axes = axes.raised_to(ROUNDING_NOISE * axes.largest)
    scales = (axes.variances / axes.variances.mean()) ** -whitening
    return ((axes.directions * scales).T @ projection).flip(0)


@dataclass(frozen=True)
class Summary:
    """All that a projection of any width needs to know about the rows. Without cells it matches moments alone."""

    moments: ClassMoments
    center: Tensor | None = None
    partitions: tuple[tuple[Tensor, CellMoments], ...] = ()  # the w_k and the cells of each
    solved: dict[Hashable, Tensor] = field(default_factory=dict)  # the projections found, by what they were asked


def mixture_projection(
    summary: Summary,
    latent_dim: int,
    alpha: float,
    seed: int,
    settings: ProjectionSettings,
    earlier: Tensor | None = None,
    further_loss: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Return the projection [latent_dim, rank]. The descent starts from `earlier`, if that is given.

    `further_loss` takes directions [rank, latent_dim] that span the projection.
    """
    if summary.center is None:
        return moment_projection(summary.moments, latent_dim, settings)
    subspaces = Subspaces(summary.moments, latent_dim, settings)
    mixtures = [Mixture.of(weights, cells, summary.center, subspaces.frame) for weights, cells in summary.partitions]
    generator = torch.Generator().manual_seed(seed)

    def loss(B: Tensor) -> Tensor:
        first, second = torch.randperm(len(mixtures), generator=generator)[:2].tolist()
        weight = alpha * settings.mixture_weight
        total = subspaces.moment_loss(B) + weight * mixtures[first].distance(mixtures[second], B, settings)
        return total if further_loss is None else total + further_loss(subspaces.frame @ B)

    if earlier is not None:
        start = torch.linalg.qr(subspaces.frame.T @ summary.moments.covariance @ earlier.T)[0]
    elif settings.cell_start_weight:
        start = subspaces.start(settings.cell_start_weight * (mixtures[0].squared_gaps() + mixtures[1].squared_gaps()))
    else:
        start = subspaces.start()
    steps = math.ceil(settings.mixture_steps * np.interp(subspaces.rank, settings.ranks, settings.step_shares))
    return subspaces.best(loss, start, steps, settings.mixture_step_length)


class Projector:
    """Projects funnels to where the classes are alike. A subclass may aim elsewhere, or choose other axes for Z."""

    def __init__(self, config: CellsConfig, run: Run) -> None:
        self.config = config
        self.run = run
        self.enrolled = run.data.enrolled
        if self.enrolled is not None and self._on_new_photos is not None:
            self.enrolled = self.enrolled.without_new_photos()  # until `with_all_photos`

    @property
    def _on_new_photos(self) -> TmrEvaluator | None:
        """The run's evaluator, if it uses enrolled photos. No candidate may then be fitted to those."""
        validation = self.run.data.validation
        evaluator = None if validation is None else validation.evaluator
        return evaluator if evaluator and isinstance(evaluator.pairs, NewPhotoPairs) else None

    def can_match(self, partition: Partition) -> bool:
        """Whether the partition holds all that is to be matched."""
        return partition.is_whole and bool(comparisons(partition.strata))

    def contrasts(self, strata: Tensor, cells: CellMoments) -> Tensor:
        """Return the weights w_k."""
        return class_contrasts(strata, cells)

    def whitening(self, funnel: FunnelBase) -> float:
        settings = self.config.projection
        return settings.whitening * min(funnel.prepared_shape[0] / settings.whitening_rank, 1)

    def axes(self, projection: Tensor, covariance: Tensor, funnel: FunnelBase) -> Tensor:
        """Return Z's axes in the projection's span. They decide how well releases match, but not what Z holds."""
        whitening = self.whitening(funnel)
        return on_principal_axes(projection, covariance, whitening) if whitening else projection

    def _partitions(self, rank: int) -> list[Partition]:
        """Return none unless there is room for two, and they can be matched."""
        config, data, settings = self.config, self.run.data, self.config.projection
        affordable = 2 * (config.sizes.most_fold_numbers // data.rank**2)
        cells = min(max(supported_cells(config, data), config.sizes.least_cells), affordable)
        wanted = round(np.interp(rank, settings.ranks, settings.partitions))
        count = min(wanted, settings.most_cell_numbers // (max(cells, data.strata) * rank**2))
        if count < 2 or not cells:
            return []
        found = partitions_of(self.run, count, cells, settings.em_rounds, self.run.seed, config.partitions)
        return found if found and self.can_match(found[0]) else []

    def _summarise(self, funnel: FunnelBase) -> Summary:
        settings, (rank,) = self.config.projection, funnel.prepared_shape
        partitions = self._partitions(rank)
        if not partitions:
            return Summary(class_moments(funnel, self.run.data, settings))
        sums = cell_sums(self.run, partitions, lambda x: funnel.before_projection(funnel.prepare(x)), rank)
        center, moments = _moments_of_cells(partitions[0], sums[0], settings)
        weighted = []
        for partition in partitions:  # each sum is dropped once it is used, as they are the largest thing in a fit
            cells = partition.moments(sums.pop(0), settings.cell_prior_rows, rank)
            weighted.append((self.contrasts(partition.strata, cells), cells))
        return Summary(moments, center, tuple(weighted))

    def _summary(self, funnel: FunnelBase) -> Summary:
        """Return the summary behind the funnel's fold. The data keeps the latest for further widths and trials."""
        memo = self.run.data.memo
        key = checksum_of({name: one for name, one in funnel.state_dict().items() if name not in _OF_THE_PROJECTION})
        if key not in memo.get(Summary, {}):
            memo.pop(Summary, None)  # it is large
            memo[Summary] = {key: self._summarise(funnel)}
        return memo[Summary][key]

    def _own_people(self, funnel: FunnelBase, summary: Summary, enrolled: Enrolment) -> OwnPeople:
        """Return the enrolled people behind the funnel's fold, grouped by the public cells that they resemble."""
        data, settings = self.run.data, self.config.own_people
        partitions = self._partitions(funnel.prepared_shape[0])
        if not partitions:
            raise DvpfError(
                "--enrolled needs a cell for every class of --data, and its rows are too few or too wide for that. "
                "Add rows, merge rare classes, or train with --blind."
            )
        x, people = (torch.from_numpy(values).to(data.device) for values in (enrolled.x, enrolled.people))
        white = data.principal.whitened(x)
        memberships = torch.cat([one.memberships(white, settings.softness) for one in partitions], 1)
        groups = groupings(per_person(memberships, people) / len(partitions) ** 0.5, settings)
        folded = funnel.before_projection(funnel.prepare(x))
        seed = enrolled.secret_seed(self.run.seed)
        return OwnPeople.of(folded, people, groups, summary.moments.covariance, self.config, seed)

    def project(self, funnel: FunnelBase, width: int, continues: bool = False) -> FunnelBase:
        """Return a funnel with this one's scaling and fold, at this width. It may continue from its own projection."""
        config, blocks = self.config, funnel.config.blocks
        is_as_wide = funnel.config.latent_dim == width
        funnel = copy.deepcopy(funnel) if is_as_wide else resized(funnel, type(funnel), latent_dim=width)
        summary = self._summary(funnel)
        own = None if self.enrolled is None else self._own_people(funnel, summary, self.enrolled)
        key = (width, config.alpha, self.enrolled, blocks if own else 0)
        if key not in summary.solved:
            # A start from the earlier projection would keep a trace of whoever has left the gallery since.
            earlier = funnel.projection() if continues and not own else None
            with status(f"Fitting the projection to width {width}"):
                summary.solved[key] = mixture_projection(
                    summary,
                    width,
                    config.alpha,
                    self.run.seed,
                    config.projection,
                    None if earlier is None else earlier.detach(),
                    partial(own.loss, blocks=blocks, alpha=config.alpha) if own else None,
                )
        center, covariance = (own.center, own.covariance) if own else (summary.center, summary.moments.covariance)
        funnel.set_projection(self.axes(summary.solved[key], covariance, funnel), center)
        return funnel

    def with_all_photos(self, chosen: FunnelBase) -> FunnelBase:
        """Return the chosen funnel, projected again if some of the enrolled photos were kept back from it."""
        if self._on_new_photos is None:
            return chosen
        self.run.notes[TMR_ON_NEW_PHOTOS] = self._on_new_photos.tmr_of(chosen)
        self.enrolled = self.run.data.enrolled
        return self.project(chosen, chosen.config.latent_dim)

    def again(self, earlier: FunnelBase) -> FunnelBase:
        """Return an earlier run's funnel with its projection fitted to this run's rows."""
        return self.with_all_photos(self.project(earlier, earlier.config.latent_dim, continues=True))
