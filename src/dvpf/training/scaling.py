"""Fit a model's input scaling to its rows."""

import torch
from torch import Tensor, linalg

from dvpf.errors import warn
from dvpf.models.own_funnel import OwnFunnel
from dvpf.models.release import FunnelBase
from dvpf.models.variational import VariationalModel
from dvpf.statistics.moments import Principal


def _completed(basis: Tensor, width: int) -> Tensor:
    """Add the directions that the rows do not fill, since the networks were built before the rank was known."""
    rank = basis.shape[1]
    if rank == width:
        return basis
    others = linalg.qr(basis.double(), mode="complete")[0][:, rank:width]
    return torch.cat([basis, others.float() * basis[:, 0].norm()], 1)


def scale_funnel(funnel: FunnelBase, principal: Principal, may_be_trained: bool) -> None:
    """Centre X and give it a mean variance of 1. A new encoder reads it along its principal directions.

    One that may be trained already keeps X's coordinates, which it may rely on.
    """
    (width,) = funnel.prepared_shape
    principal = principal.widest(width)
    if may_be_trained and width == funnel.input_shape[0]:
        funnel.set_scaling(principal.center, torch.eye(width) * float(principal.basis[:, 0].norm()))
    else:
        funnel.set_scaling(principal.center, _completed(principal.basis, width))
    funnel.config.spanned_rank = rank if (rank := principal.basis.shape[1]) < width else None


def scale_model(model: VariationalModel, principal: Principal) -> None:
    funnel, was_changed = model.funnel, not model.has_untrained_encoder
    may_be_trained = was_changed or isinstance(funnel, OwnFunnel)
    if was_changed:
        warn(
            "This encoder's weights were changed before its scaling was fitted. They are kept, but now read scaled "
            "rows. To train in a loop of your own first, call fit_scaling before it."
        )
    scale_funnel(funnel, principal, may_be_trained)
    if model.config.starts_at_principal_directions and not may_be_trained:
        # Z then keeps X's cosines from the first update.
        funnel.set_projection(torch.eye(funnel.config.latent_dim, *funnel.prepared_shape))
