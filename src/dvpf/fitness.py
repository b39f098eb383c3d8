"""Whether rows are like those that a funnel was fitted on."""

import numpy as np
import torch

from dvpf.data.screening import GROSS_SCALE_ERROR, SCALE_TOLERANCE, zero_rows
from dvpf.data.table import Table
from dvpf.errors import DvpfError
from dvpf.models.release import FunnelBase
from dvpf.statistics.population import is_unlike

POPULATION_ROWS = 4096
_OUTLYING_SHARE = 0.005  # of rows that may be off the scale by nature


def unlike_training(funnel: FunnelBase, name: str, x: np.ndarray, people: np.ndarray) -> list[str]:
    """A warning if the rows come from another population. Funnels that stored no description give none."""
    sources = (funnel.config.population or {}).get("sources", [])
    if not sources:
        return []
    prepared = funnel.prepare(torch.tensor(x, device=funnel.device)).cpu()
    if not is_unlike(sources, prepared, people):
        return []
    return [
        f"The rows of {name} differ from the population that the funnel was fitted on, and it hides far less on such "
        "rows. Train it again with rows like these as --unlabelled; they need no labels."
    ]


def off_scale(funnel: FunnelBase, table: Table, lengths: np.ndarray) -> list[str]:
    """Vectors much shorter than the training rows all land on one point, and so all match. Longer ones leak."""
    typical = funnel.typical_length()
    if typical is None or not funnel.config.provenance or not lengths.any():
        return []
    stored = (funnel.config.population or {}).get("lengths")
    low, typical, high = stored or (typical / SCALE_TOLERANCE, typical, typical * SCALE_TOLERANCE)
    is_off = (lengths > 0) & ((lengths < low / SCALE_TOLERANCE) | (lengths > high * SCALE_TOLERANCE))
    if is_off.mean() <= _OUTLYING_SHARE:
        return []
    given = float(np.median(lengths[is_off]))
    message = (
        f"{is_off.mean():.0%} of the vectors in {table.name} have a length of about {given:.3g}, but the funnel was "
        f"trained on length {typical:.3g}. On the wrong scale different people match and little is hidden. Give the "
        "vectors as they were in training, normalised or not."
    )
    if stored and is_off.mean() > 0.5 and not low / GROSS_SCALE_ERROR < given < high * GROSS_SCALE_ERROR:
        raise DvpfError(message)
    return [message]


def misfits(funnel: FunnelBase, table: Table, lengths: np.ndarray) -> list[str]:
    """Warnings about vectors of these lengths. It refuses them if their scale is grossly wrong."""
    zeros = zero_rows(table, lengths, "Once released they all match one another, so drop them.")
    return [*zeros, *off_scale(funnel, table, lengths)]
