"""Fit the blinded funnel, so that nothing gives away the signs that it drops. It has no other networks.

If Z is one Gaussian whose blocks are uncorrelated, then all 2^blocks readings of a release are equally likely.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dvpf.errors import DvpfError
from dvpf.methods.blinded.config import BlindedConfig, BlindingSettings
from dvpf.methods.linear.projection import refuse_more_than_the_rank
from dvpf.methods.mixture.cells import CellMoments, Partition
from dvpf.methods.mixture.fold import fold, fold_cells, resized
from dvpf.methods.mixture.projection import class_contrasts, on_principal_axes
from dvpf.methods.mixture.projector import Projector
from dvpf.methods.mixture.width import measure_width, narrowed, tabulate, with_a_tmr
from dvpf.models.blinded_funnel import BlindedFunnel
from dvpf.models.release import FunnelBase
from dvpf.runtime import say
from dvpf.training.planning import Plan
from dvpf.training.run import UNMEASURED_LEAK, Run
from dvpf.training.training_data import TrainingData


def settle(config: BlindedConfig, plan: Plan) -> tuple[BlindedConfig, TrainingData]:
    """Keep the widest directions, choose the attributes whose classes get cells, and check the blocks."""
    data = narrowed(config, plan.data)
    if config.measures_width:
        data, verifies = with_a_tmr(config, data, checks_for_topics=False)
        if not verifies and plan.earlier is None:
            config = replace(config, latent_share=config.width.fallback_share)
    data = _stratified(config, data)
    if plan.earlier is None:
        _check_blocks(config.block_counts(data)[0], config.usual_width(data), data)
        _check_rows_for_a_fold(config, data)
    return config, data


def fit(config: BlindedConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
    data, projector = run.data, GaussianProjector(config, run)
    if run.earlier is not None:  # it keeps its scaling, its fold and its blocks
        return funnel if config.epochs == 0 else projector.again(funnel)

    # 1. Scale and fold, as the mixture funnel does.
    funnel.set_scaling(data.principal.center, data.principal.basis)
    folded = fold(config, funnel, run)

    # 2. List the designs from the most private: fewer and fewer blocks, and finally no fold.
    counts = config.block_counts(data)
    designs = [_in_blocks(folded, blocks, config.blinding) for blocks in counts]
    if folded is not funnel and config.cells is None:
        designs.append(_in_blocks(funnel, counts[-1], config.blinding))

    # 3. Project towards one Gaussian.
    if not config.measures_width or config.latent_dim is not None:
        funnel = projector.project(designs[0], config.usual_width(data))
    else:
        measured = measure_width(config, designs, projector, run)
        funnel = measured.funnel
        # Labels would show what is left. Without them, only the design can.
        if not data.task.sensitive and funnel.config.blocks == 1 and not measured.is_roomy:
            run.notes[UNMEASURED_LEAK] = [
                f"to verify, it keeps {funnel.config.latent_dim} of {data.rank} directions and drops a single sign, "
                "and there are no labels to show that this is enough"
            ]

    # 4. Measure wider and narrower funnels too, for the table with which training ends.
    tabulate(config, funnel, projector.project, run)
    return projector.with_all_photos(funnel)


def _stratified(config: BlindedConfig, data: TrainingData) -> TrainingData:
    """Give cells to as many attributes as the rows allow. Every row must be modelled, so no stratum may be given up."""
    names, sizes = tuple(data.task.sensitive), config.sizes
    cells = data.independent_rows / (sizes.rows_per_cell_and_dimension * data.rank)
    while names and replace(data, stratifying=names).strata > np.clip(cells, sizes.least_cells, sizes.most_cells):
        names = names[:-1]
    for name in list(data.task.sensitive)[len(names) :]:
        say(f"The rows fill too few cells to give each class of {name} its own, so its labels only check the funnel.")
    return replace(data, stratifying=names)


def _check_rows_for_a_fold(config: BlindedConfig, data: TrainingData) -> None:
    """Refuse a fit whose signs would be easy to guess, unless labels can show that or the user has set the width."""
    if fold_cells(config, data) or data.task.sensitive or config.latent_dim is not None or config.cells is not None:
        return
    needed = config.sizes.least_cells * config.sizes.rows_per_cell_and_dimension * data.rank
    remedy = (
        "Embed a public set such as FairFace with the same face model, and give that as --data and your own people "
        "as --enrolled (docs/own-people.md)."
    )
    raise DvpfError(
        f"{data.table.name} gives {data.independent_rows:,.0f} independent training rows, and a blinded funnel needs "
        f"{needed:,.0f} for its fold. Without one it hides little, and there are no labels to notice. "
        f"{'Give more public rows.' if data.enrolled else remedy} To fit on these all the same, give --latent-dim."
    )


def _check_blocks(blocks: int, width: int, data: TrainingData) -> None:
    if 2 * blocks > data.rank:
        raise DvpfError(
            f"{blocks} blocks need {2 * blocks} dimensions, and the fit works in {data.rank}. Lower --blocks."
        )
    if width % blocks or width < 2 * blocks:
        raise DvpfError(
            f"Z is cut into {blocks} equal blocks of two numbers or more, so --latent-dim cannot be {width}. "
            f"Take {max(round(width / blocks), 2) * blocks}, or change --blocks."
        )
    refuse_more_than_the_rank(width, data)


def _in_blocks(funnel: FunnelBase, blocks: int, settings: BlindingSettings) -> FunnelBase:
    """Return a blinded funnel with this one's scaling and fold, which is yet to be projected."""
    cells = getattr(funnel.config, "cells", 1)  # one cell folds nothing
    shape = {"blocks": blocks, "unit_blocks": settings.unit_blocks, "latent_dim": 2 * blocks}
    return resized(funnel, BlindedFunnel, cells=cells, **shape)


def gaussian_contrasts(strata: Tensor, cells: CellMoments, settings: BlindingSettings) -> Tensor:
    """Return weights [cells, sources and classes] under which the mixtures' distance is that to one Gaussian.

    The standard Gaussian has no features, so its terms in the distance are constant and it needs no weight.
    """
    source_of = strata[cells.stratum_of, 0]
    rows = (source_of[:, None] == source_of.unique()) * cells.counts[:, None]
    importance = (rows.sum(0) / rows.sum()) ** settings.source_exponent
    to_gaussian = rows / rows.sum(0) * (importance / importance.sum()).sqrt()
    return torch.cat([to_gaussian, settings.label_weight**0.5 * class_contrasts(strata, cells)], 1)


def dealt(axes: Tensor, blocks: int) -> Tensor:
    """Hand rows that are in order of variance to the blocks in turn, so that each block gets wide and narrow ones."""
    return axes.unflatten(0, (-1, blocks)).transpose(0, 1).flatten(0, 1)


class GaussianProjector(Projector):
    """Projects to where each source is closest to one Gaussian, on axes that leave the blocks uncorrelated."""

    config: BlindedConfig

    def can_match(self, partition: Partition) -> bool:
        return True

    def contrasts(self, strata: Tensor, cells: CellMoments) -> Tensor:
        return gaussian_contrasts(strata, cells, self.config.blinding)

    def axes(self, projection: Tensor, covariance: Tensor, funnel: FunnelBase) -> Tensor:
        return dealt(on_principal_axes(projection, covariance, self.whitening(funnel)), funnel.config.blocks)
