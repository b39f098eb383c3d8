"""Whether rows are like those that a funnel was fitted on."""

from typing import Any

import numpy as np

from dvpf.data.screening import row_lengths
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn
from dvpf.inference.releasing import in_batches
from dvpf.models.release import FOREIGN_ROWS, FunnelBase, are_mostly_foreign
from dvpf.statistics.population import Crowd, find_shift
from dvpf_gallery.funnel import SCALE_TOLERANCE, accepted_lengths

_NOTABLE_SCALE = 1.1
_SHARE_STEPS = 20  # a share is an estimate, so it is given to the nearest 5 %


class PopulationCheck:
    """Notices if rows, which it is shown in order, come from another population than the funnel's training rows."""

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
            self._crowd.add(prepared, weights * batch.any(1).numpy())  # all-zero rows are of nobody
            self._seen += len(batch)

    def warnings(self, name: str) -> list[str]:
        """Return a warning if they do. A funnel that stored no description of its rows gives none."""
        trained_on = self._funnel.config.trained_on or {}
        rows_per_person = trained_on["rows"] / trained_on["people"] if trained_on.get("people") else 1.0
        shift = find_shift(self._sources, self._crowd, self._funnel.input_shape[0], rows_per_person)
        if shift is None:
            return []
        unit = "rows" if self._weights.min() == 1 else "people"
        subject = f"The rows of {name} differ in their spread"
        if shift.share is not None:
            subject = f"About {round(shift.share * _SHARE_STEPS) / _SHARE_STEPS:.0%} of the {unit} of {name} differ"
        caveat = ""
        if getattr(self._funnel, "input_check", None) is None:
            caveat = " This funnel has no input check, so first make sure that its face model made them."
        return [
            f"{subject} from the population that the funnel was fitted on, and it can hide far less on such rows. "
            "Train it again with a gallery's own rows as --enrolled, or other rows like these as --unlabelled; they "
            f"need no labels.{caveat}"
        ]


def length_limits(funnel: FunnelBase) -> dict[str, Any] | None:
    """Return the usual lengths of the funnel's input and those that it accepts, as an exported graph states them."""
    stored = (funnel.config.population or {}).get("lengths")
    if funnel.typical_length() is None or not stored:
        return None
    low, typical, high = stored
    return {
        "typical": typical,
        "usual": (low / SCALE_TOLERANCE, high * SCALE_TOLERANCE),
        "accepted": accepted_lengths(low, typical, high),
    }


def accepted_rows(funnel: FunnelBase, x: np.ndarray) -> np.ndarray:
    """Say which rows the funnel releases. One that has no input check is still held to its training rows' lengths."""
    is_accepted = np.concatenate([funnel.accepts(batch).cpu().numpy() for batch in in_batches(x)])
    if (limits := length_limits(funnel)) is not None:
        low, high = limits["accepted"]
        lengths = row_lengths(x)
        is_accepted &= (low <= lengths) & (lengths <= high)
    return is_accepted


def _on_another_scale(funnel: FunnelBase, lengths: np.ndarray, factor: float) -> str:
    typical, given = funnel.typical_length(), float(np.median(lengths))
    if typical is None or not funnel.config.provenance or 1 / factor < given / typical < factor:
        return ""
    return f" They have a length of about {given:.3g}, but the funnel was trained on length {typical:.3g}."


def screen(funnel: FunnelBase, table: Table, population: PopulationCheck | None = None) -> np.ndarray:
    """Say which rows the funnel accepts, or raise if most are of another face model or scale."""
    if funnel.takes_images:
        return np.ones(len(table), bool)
    accepted, lengths = [], []
    for chunk in table.chunks():
        accepted.append(accepted_rows(funnel, chunk))
        lengths.append(row_lengths(chunk))
        if population is not None:
            population.add(np.where(accepted[-1][:, None], chunk, 0))
    is_accepted, length = np.concatenate(accepted), np.concatenate(lengths)
    is_foreign = ~is_accepted & (length > 0)
    if are_mostly_foreign(int(is_accepted.sum()), int(is_foreign.sum())):
        raise DvpfError(
            f"The funnel refuses {is_foreign.sum():,} of the {len(table):,} rows of {table.name}."
            f"{_on_another_scale(funnel, length[is_foreign], _NOTABLE_SCALE)} {FOREIGN_ROWS}"
        )
    if not is_accepted.any():
        raise DvpfError(f"{table.name} holds only zeros, as scripts write where no face was found. Embed it again.")
    # Without a stored range of lengths, a wrong scale cannot be told from rows whose lengths vary.
    if length_limits(funnel) is None and (found := _on_another_scale(funnel, length[is_accepted], SCALE_TOLERANCE**2)):
        warn(f"The rows of {table.name} may be on the wrong scale, on which different people match.{found}")
    return is_accepted
