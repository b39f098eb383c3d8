"""All that an audit asks of a mechanism. The defaults are for one of which nothing is known but its output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dvpf.attacks.blinded.recovery import with_recovered_signs
from dvpf.attacks.views import as_features
from dvpf.audit.data import AuditData
from dvpf.audit.metadata import FunnelFacts, Training
from dvpf.data.screening import not_failed
from dvpf.data.table import Source, Table

Arrays = Mapping[str, np.ndarray]  # by the part of the audit's data


@dataclass(frozen=True)
class Origin:
    """What is on record about a mechanism's training."""

    rows: np.ndarray | None = None  # their fingerprints
    has_every_row: bool = True
    training: Training | None = None
    kept_label: str | None = None  # the column that it was trained to keep
    hidden_labels: tuple[str, ...] = ()  # those that it was trained to hide


class Mechanism(ABC):
    origin = Origin()
    sources: Sequence[Source] = ()  # of its releases, if it was given as those

    @property
    def blocks(self) -> int:
        """In how many blocks its releases are blinded, which sets their score; 0 if they are not."""
        return 0

    def as_input(self, table: Table) -> Table:
        """The table as the mechanism takes it, or an error that says why it cannot."""
        return table

    def screen(self, table: Table) -> np.ndarray:
        """Which of its input's rows it would release."""
        return not_failed(table)

    @abstractmethod
    def input_warnings(self, data: AuditData, raw: Arrays) -> list[str]:
        """Why its figures on these rows may mean less than they seem to."""

    @abstractmethod
    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        """One release of each row of these parts."""

    @abstractmethod
    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelFacts:
        """Its entry in metrics.json."""

    def unblinded(self, raw: Arrays, released: Arrays, rng: np.random.Generator) -> Arrays:
        """Its blinded releases with their signs. `rng` is in the state from which they were drawn."""
        rows = np.concatenate([as_features(raw[part]) for part in released])
        signed = with_recovered_signs(np.concatenate(list(released.values())), rows, self.blocks)
        ends = np.cumsum([len(z) for z in released.values()])
        return dict(zip(released, np.split(signed, ends[:-1]), strict=True))

    def cells_of(self, x: np.ndarray) -> Tensor | None:
        """For the attacker that holds it: the cell in which it puts each raw row, if it has cells."""
        return None

    def most_bits_of_input(self, raw: Arrays) -> float | None:
        """An upper bound on I(X;Z), if it has one."""
        return None
