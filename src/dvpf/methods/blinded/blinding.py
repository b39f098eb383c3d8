"""What a fit does so that nothing gives the dropped signs away. The funnel itself drops them.

If Z is one Gaussian whose blocks are uncorrelated, then all 2^blocks readings of a release are equally likely.
"""

import torch
from torch import Tensor

from dvpf.methods.mixture.cells import CellMoments
from dvpf.methods.mixture.config import BlindingSettings
from dvpf.methods.mixture.projection import class_contrasts


def gaussian_contrasts(strata: Tensor, cells: CellMoments, settings: BlindingSettings) -> Tensor:
    """[cells, sources and classes]: weights under which the mixtures' distance is that to one Gaussian.

    The standard Gaussian has no features, so its terms in the distance are constant and it needs no weight.
    """
    source_of = strata[cells.stratum_of, 0]
    rows = (source_of[:, None] == source_of.unique()) * cells.counts[:, None]
    importance = (rows.sum(0) / rows.sum()) ** settings.source_exponent
    to_gaussian = rows / rows.sum(0) * (importance / importance.sum()).sqrt()
    return torch.cat([to_gaussian, settings.label_weight**0.5 * class_contrasts(strata, cells)], 1)


def dealt(axes: Tensor, blocks: int) -> Tensor:
    """Rows in order of variance, handed to the blocks in turn, so that every block gets wide and narrow ones."""
    return axes.unflatten(0, (-1, blocks)).transpose(0, 1).flatten(0, 1)
