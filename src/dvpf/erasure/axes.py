"""The axes of Z. They decide how well releases match and how Z is cut into blocks, but not what Z holds."""

import torch
from torch import Tensor

from dvpf.erasure.moment_projection import steepness
from dvpf.erasure.settings import ProjectionSettings
from dvpf.statistics.whitening import ROUNDING_NOISE, Axes


def on_principal_axes(projection: Tensor, covariance: Tensor, settings: ProjectionSettings) -> Tensor:
    """Rows with the span of `projection`'s, whose outputs are uncorrelated, partly whitened and the widest first."""
    axes = Axes.of_covariance(projection @ covariance @ projection.T)
    axes = axes.raised_to(ROUNDING_NOISE * axes.largest)
    # Where the variances fall steeply, the narrow directions hold mostly noise, and are raised less.
    of_input = torch.linalg.eigvalsh(covariance).clamp_min(ROUNDING_NOISE * axes.largest)
    power = settings.whitening / steepness(of_input.log(), settings)
    scales = (axes.variances / axes.variances.mean()) ** -power
    return ((axes.directions * scales).T @ projection).flip(0)
