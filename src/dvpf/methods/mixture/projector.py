"""Give a funnel its projection: summarise the rows behind its fold, solve for a width, and choose Z's axes."""

import copy
import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dvpf.errors import DvpfError
from dvpf.inference.releasing import fold_key
from dvpf.methods.linear.projection import class_moments
from dvpf.methods.mixture.cells import CellMoments, Partition, cell_sums, partitions_of
from dvpf.methods.mixture.config import CellsConfig
from dvpf.methods.mixture.fold import resized, supported_cells
from dvpf.methods.mixture.own_people import OwnPeople, groupings, per_person
from dvpf.methods.mixture.projection import (
    Summary,
    class_contrasts,
    comparisons,
    mixture_projection,
    moments_of_cells,
    on_principal_axes,
)
from dvpf.models.release import FunnelBase
from dvpf.runtime import from_main_rank, search_dtype, status
from dvpf.training.enrolment import Enrolment
from dvpf.training.genuine_pairs import NewPhotoPairs, TmrEvaluator
from dvpf.training.run import TMR_ON_NEW_PHOTOS, Run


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
        clustering = config.partitions.clustering(
            settings.em_rounds, search_dtype(settings.half_precision, data.device)
        )
        found = partitions_of(self.run, count, cells, self.run.seed, clustering, config.partitions)
        return found if found and self.can_match(found[0]) else []

    def _summarise(self, funnel: FunnelBase) -> Summary:
        settings, (rank,) = self.config.projection, funnel.prepared_shape
        partitions = self._partitions(rank)
        if not partitions:
            return Summary(class_moments(funnel, self.run.data, settings))
        sums = cell_sums(self.run, partitions, lambda x: funnel.before_projection(funnel.prepare(x)), rank)
        center, moments = moments_of_cells(partitions[0], sums[0], settings)
        weighted = []
        for partition in partitions:  # each sum is dropped once it is used, as they are the largest thing in a fit
            cells = partition.moments(sums.pop(0), settings.cell_prior_rows, rank)
            weighted.append((self.contrasts(partition.strata, cells), cells))
        return Summary(moments, center, tuple(weighted))

    def _summary(self, funnel: FunnelBase) -> Summary:
        """Return the summary behind the funnel's fold. The data keeps the latest for further widths and trials."""
        memo = self.run.data.memo
        key = fold_key(funnel)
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

    def _solve(self, summary: Summary, funnel: FunnelBase, own: OwnPeople | None, continues: bool) -> Tensor:
        config, settings = self.config, self.config.projection
        solve = partial(mixture_projection, summary, funnel.config.latent_dim, config.alpha, self.run.seed)
        if own is None:
            earlier = funnel.projection() if continues else None
            return solve(settings, None if earlier is None else earlier.detach())
        # It never continues, since the earlier projection holds a trace of whoever has left the gallery since.
        longer = replace(settings, mixture_steps=math.ceil(settings.mixture_steps * config.own_people.more_steps))
        return solve(longer, further_loss=partial(own.loss, blocks=funnel.config.blocks, alpha=config.alpha))

    def project(self, funnel: FunnelBase, width: int, continues: bool = False) -> FunnelBase:
        """Return a funnel with this one's scaling and fold, at this width. It may continue from its own projection."""
        config, blocks = self.config, funnel.config.blocks
        is_as_wide = funnel.config.latent_dim == width
        funnel = copy.deepcopy(funnel) if is_as_wide else resized(funnel, type(funnel), latent_dim=width)
        summary = self._summary(funnel)
        own = None if self.enrolled is None else self._own_people(funnel, summary, self.enrolled)
        key = (width, config.alpha, self.enrolled, blocks if own else 0)
        if key not in summary.solved:
            with status(f"Fitting the projection to width {width}"):
                solved = self._solve(summary, funnel, own, continues)
            # In half precision, another rank's rounding can lead to another projection that is as good.
            summary.solved[key] = from_main_rank(solved.cpu()).to(solved.device)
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
