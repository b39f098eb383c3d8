"""Whether rows are like those that a funnel was fitted on."""

import numpy as np

from dvpf.data.screening import zero_rows
from dvpf.data.table import Table
from dvpf.errors import DvpfError
from dvpf.models.release import FunnelBase
from dvpf.releasing import in_batches
from dvpf.statistics.population import Crowd, find_shift
from dvpf_gallery.lengths import GROSS_SCALE_ERROR, SCALE_TOLERANCE, accepted_lengths

_SHARE_STEPS = 20  # a share is an estimate, so it is given to the nearest 5 %
_OUTLYING_SHARE = 0.005  # of rows that may be off the scale by nature


class PopulationCheck:
    """Whether rows, which it is shown in order, come from another population than the funnel's training rows."""

    def __init__(self, funnel: FunnelBase, groups: np.ndarray) -> None:
        """`groups` numbers each row's person."""
        self._funnel = funnel
        self._sources = (funnel.config.population or {}).get("sources", [])
        self._weights = 1 / np.bincount(groups)[groups]
        self._crowd = Crowd()
        self._seen = 0

    def add(self, x: np.ndarray) -> None:
        for batch in in_batches(x) if self._sources else ():
            prepared = self._funnel.prepare(batch.to(self._funnel.device)).float().cpu().numpy()
            weights = self._weights[self._seen : self._seen + len(batch)]
            self._crowd.add(prepared, weights * batch.any(1).numpy())  # all-zero rows have a warning of their own
            self._seen += len(batch)

    def warnings(self, name: str) -> list[str]:
        """Funnels that stored no description give none."""
        trained_on = self._funnel.config.trained_on or {}
        rows_per_person = trained_on["rows"] / trained_on["people"] if trained_on.get("people") else 1.0
        shift = find_shift(self._sources, self._crowd, self._funnel.input_shape[0], rows_per_person)
        if shift is None:
            return []
        unit = "rows" if self._weights.min() == 1 else "people"
        subject = f"The rows of {name} differ in their spread"
        if shift.share is not None:
            subject = f"About {round(shift.share * _SHARE_STEPS) / _SHARE_STEPS:.0%} of the {unit} of {name} differ"
        return [
            f"{subject} from the population that the funnel was fitted on, and it can hide far less on such rows. "
            "Train it again with rows like these as --unlabelled; they need no labels."
        ]


def length_limits(funnel: FunnelBase) -> dict[str, float | tuple[float, float]] | None:
    """For an exported funnel: the lengths of input on which `apply` does not warn, and those that are accepted."""
    stored = (funnel.config.population or {}).get("lengths")
    if funnel.typical_length() is None or not stored:
        return None
    low, typical, high = stored
    return {
        "typical": typical,
        "usual": (low / SCALE_TOLERANCE, high * SCALE_TOLERANCE),
        "accepted": accepted_lengths(low, typical, high),
    }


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
