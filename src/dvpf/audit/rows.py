"""Some rows of a table, with their labels and people."""

from dataclasses import dataclass, field

import numpy as np

from dvpf.audit.enrolment import roles_of
from dvpf.data.labels import Labels
from dvpf.data.splits import groups_of
from dvpf.data.table import Table

LEAST_ROWS = 10  # on each side of a split


@dataclass(frozen=True)
class Rows:
    table: Table
    rows: np.ndarray
    labels: dict[str, Labels] = field(default_factory=dict)
    identities: np.ndarray | None = None
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # of the attributes that are numbers

    def of(self, rows: np.ndarray) -> "Rows":
        return Rows(
            self.table,
            self.rows[rows],
            {name: Labels(column.classes, column.codes[rows]) for name, column in self.labels.items()},
            None if self.identities is None else self.identities[rows],
            {name: values[rows] for name, values in self.numbers.items()},
        )

    @property
    def groups(self) -> np.ndarray:
        return groups_of(self.identities, len(self.rows))

    @property
    def roles(self) -> np.ndarray:
        return np.asarray(roles_of(self.table)[self.rows])
