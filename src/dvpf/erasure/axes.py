"""The axes of Z. They decide how well releases match and how Z is cut into blocks, but not what Z holds."""

from torch import Tensor

from dvpf.statistics.whitening import ROUNDING_NOISE, Axes


def on_principal_axes(projection: Tensor, covariance: Tensor, whitening: float) -> Tensor:
    """Rows with the span of `projection`'s, whose outputs are uncorrelated, partly whitened and the widest first."""
    axes = Axes.of_covariance(projection @ covariance @ projection.T)
    axes = axes.raised_to(ROUNDING_NOISE * axes.largest)
    scales = (axes.variances / axes.variances.mean()) ** -whitening
    return ((axes.directions * scales).T @ projection).flip(0)
